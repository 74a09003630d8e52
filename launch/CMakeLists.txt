oarlock_library(PUBLIC oarlock_rpc)
