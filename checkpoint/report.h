// What the `ckpt` commands print.
#pragma once

#include <string>

#include "base/status.h"
#include "base/storage.h"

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

}  // namespace oarlock::checkpoint
