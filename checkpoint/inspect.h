// Checking and comparing whole checkpoints, a chunk at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "checkpoint/reader.h"

namespace oarlock::checkpoint {

inline constexpr size_t kMostProblems = 100;

// Reads every byte as a restore would, and returns what is damaged, up to kMostProblems. An error
// is a failure of the storage, which says nothing about the checkpoint.
StatusOr<std::vector<std::string>> FindDamage(const Reader& reader);

// "F32 [10, 784]".
std::string FormText(const Reader& reader, const std::string& tensor);

struct TensorDifference {
  enum class Kind { kOnlyInFirst, kOnlyInSecond, kForm, kValues };

  std::string name;
  Kind kind;
  // For kValues: the elements whose bits differ, and the largest difference as float32, which is
  // infinite against a NaN. For a type that is not numeric: the bytes that differ, and none.
  int64_t differing = 0;
  std::optional<double> largest;
};

// The tensors that are not the same in both, bit for bit, by name.
StatusOr<std::vector<TensorDifference>> CompareTensors(const Reader& first, const Reader& second);

}  // namespace oarlock::checkpoint
