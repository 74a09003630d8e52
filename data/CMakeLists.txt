oarlock_library(PUBLIC oarlock_base oarlock_proto PRIVATE PkgConfig::ISAL PkgConfig::XXHASH)
# Vectorised loops, and the same bits whatever the instruction set.
set_source_files_properties(
  array.cc csv.cc csv_records.cc field_writer.cc order.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
