oarlock_library(PUBLIC oarlock_checkpoint oarlock_data oarlock_kernels oarlock_telemetry
                SUBFOLDERS layers ops)
