file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(oarlock ${sources})
target_link_libraries(oarlock PRIVATE oarlock_coordinator oarlock_launch oarlock_trainer
                                      nlohmann_json::nlohmann_json)
