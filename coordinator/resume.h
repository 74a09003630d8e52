#pragma once

#include <string>
#include <vector>

#include "proto/checkpoint.pb.h"

namespace oarlock::coordinator {

// How a job differs from the one that wrote a checkpoint, a phrase for each difference.
struct Changes {
  // The checkpoint's state, or its place in the data, would no longer mean the same.
  std::vector<std::string> refused;
  std::vector<std::string> allowed;
};

Changes Compare(const proto::Manifest& saved, const proto::Job& job,
                const proto::DataIdentity& data, const std::vector<proto::Variable>& variables);

}  // namespace oarlock::coordinator
