oarlock_library(PUBLIC oarlock_base oarlock_proto PRIVATE ${DNNL_LIBRARY} hwy::hwy OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS} SUBFOLDERS cpu)
if(OARLOCK_CUDA)
  add_subdirectory(cuda)
endif()
