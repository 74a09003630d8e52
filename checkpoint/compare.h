// Comparing whole checkpoints, a chunk at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "checkpoint/reader.h"

namespace oarlock::checkpoint {

// "F32 [10, 784]".
std::string FormText(const Reader& reader, const std::string& tensor);

struct TensorDifference {
  enum class Kind {
    kOnlyInFirst,
    kOnlyInSecond,
    kForm,
    kValues,
    // A table's ids are not the same. Its other tensors are compared over the ids that both have.
    kIds,
    kCommonRows,
    // They are not the same, and one side's are not in a checkpoint's order. Its other tensors are
    // not compared.
    kUnorderedIds,
  };

  std::string name;
  Kind kind;
  // For kValues and kCommonRows: the elements compared, those whose bits differ, and the largest
  // difference as float32, which is infinite against a NaN. For a type that is not numeric: bytes,
  // and no largest.
  int64_t compared = 0;
  int64_t differing = 0;
  std::optional<double> largest;
  // For kIds.
  int64_t only_in_first = 0;
  int64_t only_in_second = 0;
  int64_t in_both = 0;
};

// The tensors that are not the same in both, bit for bit, by name.
StatusOr<std::vector<TensorDifference>> CompareTensors(const Reader& first, const Reader& second);

}  // namespace oarlock::checkpoint
