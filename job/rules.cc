#include "job/rules.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

namespace oarlock::job {
namespace {

using Kind = Node::Kind;

Node ParseRules(const std::string& rules) {
  StatusOr<Node> parsed = ParseArgument("{" + rules + "}", "");
  OARLOCK_CHECK(parsed.ok());
  return *std::move(parsed);
}

void SetPlace(Node& node, const std::string& place) {
  node.place = place;
  for (Node& child : node.children) SetPlace(child, place);
}

}  // namespace

Status Fill(Node& section, const std::string& rules, std::string_view what) {
  for (Node& rule : ParseRules(rules).children) {
    const Node* given = section.Find(rule.key);
    if (rule.text == "required") {
      if (given == nullptr || (given->kind == Kind::kList && given->children.empty())) {
        return BadInput("{}: {} needs '{}'", (given ? *given : section).place, what, rule.key);
      }
    } else if (given == nullptr && rule.kind != Kind::kNull) {
      SetPlace(rule, section.place);
      section.children.push_back(std::move(rule));
    }
  }
  return OkStatus();
}

Status FillOnly(Node& section, const std::string& common, const std::string& own,
                std::string_view what) {
  const std::string rules = own.empty() ? common : common + ", " + own;
  const Node allowed = ParseRules(rules);
  for (const Node& entry : section.children) {
    if (allowed.Find(entry.key) == nullptr) {
      return BadInput("{}: {} does not use '{}'; it takes: {}", entry.place, what, entry.key,
                      absl::StrJoin(allowed.Keys(), ", "));
    }
  }
  return Fill(section, rules, what);
}

std::string TextOf(const Node& section, std::string_view key) {
  const Node* entry = section.Find(key);
  return entry != nullptr ? entry->text : "";
}

double NumberOf(const Node& section, std::string_view key) {
  double value = 0;
  return absl::SimpleAtod(TextOf(section, key), &value) ? value : 0;
}

}  // namespace oarlock::job
