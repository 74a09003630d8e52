#pragma once

#include <optional>

#include "base/dtype.h"
#include "base/shape.h"
#include "data/input_stream.h"
#include "proto/data.pb.h"

namespace oarlock::data {

struct ArrayHeader {
  DType type = DType::kUint8;
  bool big_endian = false;
  // The first axis varies fastest.
  bool fortran_order = false;
  // Absent: as many as the file holds.
  std::optional<int64_t> rows;
  // Empty in an array with one axis.
  Shape row_shape;
};

// Leaves the stream at the first element.
StatusOr<ArrayHeader> ReadArrayHeader(proto::Data::Format format, InputStream& stream);

}  // namespace oarlock::data
