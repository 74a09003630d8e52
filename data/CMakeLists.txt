oarlock_library(PUBLIC oarlock_base oarlock_proto PRIVATE PkgConfig::ISAL PkgConfig::XXHASH)
