#include "kernels/optimizer.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <cmath>
#include <map>

#include "base/random.h"
#include "tests/kernels/devices.h"
#include "tests/kernels/op_program.h"

namespace oarlock::kernels {
namespace {

constexpr int64_t kCount = 203;
constexpr int64_t kSteps = 12;
constexpr double kGradientScale = 0.25;

proto::Optimizer Parse(const std::string& text) {
  proto::Optimizer optimizer;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &optimizer)) << text;
  return optimizer;
}

// One element's value and slots, updated as PyTorch's documentation says.
struct Formula {
  void Step(const proto::Optimizer& optimizer, double rate, int64_t t, double g) {
    const auto type = optimizer.type();
    if (type == proto::Optimizer::ADAMW) {
      value -= rate * optimizer.weight_decay() * value;
    } else {
      g += optimizer.weight_decay() * value;
    }
    if (type == proto::Optimizer::ADAM || type == proto::Optimizer::ADAMW) {
      const double beta1 = optimizer.betas(0);
      const double beta2 = optimizer.betas(1);
      const double m = slots["exp_avg"] = beta1 * slots["exp_avg"] + (1 - beta1) * g;
      const double v = slots["exp_avg_sq"] = beta2 * slots["exp_avg_sq"] + (1 - beta2) * g * g;
      g = m / (1 - std::pow(beta1, t)) /
          (std::sqrt(v / (1 - std::pow(beta2, t))) + optimizer.eps());
    } else if (type == proto::Optimizer::ADAGRAD) {
      if (t == 1) slots["sum"] = optimizer.initial_accumulator_value();
      slots["sum"] += g * g;
      g /= std::sqrt(slots["sum"]) + optimizer.eps();
    } else if (type == proto::Optimizer::RMSPROP) {
      const double alpha = optimizer.alpha();
      slots["square_avg"] = alpha * slots["square_avg"] + (1 - alpha) * g * g;
      g /= std::sqrt(slots["square_avg"]) + optimizer.eps();
    }
    if (const double momentum = optimizer.momentum(); momentum != 0) {
      const double buffer = slots["momentum_buffer"] = momentum * slots["momentum_buffer"] + g;
      g = optimizer.nesterov() ? g + momentum * buffer : buffer;
    }
    value -= rate * g;
  }

  double value;
  std::map<std::string, double> slots;
};

Values Normal(uint64_t key) {
  Values values(kCount);
  FillNormal(key, 0, kCount, 1, values.data());
  return values;
}

State From(std::vector<Values>& state, int64_t first) {
  State pointers = {};
  for (size_t i = 0; i < state.size(); ++i) pointers[i] = state[i].data() + first;
  return pointers;
}

// The values and the slots after kSteps, each applied in pieces.
std::vector<Values> Train(const proto::Optimizer& optimizer, int64_t piece, bool in_place) {
  std::vector<Values> state = {Normal(kSteps)};
  for (const proto::Slot& slot : SlotsOf(optimizer))
    state.emplace_back(kCount, slot.initial_value());
  for (int64_t step = 0; step < kSteps; ++step) {
    const Update update = MakeUpdate(optimizer, step, kSteps, kGradientScale);
    const Values gradient = Normal(step);
    const std::vector<Values> before = state;
    std::vector<Values> spare(state.size(), Values(kCount, std::nanf("")));
    for (int64_t first = 0; first < kCount; first += piece) {
      ApplyUpdate(update, &gradient[first], From(state, first),
                  From(in_place ? state : spare, first), std::min(piece, kCount - first));
    }
    if (!in_place) {
      EXPECT_TRUE(SameBits(state, before)) << "the source changed";
      state = spare;
    }
  }
  return state;
}

class Optimizer : public ::testing::TestWithParam<std::pair<const char*, const char*>> {
 protected:
  const proto::Optimizer optimizer_ =
      Parse(std::string(GetParam().second) + " lr: 0.05 schedule { type: COSINE warmup_steps: 2 }");
};

