// From the paths and globs of a job to lists of files.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "proto/data.pb.h"

namespace oarlock::data {

struct FileLists {
  std::vector<std::string> examples;
  // None where the labels are in the same files.
  std::vector<std::string> labels;
};

// Entries keep their order, and each glob's matches are sorted. Files of idx labels are told from
// those of images and, if `need_labels`, found beside them.
StatusOr<FileLists> ListFiles(const proto::Source& source, proto::Data::Format format,
                              bool need_labels);

}  // namespace oarlock::data
