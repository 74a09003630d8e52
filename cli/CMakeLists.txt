file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(oarlock ${sources})
target_link_libraries(oarlock PRIVATE oarlock_coordinator oarlock_launch oarlock_trainer
                                      nlohmann_json::nlohmann_json)

# All that a user runs: the program, and the CUDA module where it can be built.
add_custom_target(program DEPENDS oarlock)
if(TARGET oarlock_cuda)
  add_dependencies(program oarlock_cuda)
endif()
