oarlock_library(PUBLIC oarlock_base oarlock_proto PRIVATE yaml-cpp)
