#include "checkpoint/warm_start.h"

#include <absl/strings/str_join.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/suggest.h"

namespace oarlock::checkpoint {
namespace {

using Patterns = google::protobuf::RepeatedPtrField<std::string>;

constexpr size_t kMostListed = 3;

// A pattern is a glob over variables' names, or a layer's name, which stands for all under it.
bool Matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

bool AnyMatches(const Patterns& patterns, const std::string& name) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& each) { return Matches(each, name); });
}

// The source's name for a variable, if this rule gives one.
std::optional<std::string> Renamed(const proto::InitFrom::Rename& rule, const std::string& name) {
  const std::string& to = rule.to();
  const size_t star = to.find('*');
  if (star == std::string::npos) {
    if (name != to && !name.starts_with(to + ".")) return std::nullopt;
    return rule.from() + name.substr(to.size());
  }
  const size_t fixed = to.size() - 1;
  if (name.size() < fixed || !name.starts_with(to.substr(0, star)) ||
      !name.ends_with(to.substr(star + 1))) {
    return std::nullopt;
  }
  std::string from = rule.from();
  const size_t gap = from.find('*');
  return gap == std::string::npos ? from
                                  : from.replace(gap, 1, name.substr(star, name.size() - fixed));
}

class Matcher {
 public:
  Matcher(const Reader& source, const proto::InitFrom& rules) : source_(source), rules_(rules) {
    if (source.manifest() == nullptr) return;
    for (const proto::Variable& variable : source.manifest()->variables()) {
      stored_[variable.name()] = &variable;
    }
  }

  // Adds the tensors that it takes to `used`.
  StatusOr<proto::Origin> Find(const proto::Variable& variable, std::set<std::string>& used) const {
    const std::string& name = variable.name();
    proto::Origin origin;
    if ((!rules_.only().empty() && !AnyMatches(rules_.only(), name)) ||
        AnyMatches(rules_.skip(), name)) {
      return origin;
    }
    const std::string tensor = SourceName(name);
    const bool may_lack = AnyMatches(rules_.allow_missing(), name);
    if (may_lack && !HasValues(tensor)) return origin;

    // What the source must hold, as a variable of its own.
    proto::Variable stored = variable;
    stored.set_name(tensor);
    ASSIGN_OR_RETURN(const bool transposed, IsTransposed(variable, tensor));
    if (transposed) stored.mutable_shape()->SwapElements(0, 1);
    // A table with no slots may still have steps and sightings.
    const bool has_slots = !variable.slots().empty();
    const bool slots = rules_.optimizer_state() && (has_slots || IsTable(variable)) &&
                       (!may_lack || HasEverySlot(stored));
    const auto found =
        FindTensors(source_, stored, slots ? Wanted::kValuesAndSlots : Wanted::kValues);
    if (tensor == name && !transposed) RETURN_IF_ERROR(found.status());
    RETURN_IF_ERROR(WithContext(found.status(),
                                fmt::format("for '{}'{}", name, transposed ? ", transposed" : "")));
    for (const SavedTensor& each : *found) used.insert(each.name);

    origin.set_tensor(tensor);
    origin.set_transposed(transposed);
    origin.set_slots(slots);
    if (slots && has_slots && source_.manifest() != nullptr) {
      origin.set_slot_age(source_.manifest()->step() + Stored(tensor).slot_age());
    }
    return origin;
  }

 private:
  const proto::Variable& Stored(const std::string& tensor) const {
    const auto found = stored_.find(tensor);
    return found == stored_.end() ? proto::Variable::default_instance() : *found->second;
  }

  std::string SourceName(const std::string& name) const {
    for (const proto::InitFrom::Rename& rule : rules_.rename()) {
      if (auto renamed = Renamed(rule, name)) return *std::move(renamed);
    }
    return name;
  }

  // As a dense variable or as a table: one in place of the other is an error, not an absence.
  bool HasValues(const std::string& name) const {
    return source_.tensors().contains(name) ||
           source_.tensors().contains(TableTensorName(name, SavedTensor::Role::kValues));
  }

  bool HasEverySlot(const proto::Variable& stored) const {
    return std::ranges::all_of(stored.slots(), [&](const proto::Slot& slot) {
      return source_.tensors().contains(SlotTensorName(stored.name(), slot.name()));
    });
  }

