file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM sources REPLACE "cc$" "h" OUTPUT_VARIABLE headers)
list(TRANSFORM schemas PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} ${schemas}
  DEPENDS ${schemas})

add_library(oarlock_proto STATIC ${sources})
target_include_directories(oarlock_proto SYSTEM PUBLIC ${generated})
target_link_libraries(oarlock_proto PUBLIC protobuf::libprotobuf)
