// Which of a model's tensors are an optimizer's, and whose. The evidence is an optimizer's op in
// the program, or else a name that spells out its parameter's; never an order or a shape alone.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/paddle/model.h"

namespace oarlock::checkpoint::paddle {

struct ParameterState {
  // The name of the tensor that each slot comes from, by the slot's name.
  std::map<std::string, std::string> slots;
  // The tensor that holds a power of Adam's beta2, if there is exactly one.
  std::string beta2_power;
};

struct OptimizerState {
  std::map<std::string, ParameterState> parameters;
  // The optimizer's tensors that cannot be slots, and why.
  Remarks loose;
};

OptimizerState FindOptimizerState(const Model& model);

// How many updates Adam has made when its accumulator holds `power`. With no `beta2`, there is an
// answer only if Paddle's default leads to exactly these bits. A power that has underflowed gives
// the count at which it did, after which bias correction changes nothing.
std::optional<int64_t> AdamUpdates(float power, std::optional<float> beta2);

}  // namespace oarlock::checkpoint::paddle
