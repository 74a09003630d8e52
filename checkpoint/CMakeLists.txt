oarlock_library(
  PUBLIC oarlock_base oarlock_proto
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::ISAL PkgConfig::XXHASH
  SUBFOLDERS paddle)
set_source_files_properties(integrity.cc PROPERTIES COMPILE_OPTIONS -O3)
