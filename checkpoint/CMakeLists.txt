oarlock_library(PUBLIC oarlock_base oarlock_proto PRIVATE nlohmann_json::nlohmann_json PkgConfig::ISAL)
