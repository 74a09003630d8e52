// A PaddlePaddle model, read as if it were a checkpoint. docs/paddle.md has the rules.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "checkpoint/paddle/program.h"
#include "checkpoint/paddle/source.h"
#include "checkpoint/reader.h"
#include "checkpoint/report.h"
#include "proto/job.pb.h"

namespace oarlock::checkpoint::paddle {

struct Import {
  // Its manifest has the step and the variables, and no shards: Paddle keeps no checksums.
  std::unique_ptr<Reader> reader;
  // Paddle's name for each of the reader's tensors.
  std::map<std::string, std::string> origins;
  // By the reader's names: what a user should know, such as why an accumulator is no slot.
  Remarks notes;
  // By Paddle's names.
  Remarks left_out;
};

// Reads the program, the headers and a few scalars. A model that is damaged, disagrees with its
// program or cannot be imported is bad input.
StatusOr<Import> OpenModel(Storage& storage, const Source& source);

// Writes the model as a checkpoint at `target`, as Convert does, and says what became of each part.
StatusOr<Report> ImportModel(Storage& storage, const Source& source, const std::string& target,
                             proto::CheckpointPolicy::Layout layout);

}  // namespace oarlock::checkpoint::paddle
