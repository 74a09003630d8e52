oarlock_library(PUBLIC oarlock_kernels SUBFOLDERS layers ops)
