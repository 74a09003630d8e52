cmake_minimum_required(VERSION 3.25)
project(oarlock VERSION 0.1.0 LANGUAGES C CXX)

option(OARLOCK_TESTS "Build the tests" ON)
option(OARLOCK_CUDA "Build the CUDA module where the toolkit and cuDNN are installed" ON)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)

# In layer order: see docs/architecture.md.
foreach(folder IN ITEMS proto base job kernels rpc data checkpoint telemetry graph pserver trainer
                        coordinator launch cli bench)
  add_subdirectory(${folder})
endforeach()

if(OARLOCK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