  StatusOr<bool> IsTransposed(const proto::Variable& variable, const std::string& tensor) const {
    if (variable.shape_size() != 2) return false;
    const proto::Variable& stored = Stored(tensor);
    if (stored.inputs_first() || AnyMatches(rules_.transpose(), variable.name())) return true;
    if (stored.orientation_unknown() && variable.shape(0) == variable.shape(1) &&
        variable.shape(0) > 1 && !AnyMatches(rules_.as_stored(), variable.name())) {
      return BadInput(
          "{}: '{}' is square, and its import could not tell [in, out] from [out, in]; list '{}' "
          "under 'transpose' if it is the first, as Paddle's linear weights are, or under "
          "'as_stored'",
          source_.path(), tensor, variable.name());
    }
    return false;
  }

  const Reader& source_;
  const proto::InitFrom& rules_;
  std::map<std::string, const proto::Variable*> stored_;
};

// A rule that applies to nothing is most likely misspelt, and would quietly load the wrong things.
std::vector<std::string> IdleRules(const proto::InitFrom& rules,
                                   std::span<const proto::Variable> variables) {
  std::vector<std::string> names;
  std::vector<std::string> matrices;
  for (const proto::Variable& variable : variables) {
    names.push_back(variable.name());
    if (variable.shape_size() == 2) matrices.push_back(variable.name());
  }
  std::vector<std::string> problems;
  const auto check = [&](const char* key, const std::string& pattern,
                         const std::vector<std::string>& among, const auto& applies) {
    if (std::ranges::any_of(among, applies)) return;
    problems.push_back(fmt::format("'{}' in '{}' names no {} of the model{}", pattern, key,
                                   &among == &names ? "variable" : "matrix",
                                   Suggestion(pattern, among)));
  };
  for (const auto& [key, patterns, among] : {std::tuple("only", &rules.only(), &names),
                                             {"skip", &rules.skip(), &names},
                                             {"allow_missing", &rules.allow_missing(), &names},
                                             {"transpose", &rules.transpose(), &matrices},
                                             {"as_stored", &rules.as_stored(), &matrices}}) {
    for (const std::string& pattern : *patterns) {
      check(key, pattern, *among, [&](const std::string& name) { return Matches(pattern, name); });
    }
  }
  for (const proto::InitFrom::Rename& rule : rules.rename()) {
    check("rename", rule.to(), names,
          [&](const std::string& name) { return Renamed(rule, name).has_value(); });
  }
  return problems;
}

}  // namespace

Status Match::status() const {
  if (problems.empty()) return OkStatus();
  const size_t listed = std::min(problems.size(), kMostListed);
  return BadInput(
      "{}{}", absl::StrJoin(problems.begin(), problems.begin() + listed, "; "),
      listed < problems.size()
          ? fmt::format("; and {} more, which `oarlock plan` lists", problems.size() - listed)
          : "");
}

Match MatchVariables(const Reader& source, const proto::InitFrom& rules,
                     std::span<const proto::Variable> variables) {
  Match match = {.problems = IdleRules(rules, variables)};
  const Matcher matcher(source, rules);
  std::set<std::string> used;
  for (const proto::Variable& variable : variables) {
    const StatusOr<proto::Origin> found = matcher.Find(variable, used);
    if (!found.ok()) {
      match.lacking.push_back(variable.name());
      match.problems.push_back(MessageOf(found.status()));
    }
    match.origins.push_back(found.value_or(proto::Origin()));
  }
  for (const auto& [tensor, shape] : source.tensors()) {
    if (!used.contains(tensor)) match.unused.push_back(tensor);
  }
  return match;
}

proto::InitFrom RestoreAll() {
  proto::InitFrom rules;
  rules.set_optimizer_state(true);
  return rules;
}

Status ReadTransposed(const Reader& source, const std::string& tensor, int64_t begin,
                      std::span<float> values) {
  const auto found = source.tensors().find(tensor);
  const int64_t end = begin + std::ssize(values);
  if (found == source.tensors().end() || found->second.size() != 2 || begin < 0 ||
      end > ElementCount(found->second)) {
    return BadInput("{}: has no matrix '{}' of the expected size", source.path(), tensor);
  }
  const int64_t rows = found->second[0];
  const int64_t columns = found->second[1];
  // Enough rows at a time that each column fills whole cache lines of the result.
  const int64_t band = std::clamp<int64_t>(16 * kChunkElements / columns, 1, rows);
  std::vector<float> stored(band * columns);
  for (int64_t first = 0; first < rows; first += band) {
    const int64_t count = std::min(band, rows - first);
    RETURN_IF_ERROR(source.Read(tensor, first * columns, std::span(stored).first(count * columns)));
    for (int64_t column = begin / rows; column < CeilDiv(end, rows); ++column) {
      const int64_t start = column * rows + first;
      for (int64_t at = std::max(start, begin); at < std::min(start + count, end); ++at) {
        values[at - begin] = stored[(at - start) * columns + column];
      }
    }
  }
  return OkStatus();
}

}  // namespace oarlock::checkpoint
