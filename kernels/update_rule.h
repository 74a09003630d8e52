// The constants of one update of a parameter. The rules that use them are in update_rule-inl.h.
// CUDA code includes both headers, so they stay C++17 and free of protobuf.
#pragma once

namespace oarlock::kernels {

enum class Rule { kSgd, kMomentum, kNesterov, kAdam, kAdagrad, kRmsprop, kRmspropMomentum, kFtrl };

template <Rule kRule>
inline constexpr int kSlotCount = 1;
template <>
inline constexpr int kSlotCount<Rule::kSgd> = 0;
template <>
inline constexpr int kSlotCount<Rule::kAdam> = 2;
template <>
inline constexpr int kSlotCount<Rule::kRmspropMomentum> = 2;
template <>
inline constexpr int kSlotCount<Rule::kFtrl> = 2;

struct Update {
  Rule rule = Rule::kSgd;
  float gradient_scale = 1;
  float weight_decay = 0;  // This much of the value joins the gradient.
  float value_scale = 1;   // AdamW's decay, which bypasses the gradient.
  float rate = 0;          // With Adam's correction of the first moment's bias.
  float momentum = 0;
  float average_weight = 0;     // 1 - beta1.
  float square_decay = 0;       // beta2, or alpha.
  float square_weight = 0;      // 1 - square_decay, subtracted before it is rounded.
  float square_correction = 1;  // 1 / sqrt(1 - beta2 ^ updates).
  float epsilon = 0;            // Or FTRL's beta.
  float l1 = 0;
  float l2 = 0;
};

}  // namespace oarlock::kernels
