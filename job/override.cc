#include "job/override.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "base/suggest.h"

namespace oarlock::job {
namespace {

using Kind = Node::Kind;

StatusOr<Node> ParseValue(const std::string& text, const std::string& place) {
  if (text.empty()) return BadInput("{}: the value is empty; 'null' removes a key", place);
  // YAML gives other meanings to a separator such as "," or "|" and to a glob such as "*.csv".
  if ((text.size() == 1 && text != "~") || text.starts_with('*')) {
    return Node{Kind::kScalar, "", text, place, true};
  }
  return ParseArgument(text, place);
}

// A child, and what remains of the dotted key after it.
struct Step {
  Node* child;
  std::string_view rest;
};

std::string_view After(std::string_view key, size_t length) {
  return key.substr(std::min(key.size(), length + 1));
}

// Names go first, and the longest of them, since a name may hold dots or be a number.
Step FindNamed(Node& parent, std::string_view key, std::vector<std::string>& names) {
  Step best{nullptr, key};
  for (Node& child : parent.children) {
    const Node* given = child.Find("name");
    const std::string name = parent.kind == Kind::kMap ? child.key : given ? given->text : "";
    if (name.empty()) continue;
    names.push_back(name);
    if ((key == name || key.starts_with(name + ".")) &&
        After(key, name.size()).size() < best.rest.size()) {
      best = {&child, After(key, name.size())};
    }
  }
  return best;
}

// Adds an entry that a map lacks.
StatusOr<Step> Descend(Node& parent, std::string_view key, const std::string& place) {
  const std::string first(key.substr(0, key.find('.')));
  if (parent.kind == Kind::kScalar) {
    return BadInput("{}: '{}' is one value, and has no key '{}'", place, parent.key, first);
  }
  std::vector<std::string> names;
  if (const Step named = FindNamed(parent, key, names); named.child != nullptr) return named;
  const std::string_view rest = After(key, first.size());
  if (parent.kind == Kind::kMap) {
    return Step{&parent.children.emplace_back(Node{Kind::kMap, first, "", place, true}), rest};
  }
  if (size_t index = 0; absl::SimpleAtoi(first, &index)) {
    if (index < parent.children.size()) return Step{&parent.children[index], rest};
    return BadInput("{}: '{}' has {} items, numbered from 0", place, parent.key,
                    parent.children.size());
  }
  // A lone loss needs no index.
  if (parent.key == "loss" && parent.children.size() == 1) return Step{&parent.children[0], key};
  return BadInput("{}: '{}' has no item '{}'{}", place, parent.key, first,
                  names.empty() ? "; give its number, from 0" : Suggestion(first, names));
}

Status Assign(Node& parent, std::string_view key, Node value) {
  const size_t size = parent.children.size();
  ASSIGN_OR_RETURN(const Step step, Descend(parent, key, value.place));
  if (!step.rest.empty()) return Assign(*step.child, step.rest, std::move(value));
  // A null under a new key stays, so that a misspelt one is refused like any other.
  if (value.kind == Kind::kNull && parent.children.size() == size) {
    parent.children.erase(parent.children.begin() + (step.child - parent.children.data()));
  } else {
    value.key = step.child->key;
    *step.child = std::move(value);
  }
  return OkStatus();
}

}  // namespace

Status ApplyOverride(const std::string& assignment, Node& job) {
  const size_t equals = assignment.find('=');
  const std::string key = assignment.substr(0, equals);
  const std::string place = "--set " + key;
  if (!IsText(assignment)) return BadInput("{}: this is not UTF-8 text", place);
  if (equals == std::string::npos || ("." + key + ".").find("..") != std::string::npos) {
    return BadInput("{}: expected KEY=VALUE, such as optimizer.lr=0.01", place);
  }
  if (std::ranges::count(key, '.') >= kMostNesting) {
    return BadInput("{}: values nest more than {} deep", place, kMostNesting);
  }
  ASSIGN_OR_RETURN(Node value, ParseValue(assignment.substr(equals + 1), place));
  value.place = place;
  return Assign(job, key, std::move(value));
}

}  // namespace oarlock::job
