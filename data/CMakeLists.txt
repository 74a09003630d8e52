oarlock_library(PUBLIC oarlock_base oarlock_proto PRIVATE hwy::hwy PkgConfig::ISAL PkgConfig::XXHASH)
# Vectorised loops, and the same bits whatever the instruction set.
set_source_files_properties(
  array.cc cell_reader.cc csv.cc csv_records.cc field_writer.cc id_writer.cc order.cc row_encoder.cc
  table.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
