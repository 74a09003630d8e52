#include "coordinator/recovery.h"

#include <algorithm>
#include <set>

namespace oarlock::coordinator {

std::optional<Agreement> Reconcile(std::span<const proto::Fenced> pservers, uint64_t fingerprint) {
  const proto::Fenced& ahead = *std::ranges::max_element(pservers, {}, &proto::Fenced::step);
  std::set<int> indices;
  for (const proto::Fenced& pserver : pservers) {
    if (pserver.fingerprint() != fingerprint || pserver.index() < 0 ||
        pserver.index() >= pservers.size() || !indices.insert(pserver.index()).second) {
      return std::nullopt;
    }
    // A commit anywhere proves that every pserver held the whole gradient, unless it was since
    // restored.
    const bool can_catch_up =
        pserver.step() + 1 == ahead.step() && pserver.holds_every_part() && ahead.has_last_commit();
    if (pserver.step() != ahead.step() && !can_catch_up) return std::nullopt;
  }
  return Agreement{ahead.step(), ahead.last_commit()};
}

}  // namespace oarlock::coordinator
