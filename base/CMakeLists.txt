oarlock_library(
  PUBLIC absl::status absl::statusor absl::strings absl::time fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog PkgConfig::XXHASH)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS
                            OARLOCK_VERSION="${PROJECT_VERSION}")
set_source_files_properties(dtype.cc PROPERTIES COMPILE_OPTIONS -O3)
