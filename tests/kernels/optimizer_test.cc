#include "kernels/optimizer.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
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
    if (type == proto::Optimizer::FTRL) return Ftrl(optimizer, rate, t, g);
    if (type == proto::Optimizer::ADAM || type == proto::Optimizer::ADAMW) {
      const double beta1 = optimizer.betas(0);
      const double beta2 = optimizer.betas(1);
      const double m = slots["exp_avg"] = beta1 * slots["exp_avg"] + (1 - beta1) * g;
      const double v = slots["exp_avg_sq"] = beta2 * slots["exp_avg_sq"] + (1 - beta2) * g * g;
      g = m / (1 - std::pow(beta1, t)) /
          (std::sqrt(v / (1 - std::pow(beta2, t))) + optimizer.eps());
    } else if (type == proto::Optimizer::ADAGRAD || type == proto::Optimizer::ROWWISE_ADAGRAD) {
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

  // The paper's step, from the z that would have led to this value.
  void Ftrl(const proto::Optimizer& optimizer, double rate, int64_t t, double g) {
    double& z = slots["linear"];
    double& n = slots["sum"];
    if (t == 1) n = optimizer.initial_accumulator_value();
    const auto divisor = [&] { return (optimizer.beta() + std::sqrt(n)) / rate + optimizer.l2(); };
    if (value != 0 && (t == 1 || optimizer.has_schedule()))
      z = -value * divisor() - std::copysign(optimizer.l1(), value);
    z += g - (std::sqrt(n + g * g) - std::sqrt(n)) / rate * value;
    n += g * g;
    value = std::abs(z) <= optimizer.l1() ? 0 : (std::copysign(optimizer.l1(), z) - z) / divisor();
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

// Each run of `dim` values, followed by its slots.
std::vector<Values> AsRows(const std::vector<Values>& state, int64_t dim) {
  std::vector<Values> rows(kCount / dim);
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const Values& tensor : state)
      std::copy_n(&tensor[row * dim], dim, std::back_inserter(rows[row]));
  }
  return rows;
}

std::vector<RowUpdate> UpdatesOf(std::vector<Values>& rows, const Values& gradient, int64_t dim) {
  std::vector<RowUpdate> updates(rows.size());
  for (size_t row = 0; row < rows.size(); ++row)
    updates[row] = {rows[row].data(), &gradient[row * dim]};
  return updates;
}

class Optimizer : public ::testing::TestWithParam<std::pair<const char*, const char*>> {
 protected:
  const proto::Optimizer optimizer_ =
      Parse(std::string(GetParam().second) + " lr: 0.05 schedule { type: COSINE warmup_steps: 2 }");
};

TEST_P(Optimizer, FollowsItsFormulas) {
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

TEST_P(Optimizer, UpdatesRowsToTheBitsOfADenseParameter) {
  const std::vector<Values> before = Train(optimizer_, kCount, true);
  const Update update = MakeUpdate(optimizer_, 3, kSteps, kGradientScale);
  const Values gradient = Normal(1);
  std::vector<Values> after = before;
  ApplyUpdate(update, gradient.data(), From(after, 0), From(after, 0), kCount);
  ForEachInstructionSet([&] {
    for (const int64_t dim : {1, 2, 3, 4, 10, 16, 64, 67}) {
      std::vector<Values> rows = AsRows(before, dim);
      ApplyRowUpdates(update, dim, false, UpdatesOf(rows, gradient, dim));
      EXPECT_TRUE(SameBits(rows, AsRows(after, dim))) << dim;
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
        {"rowwise_adagrad", "type: ROWWISE_ADAGRAD eps: 1e-3 initial_accumulator_value: 0.1"},
        {"ftrl", "type: FTRL beta: 0.1 l1: 0.3 l2: 0.2 initial_accumulator_value: 0.01"},
    }),
    [](const auto& info) { return info.param.first; });

TEST(RowWiseAdagrad, DividesARowByTheRootOfItsSummedMeanSquares) {
  const Update update = MakeUpdate(
      Parse("type: ROWWISE_ADAGRAD lr: 0.5 eps: 0.1 weight_decay: 0.2"), 0, 1, kGradientScale);
  const Values gradient = Normal(1);
  for (const int64_t dim : {1, 2, 10, 16, 67}) {
    std::vector<Values> before = AsRows({Normal(2)}, dim);
    for (Values& row : before) row.push_back(3);
    std::vector<Values> after = before;
    ApplyRowUpdates(update, dim, true, UpdatesOf(after, gradient, dim));
    for (size_t row = 0; row < before.size(); ++row) {
      const auto g = [&](int64_t i) {
        return gradient[row * dim + i] * kGradientScale + 0.2 * before[row][i];
      };
      double sum = 3;
      for (int64_t i = 0; i < dim; ++i) sum += g(i) * g(i) / dim;
      ASSERT_NEAR(after[row][dim], sum, 1e-5);
      for (int64_t i = 0; i < dim; ++i)
        ASSERT_NEAR(after[row][i], before[row][i] - 0.5 * g(i) / (std::sqrt(sum) + 0.1), 1e-5);
    }
    ForEachInstructionSet([&] {
      std::vector<Values> rows = before;
      ApplyRowUpdates(update, dim, true, UpdatesOf(rows, gradient, dim));
      EXPECT_TRUE(SameBits(rows, after)) << dim;
    });
  }
}

TEST(Ftrl, FollowsThePaperAtAConstantRateAndMakesZeros) {
  const proto::Optimizer optimizer = Parse("type: FTRL lr: 2 beta: 1 l1: 0.5 l2: 0.1");
  const Values values = Train(optimizer, kCount, true)[0];
  const Values first = Normal(kSteps);
  for (int64_t i = 0; i < kCount; ++i) {
    Formula expected = {first[i]};
    for (int64_t step = 0; step < kSteps; ++step)
      expected.Step(optimizer, 2, step + 1, Normal(step)[i] * kGradientScale);
    ASSERT_NEAR(values[i], expected.value, 1e-5) << i;
  }
  EXPECT_GT(std::ranges::count(values, 0), kCount / 10);
}

TEST(Ftrl, LeavesAValueAloneThatHasNoGradient) {
  for (const char* settings : {"lr: 0.1", "lr: 0.1 beta: 1 l1: 0.5 l2: 2", "lr: 0 beta: 1"}) {
    std::vector<Values> state = {{0.3F, -2, 0}, Values(3), Values(3)};
    ApplyUpdate(MakeUpdate(Parse(std::string("type: FTRL ") + settings), 0, 1, 1), Values(3).data(),
                From(state, 0), From(state, 0), 3);
    EXPECT_THAT(state[0], ::testing::ElementsAre(0.3F, -2, 0)) << settings;
  }
}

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
