// Matching a model's variables with the tensors of a checkpoint or a safetensors file, by name.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/reader.h"
#include "proto/checkpoint.pb.h"
#include "proto/origin.pb.h"

namespace oarlock::checkpoint {

struct Match {
  // For each variable in turn.
  std::vector<proto::Origin> origins;
  // The variables that must be loaded and cannot be.
  std::vector<std::string> lacking;
  // Why not; and each rule that names nothing.
  std::vector<std::string> problems;
  // The source's tensors that nothing takes.
  std::vector<std::string> unused;

  // Bad input, with the first few problems, if there are any.
  Status status() const;
};

// Reads no values. The path in `rules` plays no part.
Match MatchVariables(const Reader& source, const proto::InitFrom& rules,
                     std::span<const proto::Variable> variables);

// The rules of a resume: everything, under its own name.
proto::InitFrom RestoreAll();

// Elements from `begin` on of the transpose of a matrix. It reads the whole matrix, a chunk at a
// time, so ask for as much at once as is wanted.
Status ReadTransposed(const Reader& source, const std::string& tensor, int64_t begin,
                      std::span<float> values);

}  // namespace oarlock::checkpoint