TEST_P(Optimizer, FollowsPyTorchsFormulas) {
  const std::vector<Values> state = Train(optimizer_, kCount, true);
  const std::vector<proto::Slot> slots = SlotsOf(optimizer_);
  std::vector<Formula> expected;
  for (const float value : Normal(kSteps)) expected.push_back({value});
  for (int64_t step = 0; step < kSteps; ++step) {
    const Values gradient = Normal(step);
    for (int64_t i = 0; i < kCount; ++i) {
      expected[i].Step(optimizer_, LearningRate(optimizer_, step, kSteps), step + 1,
                       gradient[i] * kGradientScale);
    }
  }
  ASSERT_EQ(slots.size(), expected[0].slots.size());
  for (int64_t i = 0; i < kCount; ++i) {
    ASSERT_NEAR(state[0][i], expected[i].value, 1e-5) << i;
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      const double value = expected[i].slots.at(slots[slot].name());
      ASSERT_NEAR(state[1 + slot][i], value, 1e-5 * (1 + std::abs(value))) << slots[slot].name();
    }
  }
}

TEST_P(Optimizer, GivesTheSameBitsForAnySplitTargetAndInstructionSet) {
  const std::vector<Values> whole = Train(optimizer_, kCount, true);
  ForEachInstructionSet([&] {
    for (const int64_t piece : {1, 7, 16, 45, 1000}) {
      EXPECT_TRUE(SameBits(Train(optimizer_, piece, true), whole)) << piece;
      EXPECT_TRUE(SameBits(Train(optimizer_, piece, false), whole)) << piece;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(
    , Optimizer,
    ::testing::ValuesIn(std::vector<Optimizer::ParamType>{
        {"sgd", "type: SGD"},
        {"momentum", "type: SGD momentum: 0.9 weight_decay: 0.1"},
        {"nesterov", "type: SGD momentum: 0.8 nesterov: true weight_decay: 0.1"},
        {"adam", "type: ADAM betas: [0.9, 0.999] eps: 1e-3 weight_decay: 0.1"},
        {"adamw", "type: ADAMW betas: [0.8, 0.9] eps: 1e-8 weight_decay: 0.1"},
        {"adagrad", "type: ADAGRAD eps: 1e-3 initial_accumulator_value: 0.1 weight_decay: 0.1"},
        {"rmsprop", "type: RMSPROP alpha: 0.99 eps: 1e-3"},
        {"rmsprop_momentum", "type: RMSPROP alpha: 0.9 eps: 1e-2 momentum: 0.5 weight_decay: 0.1"},
    }),
    [](const auto& info) { return info.param.first; });

TEST(Momentum, DecaysToZeroAndNotIntoDenormals) {
  const Update update = MakeUpdate(Parse("lr: 0.1 momentum: 0.9"), 0, 1, 1);
  ForEachInstructionSet([&] {
    std::vector<Values> state = {{1}, {1e-30F}};
    const float gradient = 0;
    for (int step = 0; step < 1000; ++step) {
      ApplyUpdate(update, &gradient, From(state, 0), From(state, 0), 1);
    }
    EXPECT_EQ(std::fpclassify(state[1][0]), FP_ZERO);
  });
}

// The rates of steps 0, 1, ... from a base rate of 8, in a job of 6 steps.
void ExpectRates(const std::string& schedule, const std::vector<double>& rates) {
  const proto::Optimizer optimizer = Parse("lr: 8 schedule {" + schedule + "}");
  for (size_t step = 0; step < rates.size(); ++step) {
    EXPECT_NEAR(LearningRate(optimizer, step, 6), rates[step], 1e-12) << schedule << ", " << step;
  }
}

TEST(Schedule, WarmsUpLinearly) { ExpectRates("warmup_steps: 4", {2, 4, 6, 8, 8, 8}); }

TEST(Schedule, StepsDownAfterTheWarmUp) {
  ExpectRates("type: STEP step_size: 2 gamma: 0.5 warmup_steps: 2", {4, 8, 8, 8, 4, 4, 2});
}

TEST(Schedule, DecaysBetweenStepsIfExponential) {
  ExpectRates("type: EXPONENTIAL step_size: 2 gamma: 0.25", {8, 4, 2, 1});
}

TEST(Schedule, FollowsACosineToItsEndAndStaysThere) {
  ExpectRates("type: COSINE min_lr: 4 total_steps: 3", {8, 7, 5, 4, 4, 4, 4});
  ExpectRates("type: COSINE warmup_steps: 4", {2, 4, 6, 8, 8, 4, 0, 0});
}

TEST(Schedule, SurvivesAWarmUpAsLongAsTheJob) {
  ExpectRates("type: COSINE min_lr: 1 warmup_steps: 2 total_steps: 2", {4, 8, 1, 1});
}

}  // namespace
}  // namespace oarlock::kernels
