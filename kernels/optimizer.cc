#include "kernels/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/random.h"
#include "kernels/denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizer.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::HWY_NAMESPACE {
namespace {

#include "kernels/update_rule-inl.h"

// Takes copies, which no store can change, so that they stay in registers.
template <Rule kRule>
void UpdateWith(const Update update, const float* gradient, const State source, const State target,
                int64_t count) {
  const auto apply = [&](int64_t index, auto lanes) OARLOCK_INLINE {
    Vector state[1 + kMostSlots];
#pragma GCC unroll 4
    for (int i = 0; i <= kSlotCount<kRule>; ++i) state[i] = lanes.Load(source[i] + index);
    ApplyRule<kRule>(update, lanes.Load(gradient + index), state);
#pragma GCC unroll 4
    for (int i = 0; i <= kSlotCount<kRule>; ++i) lanes.Store(state[i], target[i] + index);
  };
  const bool aligned = std::all_of(target.begin(), target.end(), [](const float* tensor) {
    return reinterpret_cast<uintptr_t>(tensor) % sizeof(Vector) == 0;
  });
  if (target == source || !aligned) return ForEachVector(count, apply);
  // A separate target is not in the cache, and fetching it would be half as much traffic again.
  ForEachVector<StreamedLanes>(count, apply);
  hwy::FlushStream();
}

void UpdateRange(const Update& update, const float* gradient, const State& source,
                 const State& target, int64_t count) {
  switch (update.rule) {
    case Rule::kSgd:
      return UpdateWith<Rule::kSgd>(update, gradient, source, target, count);
    case Rule::kMomentum:
      return UpdateWith<Rule::kMomentum>(update, gradient, source, target, count);
    case Rule::kNesterov:
      return UpdateWith<Rule::kNesterov>(update, gradient, source, target, count);
    case Rule::kAdam:
      return UpdateWith<Rule::kAdam>(update, gradient, source, target, count);
    case Rule::kAdagrad:
      return UpdateWith<Rule::kAdagrad>(update, gradient, source, target, count);
    case Rule::kRmsprop:
      return UpdateWith<Rule::kRmsprop>(update, gradient, source, target, count);
    case Rule::kRmspropMomentum:
      return UpdateWith<Rule::kRmspropMomentum>(update, gradient, source, target, count);
  }
}

}  // namespace
}  // namespace oarlock::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::kernels {

HWY_EXPORT(UpdateRange);

std::vector<proto::Slot> SlotsOf(const proto::Optimizer& optimizer) {
  std::vector<proto::Slot> slots;
  const auto add = [&](const char* name, double initial_value = 0) {
    slots.emplace_back().set_name(name);
    slots.back().set_initial_value(initial_value);
  };
  switch (optimizer.type()) {
    case proto::Optimizer::ADAM:
    case proto::Optimizer::ADAMW:
      add("exp_avg");
      add("exp_avg_sq");
      break;
    case proto::Optimizer::ADAGRAD:
      add("sum", optimizer.initial_accumulator_value());
      break;
    case proto::Optimizer::RMSPROP:
      add("square_avg");
      [[fallthrough]];
    default:
      if (optimizer.momentum() != 0) add("momentum_buffer");
  }
  return slots;
}

double LearningRate(const proto::Optimizer& optimizer, int64_t step, int64_t total_steps) {
  const proto::Schedule& schedule = optimizer.schedule();
  const double rate = optimizer.lr();
  const int64_t warmup = schedule.warmup_steps();
  if (step < warmup) return rate * (step + 1) / warmup;

  const double elapsed = step - warmup;
  switch (schedule.type()) {
    case proto::Schedule::STEP:
      return rate * std::pow(schedule.gamma(), std::floor(elapsed / schedule.step_size()));
    case proto::Schedule::EXPONENTIAL:
      return rate * std::pow(schedule.gamma(), elapsed / schedule.step_size());
    case proto::Schedule::COSINE: {
      const int64_t end = schedule.total_steps() != 0 ? schedule.total_steps() : total_steps;
      const double progress = step < end ? elapsed / (end - warmup) : 1;
      return schedule.min_lr() +
             (rate - schedule.min_lr()) * (1 + std::cos(std::numbers::pi * progress)) / 2;
    }
    default:
      return rate;
  }
}

Update MakeUpdate(const proto::Optimizer& optimizer, int64_t step, int64_t total_steps,
                  double gradient_scale, int64_t slot_age) {
  const double rate = LearningRate(optimizer, step, total_steps);
  const bool has_momentum = optimizer.momentum() != 0;
  const int64_t age = slot_age + step + 1;
  Update update;
  update.gradient_scale = gradient_scale;
  update.weight_decay = optimizer.weight_decay();
  update.rate = rate;
  update.momentum = optimizer.momentum();
  update.epsilon = optimizer.eps();
  switch (optimizer.type()) {
    case proto::Optimizer::ADAMW:
      update.weight_decay = 0;
      update.value_scale = 1 - rate * optimizer.weight_decay();
      [[fallthrough]];
    case proto::Optimizer::ADAM:
      update.rule = Rule::kAdam;
      update.rate = rate / (1 - std::pow(optimizer.betas().at(0), age));
      update.average_weight = 1 - optimizer.betas().at(0);
      update.square_decay = optimizer.betas().at(1);
      update.square_weight = 1 - optimizer.betas().at(1);
      update.square_correction = 1 / std::sqrt(1 - std::pow(optimizer.betas().at(1), age));
      break;
    case proto::Optimizer::ADAGRAD:
      update.rule = Rule::kAdagrad;
      break;
    case proto::Optimizer::RMSPROP:
      update.rule = has_momentum ? Rule::kRmspropMomentum : Rule::kRmsprop;
      update.square_decay = optimizer.alpha();
      update.square_weight = 1 - optimizer.alpha();
      break;
    default:
      if (has_momentum) update.rule = optimizer.nesterov() ? Rule::kNesterov : Rule::kMomentum;
  }
  return update;
}

void ApplyUpdate(const Update& update, const float* gradient, const State& source,
                 const State& target, int64_t count) {
  const FlushDenormals flush;
  HWY_DYNAMIC_DISPATCH(UpdateRange)(update, gradient, source, target, count);
}

}  // namespace oarlock::kernels
#endif
