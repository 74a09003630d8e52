// What a Paddle program says about its saved variables.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/shape.h"
#include "base/status.h"
#include "checkpoint/paddle/record.h"

namespace oarlock::checkpoint::paddle {

inline constexpr int64_t kMostProgramBytes = int64_t{256} << 20;

// A sentence on each of some variables or files, by name.
using Remarks = std::map<std::string, std::string>;

enum class Orientation { kUnknown, kInputsFirst, kAsInPyTorch };

struct Declaration {
  ElementType type;
  // With -1 for a size that is not known.
  Shape shape;
  bool statistic = false;
  // None if no op shows it; kUnknown if ops disagree.
  std::optional<Orientation> orientation;
};

// One input of an optimizer's op, such as "Moment1" of "adam".
struct OptimizerInput {
  std::string parameter;
  std::string op;
  std::string role;

  auto operator<=>(const OptimizerInput&) const = default;
};

struct Program {
  // The persistable dense tensors. The map's order, bytewise by name, is that of a combined file.
  std::map<std::string, Declaration> tensors;
  // The other persistable variables, which hold no weights.
  Remarks left_out;
  // Only a training program has these: by variable, and by parameter.
  std::map<std::string, std::set<OptimizerInput>> optimizer_inputs;
  std::map<std::string, float> beta2;
};

// Every refusal is bad input, and leaves the path to the caller.
StatusOr<Program> ParseProgram(std::string_view bytes);

}  // namespace oarlock::checkpoint::paddle
