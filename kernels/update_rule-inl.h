// Every optimizer's rule, as PyTorch defines it, over a Highway vector or a CUDA scalar.
//
// A template takes its instruction set from where it is defined, so this file has no guard: include
// it once for each, inside a namespace that has `Number Splat(float)` and `Number Sqrt(Number)`,
// after base/random.h and kernels/update_rule.h. Compile it with no fused multiply-add.

// `state` is the value, then kSlotCount<kRule> slots in the order of SlotsOf.
template <Rule kRule, typename Number>
OARLOCK_HOST_DEVICE inline void ApplyRule(const Update& update, Number gradient, Number* state) {
  Number& value = state[0];
  gradient = gradient * Splat(update.gradient_scale) + value * Splat(update.weight_decay);

  if constexpr (kRule == Rule::kAdam || kRule == Rule::kRmsprop ||
                kRule == Rule::kRmspropMomentum) {
    Number& square = state[kRule == Rule::kAdam ? 2 : 1];
    square =
        square * Splat(update.square_decay) + gradient * Splat(update.square_weight) * gradient;
    if constexpr (kRule == Rule::kAdam) {
      Number& average = state[1];
      average = average + (gradient - average) * Splat(update.average_weight);
      gradient = average;
      value = value * Splat(update.value_scale);
    }
    gradient = gradient / (Sqrt(square) * Splat(update.square_correction) + Splat(update.epsilon));
  }

  if constexpr (kRule == Rule::kAdagrad) {
    Number& sum = state[1];
    sum = sum + gradient * gradient;
    gradient = gradient / (Sqrt(sum) + Splat(update.epsilon));
  }

  if constexpr (kRule == Rule::kMomentum || kRule == Rule::kNesterov ||
                kRule == Rule::kRmspropMomentum) {
    Number& buffer = state[kSlotCount<kRule>];
    buffer = buffer * Splat(update.momentum) + gradient;
    gradient = kRule == Rule::kNesterov ? gradient + buffer * Splat(update.momentum) : buffer;
  }

  value = value - gradient * Splat(update.rate);
}
