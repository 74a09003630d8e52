#include "checkpoint/paddle/optimizer_state.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <vector>

namespace oarlock::checkpoint::paddle {
namespace {

struct Accumulator {
  // In a variable's name, and as an op's input.
  std::string_view name;
  std::string_view role;
  // Oarlock's name, where its optimizer keeps the same quantity. The rest keep Paddle's, so that
  // none is loaded as something that it is not.
  std::string_view slot;
  // One number, which cannot be a slot.
  bool scalar = false;
};

constexpr Accumulator kAccumulators[] = {
    {"velocity", "Velocity", "momentum_buffer"},
    {"moment1", "Moment1", "exp_avg"},
    {"moment2", "Moment2", "exp_avg_sq"},
    {"moment", "Moment", "sum"},
    {"mean_square", "MeanSquare", "square_avg"},
    // RMSProp's, which has the learning rate multiplied in, unlike momentum_buffer.
    {"momentum", "Moment", "momentum"},
    {"mean_grad", "MeanGrad", "mean_grad"},
    {"inf_norm", "InfNorm", "inf_norm"},
    {"_avg_squared_grad", "AvgSquaredGrad", "avg_squared_grad"},
    {"_avg_squared_update", "AvgSquaredUpdate", "avg_squared_update"},
    {"squared", "SquaredAccumulator", "squared"},
    {"linear", "LinearAccumulator", "linear"},
    {"beta1_pow_acc", "Beta1Pow", "beta1_power", true},
    {"beta2_pow_acc", "Beta2Pow", "beta2_power", true},
    {"learning_rate", "LearningRate", "learning_rate", true}};

// That a tensor is this accumulator of this parameter.
struct Claim {
  const Accumulator* accumulator;
  // Empty if nothing says whose.
  std::string parameter;
  // Empty without the optimizer's op.
  std::string op;
};

std::vector<Claim> ClaimsOfOps(const std::set<OptimizerInput>& inputs) {
  std::vector<Claim> claims;
  for (const auto& [parameter, op, role] : inputs) {
    const Accumulator* found =
        op == "rmsprop" && role == "Moment"
            ? std::ranges::find(kAccumulators, "momentum", &Accumulator::name)
            : std::ranges::find(kAccumulators, role, &Accumulator::role);
    if (found != std::end(kAccumulators)) claims.push_back({found, parameter, op});
  }
  return claims;
}

// From "<parameter>_<accumulator>_<k>", or the older "<accumulator>_<k>".
std::vector<Claim> ClaimsOfName(std::string_view name, const Model& model) {
  const size_t last = name.find_last_not_of("0123456789");
  const bool numbered =
      last != std::string_view::npos && last + 1 < name.size() && name[last] == '_';
  const std::string_view stem = numbered ? name.substr(0, last) : name;
  std::vector<Claim> claims;
  for (const Accumulator& accumulator : kAccumulators) {
    if (!stem.ends_with(accumulator.name) || !(numbered || accumulator.scalar)) continue;
    std::string owner(stem.substr(0, stem.size() - accumulator.name.size()));
    if (owner.empty()) return {{&accumulator}};
    if (owner.back() != '_') continue;
    owner.pop_back();
    if (model.tensors.contains(owner)) claims.push_back({&accumulator, std::move(owner)});
  }
  return claims;
}

std::map<std::string, std::vector<Claim>> FindClaims(const Model& model) {
  const Program& program = model.program;
  std::map<std::string, std::vector<Claim>> claims;
  for (const auto& [name, tensor] : model.tensors) {
    std::vector<Claim> found;
    const auto declared = program.tensors.find(name);
    if (const auto inputs = program.optimizer_inputs.find(name);
        inputs != program.optimizer_inputs.end()) {
      found = ClaimsOfOps(inputs->second);
    } else if (declared == program.tensors.end() ||
               !(declared->second.statistic || declared->second.orientation)) {
      found = ClaimsOfName(name, model);
    }
    if (!found.empty()) claims.emplace(name, std::move(found));
  }
  return claims;
}

// Empty if nothing stands against it.
std::string WhyNoSlot(const std::string& name, const Model& model,
                      const std::map<std::string, std::vector<Claim>>& claims) {
  const std::vector<Claim>& own = claims.at(name);
  const std::string& parameter = own[0].parameter;
  if (own[0].accumulator->scalar) return "an optimizer's scalar, which cannot be a slot";
  if (own.size() > 1) return "an accumulator that has more than one use";
  if (!model.tensors.contains(parameter) || claims.contains(parameter)) {
    return "an accumulator, but neither its name nor a program says of which parameter";
  }
  if (model.tensors.at(parameter).record.shape != model.tensors.at(name).record.shape) {
    return fmt::format("not a slot of '{}', whose shape differs", parameter);
  }
  return "";
}

// Three optimizers use another's name for a different quantity.
std::string SlotName(const Claim& claim, const std::set<std::string>& adamax_parameters) {
  const bool differs =
      claim.op == "lars_momentum" || claim.op == "decayed_adagrad" ||
      (claim.accumulator->name == "moment" && adamax_parameters.contains(claim.parameter));
  return std::string(differs ? claim.accumulator->name : claim.accumulator->slot);
}

constexpr float kDefaultBeta2 = 0.999F;
constexpr float kLeastNormal = std::numeric_limits<float>::min();

// Element t is what the accumulator holds after t updates, rounded at each as Paddle rounds it.
std::vector<float> DefaultPowers() {
  std::vector<float> powers = {kDefaultBeta2};
  while (powers.back() >= kLeastNormal) powers.push_back(powers.back() * kDefaultBeta2);
  return powers;
}

}  // namespace

OptimizerState FindOptimizerState(const Model& model) {
  const std::map<std::string, std::vector<Claim>> claims = FindClaims(model);
  std::set<std::string> adamax_parameters;
  std::map<std::string, std::vector<std::string>> powers;
  for (const auto& [name, own] : claims) {
    for (const Claim& claim : own) {
      if (claim.accumulator->name == "inf_norm") adamax_parameters.insert(claim.parameter);
      if (claim.accumulator->name == "beta2_pow_acc") powers[claim.parameter].push_back(name);
    }
  }
  OptimizerState state;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> candidates;
  for (const auto& [name, own] : claims) {
    if (std::string reason = WhyNoSlot(name, model, claims); !reason.empty()) {
      state.loose.emplace(name, std::move(reason));
    } else {
      candidates[{own[0].parameter, SlotName(own[0], adamax_parameters)}].push_back(name);
    }
  }
  for (const auto& [key, names] : candidates) {
    const auto& [parameter, slot] = key;
    if (names.size() == 1) {
      ParameterState& owner = state.parameters[parameter];
      owner.slots[slot] = names[0];
      if (powers[parameter].size() == 1) owner.beta2_power = powers[parameter][0];
      continue;
    }
    for (const std::string& name : names) {
      state.loose[name] = fmt::format("one of several that could be '{}' of '{}'", slot, parameter);
    }
  }
  return state;
}

std::optional<int64_t> AdamUpdates(float power, std::optional<float> beta2) {
  if (std::isnan(power) || power < 0 || power >= 1) return std::nullopt;
  if (beta2) {
    const double exponent =
        std::log(double{std::max(power, kLeastNormal)}) / std::log(double{*beta2});
    return std::max<int64_t>(std::llround(exponent) - 1, 0);
  }
  static const std::vector<float> powers = DefaultPowers();
  if (power < kLeastNormal) return std::ssize(powers) - 1;
  const auto found = std::ranges::lower_bound(powers, power, std::greater());
  return *found == power ? std::optional(found - powers.begin()) : std::nullopt;
}

}  // namespace oarlock::checkpoint::paddle
