// A job together with its output folder: all that is checked before any member is involved.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/storage.h"
#include "data/timetable.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::coordinator {

struct Run {
  proto::Job job;
  std::string folder;
  std::unique_ptr<FolderLock> lock;
  proto::DataIdentity data;
  std::vector<proto::Variable> variables;
  proto::RunRecord record;

  // The newest checkpoint, if there is one.
  struct Checkpoint {
    int64_t step;
    std::string path;
    proto::Arithmetic arithmetic;
  };
  std::optional<Checkpoint> checkpoint;
  // What has changed since that checkpoint, and may.
  std::vector<std::string> changes;
  // The job has already come to its end.
  bool finished = false;

  std::string FinishedText() const;
  data::Timetable timetable() const { return {job, data.rows()}; }
};

// Checks the job against its data, locks the folder, and checks that the job may resume from what
// the folder holds. Whatever the user must correct is bad input.
StatusOr<Run> OpenRun(Storage& storage, proto::Job job, const std::string& folder);

Status WriteRecord(Storage& storage, const Run& run);

}  // namespace oarlock::coordinator
