#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// The end of a message about an unknown name: "; did you mean 'fc1'?" when one of the valid names
// is close, otherwise "; expected one of: a, b, c" (the first few, if there are many).
std::string Suggestion(std::string_view unknown, const std::vector<std::string>& valid);

}  // namespace oarlock
