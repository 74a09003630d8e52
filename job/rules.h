// Rules for a section's keys, written as the inside of a YAML map from keys to their defaults. A
// key with no value may be left out, and one whose value is `required` may not.
#pragma once

#include <string>
#include <string_view>

#include "base/status.h"
#include "job/yaml.h"

namespace oarlock::job {

// `what` names the section in messages. An empty list is as good as none.
Status Fill(Node& section, const std::string& rules, std::string_view what);

// Also refuses the keys that neither set of rules lists.
Status FillOnly(Node& section, const std::string& common, const std::string& own,
                std::string_view what);

// Empty, or zero, where the key is absent.
std::string TextOf(const Node& section, std::string_view key);
double NumberOf(const Node& section, std::string_view key);

}  // namespace oarlock::job
