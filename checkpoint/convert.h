#pragma once

#include <string>

#include "checkpoint/reader.h"
#include "proto/job.pb.h"

namespace oarlock::checkpoint {

// Writes what `source` holds as a checkpoint at `target`, a few chunks at a time, checking all that
// it reads. The target appears whole or not at all, and one that exists is refused as bad input.
// With kValues the slots and their age are left out, and so are a table's policy, steps and
// sightings. A source with no manifest gets one, of parameters at step 0: its floating tensors, as
// float32.
//
// A per-variable target may be a folder that holds nothing but what an interrupted Convert left.
Status Convert(Storage& storage, const Reader& source, const std::string& target,
               proto::CheckpointPolicy::Layout layout, Wanted wanted);

}  // namespace oarlock::checkpoint
