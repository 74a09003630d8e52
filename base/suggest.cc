#include "base/suggest.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace oarlock {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string Suggestion(std::string_view unknown, const std::vector<std::string>& valid) {
  constexpr size_t kLongestCompared = 256;
  constexpr size_t kMostListed = 40;
  if (valid.empty()) return "";
  unknown = unknown.substr(0, kLongestCompared);
  const auto distance = [&](std::string_view name) {
    return EditDistance(unknown, name.substr(0, kLongestCompared));
  };
  const std::string& nearest = std::ranges::min(valid, {}, distance);
  if (distance(nearest) <= std::max<size_t>(2, unknown.size() / 3)) {
    return fmt::format("; did you mean '{}'?", nearest);
  }
  const size_t listed = std::min(valid.size(), kMostListed);
  return fmt::format("; expected one of: {}{}",
                     fmt::join(valid.begin(), valid.begin() + listed, ", "),
                     listed < valid.size() ? ", ..." : "");
}

}  // namespace oarlock
