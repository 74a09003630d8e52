// YAML as a plain tree in which every value knows where it was written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace oarlock::job {

// Aliases are copies and merge keys are applied, so a change to one node never shows in another.
struct Node {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  // Of an entry of a map.
  std::string key;
  std::string text;
  // "job.yaml:14" or "--set key". That of an entry is its key's.
  std::string place;
  bool from_command_line = false;
  std::vector<Node> children;

  // An entry of a map, or null.
  const Node* Find(std::string_view name) const;
  Node* Find(std::string_view name);
  std::vector<std::string> Keys() const;

  // Turns this node into a list or a map whose one child, under `name`, is its former value.
  void Wrap(Kind container, std::string name = "");

  // For messages: "'adam'", "a list".
  std::string Describe() const;
};

inline constexpr int kMostNesting = 64;

// One document from the file of this name.
StatusOr<Node> ParseFile(std::string text, const std::string& name);

// A value from the command line, all of whose nodes get this place.
StatusOr<Node> ParseArgument(const std::string& text, const std::string& place);

// Whether a protobuf string and a path can both hold this: UTF-8, with no NUL.
bool IsText(std::string_view text);

}  // namespace oarlock::job
