#include "graph/options.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/suggest.h"

namespace oarlock::graph {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

bool IsScalar(const proto::Option& option) {
  return !option.is_list() && option.values_size() == 1;
}

}  // namespace

Status Options::AllowOnly(const std::vector<std::string>& keys) {
  for (const proto::Option& option : layer_.options()) {
    if (std::ranges::count(keys, option.key()) > 0) continue;
    fault_ = option.location();
    return BadInput("unknown key '{}'{}", option.key(), Suggestion(option.key(), keys));
  }
  return OkStatus();
}

bool Options::Is(const std::string& key, const std::string& text) const {
  const proto::Option* option = Find(key);
  return option != nullptr && IsScalar(*option) && option->values(0) == text;
}

StatusOr<bool> Options::Flag(const std::string& key, bool fallback) {
  const proto::Option* option = Find(key);
  bool flag = fallback;
  if (option == nullptr || (IsScalar(*option) && absl::SimpleAtob(option->values(0), &flag))) {
    return flag;
  }
  return Refuse(key, "true or false");
}

StatusOr<double> Options::Number(const std::string& key, std::optional<double> fallback,
                                 double least, double most) {
  const proto::Option* option = Find(key);
  if (option == nullptr && fallback) return *fallback;
  if (double number = 0; option != nullptr && IsScalar(*option) &&
                         absl::SimpleAtod(option->values(0), &number) && least <= number &&
                         number <= most) {
    return number;
  }
  return Refuse(key, fmt::format("a number from {:g} to {:g}", least, most));
}

StatusOr<int64_t> Options::Integer(const std::string& key, std::optional<int64_t> fallback,
                                   int64_t least) {
  if (fallback && !Has(key)) return *fallback;
  ASSIGN_OR_RETURN(const Shape integers, Integers(key, std::nullopt, least));
  if (Find(key)->is_list()) return Refuse(key, "one integer");
  return integers[0];
}

StatusOr<Shape> Options::Integers(const std::string& key, std::optional<Shape> fallback,
                                  int64_t least) {
  const proto::Option* option = Find(key);
  if (option == nullptr && fallback) return *std::move(fallback);
  const auto refuse = [&] {
    return Refuse(key, fmt::format("an integer from {} to {}", least, kLargest));
  };
  if (option == nullptr || option->values().empty()) return refuse();
  Shape integers;
  for (const std::string& text : option->values()) {
    int64_t& integer = integers.emplace_back();
    if (!absl::SimpleAtoi(text, &integer) || integer < least || integer > kLargest) return refuse();
  }
  return integers;
}

StatusOr<Shape> Options::Pair(const std::string& key, std::optional<Shape> fallback,
                              int64_t least) {
  ASSIGN_OR_RETURN(const Shape integers, Integers(key, std::move(fallback), least));
  if (integers.size() > 2) return Refuse(key, "one integer, or a height and a width");
  return Shape{integers.front(), integers.back()};
}

StatusOr<std::string> Options::Text(const std::string& key, const std::string& fallback,
                                    const std::vector<std::string>& choices) {
  const proto::Option* option = Find(key);
  if (option == nullptr) return fallback;
  if (!IsScalar(*option)) return Refuse(key, "one name");
  const std::string& text = option->values(0);
  if (choices.empty() || std::ranges::count(choices, text) > 0) return text;
  fault_ = option->location();
  return BadInput("unknown {} '{}'{}", key, text, Suggestion(text, choices));
}

const proto::Option* Options::Find(const std::string& key) const {
  const auto found = std::ranges::find(layer_.options(), key, &proto::Option::key);
  return found == layer_.options().end() ? nullptr : &*found;
}

Status Options::Refuse(const std::string& key, const std::string& wanted) {
  const proto::Option* option = Find(key);
  if (option == nullptr) return BadInput("needs '{}': {}", key, wanted);
  fault_ = option->location();
  const std::string values = fmt::format("{}", fmt::join(option->values(), ", "));
  return BadInput("'{}' must be {}, not {}", key, wanted,
                  option->is_list() ? "[" + values + "]" : "'" + values + "'");
}

}  // namespace oarlock::graph
