// The fixed binary tree in which the parts of a step are summed. Floating-point addition is not
// associative, so every sum, whoever computes it, follows this one shape.
#pragma once

#include <bit>
#include <vector>

namespace oarlock::pserver {

// Parts [first, end).
struct Node {
  int first;
  int end;

  int size() const { return end - first; }
  bool Overlaps(Node other) const { return first < other.end && other.first < end; }
  bool operator==(const Node&) const = default;

  // The children of a node that has more than one part.
  Node left() const {
    return {first, first + static_cast<int>(std::bit_floor(static_cast<unsigned>(size() - 1)))};
  }
  Node right() const { return {left().end, end}; }
};

// The largest nodes below `root` that make up parts [first, end), in order.
inline std::vector<Node> Cover(Node root, int first, int end) {
  if (first >= end || !root.Overlaps({first, end})) return {};
  if (first <= root.first && root.end <= end) return {root};
  std::vector<Node> nodes = Cover(root.left(), first, end);
  for (const Node node : Cover(root.right(), first, end)) nodes.push_back(node);
  return nodes;
}

inline bool IsNode(Node root, Node node) {
  return Cover(root, node.first, node.end) == std::vector{node};
}

}  // namespace oarlock::pserver
