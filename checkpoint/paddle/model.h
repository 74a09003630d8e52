// A Paddle model's tensors, each with its name and its place, checked against the program.
#pragma once

#include <map>
#include <string>

#include "checkpoint/paddle/program.h"
#include "checkpoint/paddle/record.h"
#include "checkpoint/paddle/source.h"

namespace oarlock::checkpoint::paddle {

struct StoredTensor {
  std::string path;
  Record record;
};

struct Model {
  // Empty if it has none.
  Program program;
  std::map<std::string, StoredTensor> tensors;
  Remarks left_out;
};

// Reads the program and every tensor's header. Damage and disagreement are bad input.
StatusOr<Model> ReadModel(Storage& storage, const ModelFiles& files);

// Bytes from `offset` on, which must lie within the tensor. Opening the file each time lets a model
// have more files than a process has descriptors.
Status ReadElements(Storage& storage, const StoredTensor& tensor, int64_t offset,
                    std::span<std::byte> bytes);

}  // namespace oarlock::checkpoint::paddle
