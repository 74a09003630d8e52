#include "job/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <locale>
#include <map>
#include <optional>
#include <set>
#include <sstream>

namespace oarlock::job {
namespace {

using Kind = Node::Kind;

constexpr size_t kMostExpandedBytes = size_t{64} << 20;

// What an editor does not show of a line, and yaml-cpp does not name.
std::string InvisibleCause(const std::string& text, int line_index) {
  std::istringstream lines(text);
  std::string line;
  for (int i = 0; i <= line_index; ++i) std::getline(lines, line);
  if (line.find('\t') < line.find_first_not_of(" \t")) return "; indent with spaces, not tabs";
  if (text.find("\u00a0") != std::string::npos)
    return "; replace the no-break spaces with plain ones";
  return "";
}

// Builds the tree from yaml-cpp's events, since its own nodes hide duplicate keys and share
// aliased values. An exception is the only way to stop its parser.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string origin, bool from_command_line)
      : origin_(std::move(origin)), from_command_line_(from_command_line) {}

  StatusOr<Node> Parse(const std::string& text) {
    std::istringstream stream(text);
    try {
      YAML::Parser parser(stream);
      parser.HandleNextDocument(*this);
      Node first = std::exchange(root_, {});
      // A last "---" begins an empty document, which is harmless.
      if (parser.HandleNextDocument(*this) &&
          (root_.kind != Kind::kNull || parser.HandleNextDocument(*this))) {
        return BadInput("{}: expected the end; only one YAML document is allowed", Place(start_));
      }
      return first;
    } catch (const YAML::ParserException& error) {
      return BadInput("{}: not valid YAML: {}{}", Place(error.mark), error.msg,
                      InvisibleCause(text, error.mark.line));
    } catch (const YAML::Exception& error) {
      return BadInput("{}: {}", Place(error.mark), error.msg);
    }
  }

  void OnDocumentStart(const YAML::Mark& mark) override { start_ = mark; }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Add(Make(Kind::kNull, mark), mark, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    if (!IsText(text)) throw YAML::Exception(mark, "this is not UTF-8 text");
    Add(Make(Kind::kScalar, mark, text), mark, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YAML::Exception(mark, "an alias is inside its own anchor");
    Charge(found->second, open_.size(), mark);
    Add(found->second, mark, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({Make(Kind::kList, mark), mark, anchor});
  }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({Make(Kind::kMap, mark), mark, anchor});
  }

  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  struct Container {
    Node node;
    YAML::Mark mark;
    YAML::anchor_t anchor;
    // Of a map: the key that awaits its value, and all that came before.
    std::optional<Node> key;
    std::set<std::string> keys;
  };

  std::string Place(const YAML::Mark& mark) const {
    return from_command_line_ ? origin_ : fmt::format("{}:{}", origin_, std::max(mark.line, 0) + 1);
  }

  Node Make(Kind kind, const YAML::Mark& mark, const std::string& text = "") {
    Node node{kind, "", text, Place(mark), from_command_line_};
    Charge(node, open_.size(), mark);
    return node;
  }

  // Counts a new copy of `node` against the limits.
  void Charge(const Node& node, size_t depth, const YAML::Mark& mark) {
    if (depth > kMostNesting) {
      throw YAML::Exception(mark, fmt::format("values nest more than {} deep", kMostNesting));
    }
    bytes_ += sizeof(Node) + node.key.size() + node.text.size() + node.place.size();
    if (bytes_ > kMostExpandedBytes) {
      throw YAML::Exception(mark, fmt::format("the values take over {} MiB with aliases expanded",
                                              kMostExpandedBytes >> 20));
    }
    for (const Node& child : node.children) Charge(child, depth + 1, mark);
  }

  void Add(Node node, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      Charge(node, 0, mark);
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      root_ = std::move(node);
      return;
    }
    Container& parent = open_.back();
    if (parent.node.kind == Kind::kMap) {
      if (!parent.key) {
        if (node.kind != Kind::kScalar) {
          throw YAML::Exception(mark, "expected a key, not " + node.Describe());
        }
        if (!parent.keys.insert(node.text).second) {
          throw YAML::Exception(mark, fmt::format("the key {} appears twice", node.Describe()));
        }
        parent.key = std::move(node);
        return;
      }
      node.key = std::move(parent.key->text);
      node.place = std::move(parent.key->place);
      parent.key.reset();
    }
    parent.node.children.push_back(std::move(node));
  }

  void Close() {
    Container done = std::move(open_.back());
    open_.pop_back();
    if (done.keys.contains("<<")) Merge(done);
    Add(std::move(done.node), done.mark, done.anchor);
  }

  // A map's own keys win over merged ones, and earlier merged ones over later.
  static void Merge(Container& map) {
    std::vector<Node> entries;
    for (Node& entry : map.node.children) {
      if (entry.key != "<<") {
        entries.push_back(std::move(entry));
        continue;
      }
      if (entry.kind != Kind::kList) entry.Wrap(Kind::kList);
      for (Node& source : entry.children) {
        if (source.kind != Kind::kMap) {
          throw YAML::Exception(map.mark, "'<<' merges maps, not " + source.Describe());
        }
        for (Node& merged : source.children) {
          if (map.keys.insert(merged.key).second) entries.push_back(std::move(merged));
        }
      }
    }
    map.node.children = std::move(entries);
  }

  std::string origin_;
  bool from_command_line_;
  YAML::Mark start_;
  std::vector<Container> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  size_t bytes_ = 0;
  Node root_;
};

}  // namespace

const Node* Node::Find(std::string_view name) const {
  const auto found = std::ranges::find(children, name, &Node::key);
  return found == children.end() ? nullptr : &*found;
}

Node* Node::Find(std::string_view name) {
  return const_cast<Node*>(std::as_const(*this).Find(name));
}

std::vector<std::string> Node::Keys() const {
  std::vector<std::string> keys;
  keys.reserve(children.size());
  for (const Node& child : children) keys.push_back(child.key);
  return keys;
}

void Node::Wrap(Kind container, std::string name) {
  Node outer{container, std::exchange(key, std::move(name)), "", place, from_command_line};
  outer.children.push_back(std::move(*this));
  *this = std::move(outer);
}

std::string Node::Describe() const {
  constexpr size_t kLongestShown = 200;
  if (kind == Kind::kScalar) {
    return text.size() > kLongestShown ? "a long text" : fmt::format("'{}'", text);
  }
  return kind == Kind::kNull ? "an empty value" : kind == Kind::kList ? "a list" : "a map";
}

StatusOr<Node> ParseFile(std::string text, const std::string& name) {
  // YAML allows a lone '\r' to end a line, and yaml-cpp does not.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return TreeBuilder(name, false).Parse(text);
}

StatusOr<Node> ParseArgument(const std::string& text, const std::string& place) {
  return TreeBuilder(place, true).Parse(text);
}

bool IsText(std::string_view text) {
  const std::u8string bytes(text.begin(), text.end());
  const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::mbstate_t state{};
  return text.find('\0') == std::string_view::npos &&
         utf8.length(state, bytes.data(), bytes.data() + bytes.size(), bytes.size()) == text.size();
}

}  // namespace oarlock::job
