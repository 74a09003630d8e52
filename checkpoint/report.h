// What the `ckpt` commands print.
#pragma once

#include <string>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/reader.h"

namespace oarlock::checkpoint {

// The same facts for a person and for a program. Each form ends with a newline.
struct Report {
  std::string text;
  std::string json;
  // False for damage or a difference.
  bool passed = true;
};

StatusOr<Report> ListReport(Storage& storage, const std::string& folder);
StatusOr<Report> ShowReport(Storage& storage, const std::string& path);
StatusOr<Report> VerifyReport(Storage& storage, const std::string& path);
// Steps are compared only where both have one, so a checkpoint can equal a plain file.
StatusOr<Report> DiffReport(Storage& storage, const std::string& first, const std::string& second);
// Converts, and then says what the target holds and which of the source's tensors it lacks.
StatusOr<Report> ConvertReport(Storage& storage, const std::string& path, const std::string& target,
                               proto::CheckpointPolicy::Layout layout, Wanted wanted);

}  // namespace oarlock::checkpoint
