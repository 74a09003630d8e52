oarlock_library(
  PUBLIC oarlock_base oarlock_proto
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json PkgConfig::ISAL PkgConfig::XXHASH
  SUBFOLDERS paddle)
