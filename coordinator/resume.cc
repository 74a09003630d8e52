#include "coordinator/resume.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "data/dataset.h"
#include "job/job.h"

namespace oarlock::coordinator {
namespace {

constexpr size_t kMostListed = 5;

bool IsUnder(const std::string& key, std::string_view section) {
  return key == section || (key.starts_with(section) && key[section.size()] == '.');
}

bool MayChange(const std::string& key) {
  if (key == "optimizer.type" || key == "train.batch_size") return false;
  // Files count by their content, wherever they are.
  for (const char* section : {"optimizer", "train", "checkpoint", "metrics", "group_by",
                              "data.train", "data.eval", "data.eval_examples", "data.cache"}) {
    if (IsUnder(key, section)) return true;
  }
  for (const char* policy : {".admit_after", ".max_age", ".max_rows"}) {
    if (IsUnder(key, "model") && key.ends_with(policy)) return true;
  }
  return (IsUnder(key, "model") &&
          (key.ends_with(".optimizer") || key.find(".optimizer.") != std::string::npos)) ||
         (IsUnder(key, "loss") && key.ends_with(".weight"));
}

// A list of files may have thousands.
std::string Brief(const std::string& value) {
  constexpr size_t kLongest = 200;
  return value.size() <= kLongest ? value : fmt::format("{:.{}}...", value, kLongest);
}

std::string OptimizerState(const proto::Variable& variable) {
  std::string slots;
  for (const proto::Slot& slot : variable.slots())
    slots += (slots.empty() ? "" : ", ") + slot.name();
  return slots.empty() ? "none" : slots;
}

}  // namespace

Changes Compare(const proto::Manifest& saved, const proto::Job& job,
                const proto::DataIdentity& data, const std::vector<proto::Variable>& variables) {
  Changes changes;
  for (const job::Difference& difference : job::Differences(saved.job(), job)) {
    (MayChange(difference.key) ? changes.allowed : changes.refused)
        .push_back(fmt::format("{} was {} and is now {}", difference.key, Brief(difference.before),
                               Brief(difference.after)));
  }
  if (const std::string change = data::DescribeChange(saved.data(), data); !change.empty()) {
    changes.refused.push_back("the training data has changed: " + change);
  }
  // With the same model, only an optimizer's settings can have changed what a variable keeps.
  for (int i = 0; i < saved.variables_size() && i < variables.size() && changes.refused.empty();
       ++i) {
    const std::string before = OptimizerState(saved.variables(i));
    if (const std::string after = OptimizerState(variables[i]); before != after) {
      changes.refused.push_back(fmt::format("the optimizer's state for '{}' was {} and is now {}",
                                            variables[i].name(), before, after));
    }
  }
  if (const size_t count = changes.refused.size(); count > kMostListed) {
    changes.refused.resize(kMostListed);
    changes.refused.push_back(fmt::format("and {} more", count - kMostListed));
  }
  return changes;
}

}  // namespace oarlock::coordinator
