#include "checkpoint/paddle/import.h"

#include <algorithm>
#include <set>

#include "checkpoint/manifest.h"
#include "checkpoint/paddle/model.h"
#include "checkpoint/paddle/optimizer_state.h"
#include "checkpoint/safetensors.h"

namespace oarlock::checkpoint::paddle {
namespace {

constexpr char kCounterName[] = "@LR_DECAY_COUNTER@";
constexpr int64_t kMostSteps = int64_t{1} << 48;

class ModelReader final : public Reader {
 public:
  ModelReader(Storage& storage, std::string path, proto::Manifest manifest, const Model& model,
              const std::map<std::string, std::string>& origins)
      : storage_(storage), path_(std::move(path)), manifest_(std::move(manifest)) {
    for (const auto& [name, origin] : origins) {
      const StoredTensor& stored = model.tensors.at(origin);
      const Record& record = stored.record;
      shapes_[name] = record.shape;
      places_[name] = {{std::string(record.type.name), record.end - record.begin}, stored};
    }
  }

  const std::string& path() const override { return path_; }
  const proto::Manifest* manifest() const override { return &manifest_; }
  const std::map<std::string, Shape>& tensors() const override { return shapes_; }
  const Encoding& encoding(const std::string& name) const override {
    return places_.at(name).first;
  }

  Status ReadStored(const std::string& name, int64_t offset,
                    std::span<std::byte> bytes) const override {
    return ReadElements(storage_, places_.at(name).second, offset, bytes);
  }

 private:
  Storage& storage_;
  const std::string path_;
  const proto::Manifest manifest_;
  std::map<std::string, Shape> shapes_;
  std::map<std::string, std::pair<Encoding, StoredTensor>> places_;
};

// None unless the tensor is one element of this type.
template <typename Number>
StatusOr<std::optional<Number>> ReadScalar(Storage& storage, const Model& model,
                                           const std::string& name, std::string_view type) {
  const auto found = model.tensors.find(name);
  if (found == model.tensors.end() || found->second.record.type.name != type ||
      ElementCount(found->second.record.shape) != 1) {
    return std::optional<Number>();
  }
  Number number{};
  RETURN_IF_ERROR(
      ReadElements(storage, found->second, 0, std::as_writable_bytes(std::span(&number, 1))));
  return std::optional(number);
}

// Takes the decay counter out of the model.
StatusOr<std::optional<int64_t>> TakeCounter(Storage& storage, Model& model) {
  ASSIGN_OR_RETURN(const auto counter, ReadScalar<int64_t>(storage, model, kCounterName, "I64"));
  const auto taken = model.tensors.extract(kCounterName);
  if (taken && (!counter || *counter < -1 || *counter >= kMostSteps)) {
    return BadInput("{}: '{}' is not one int64 from -1 to {}, so it cannot give the step",
                    taken.mapped().path, kCounterName, kMostSteps - 1);
  }
  return counter;
}

void LeaveOutOtherTypes(Model& model) {
  std::erase_if(model.tensors, [&](const auto& entry) {
    const std::string_view type = entry.second.record.type.name;
    if (FloatingType(type)) return false;
    model.left_out[entry.first] =
        fmt::format("of the type {}; only F32, F16, BF16 and F64 can be imported", type);
    return true;
  });
}

// The updates that each parameter's Adam slots have seen, where that can be told.
StatusOr<std::map<std::string, int64_t>> ReadAdamUpdates(Storage& storage, const Model& model,
                                                         const OptimizerState& state) {
  std::map<std::string, int64_t> counts;
  for (const auto& [name, parameter] : state.parameters) {
    ASSIGN_OR_RETURN(const auto power,
                     ReadScalar<float>(storage, model, parameter.beta2_power, "F32"));
    if (!power) continue;
    std::optional<float> beta2;
    if (model.program.beta2.contains(name)) beta2 = model.program.beta2.at(name);
    if (const auto count = AdamUpdates(*power, beta2)) counts[name] = *count;
  }
  return counts;
}

// The counter holds the number of the last step. Most schedules number steps from 0, but Noam's
// does from 1, and only Adam's own count can show that.
int64_t StepOf(int64_t counter, const std::map<std::string, int64_t>& adam_updates) {
  const bool from_one =
      !adam_updates.empty() &&
      std::ranges::all_of(adam_updates, [&](const auto& entry) { return entry.second == counter; });
  return from_one ? counter : counter + 1;
}

// Whether Paddle gave this name to a weight of such a layer: "<layer>_<n>.w_<k>".
bool IsWeightOf(std::string_view name, std::string_view layer) {
  const auto take_numbered = [&](std::string_view prefix) {
    if (!name.starts_with(prefix)) return false;
    const size_t end = std::min(name.find_first_not_of("0123456789", prefix.size()), name.size());
    name.remove_prefix(end);
    return end > prefix.size();
  };
  return take_numbered(fmt::format("{}_", layer)) && take_numbered(".w_") && name.empty();
}

Orientation OrientationOf(const std::string& name, const Program& program) {
  if (const auto declared = program.tensors.find(name); declared != program.tensors.end()) {
    return declared->second.orientation.value_or(Orientation::kUnknown);
  }
  if (IsWeightOf(name, "fc") || IsWeightOf(name, "linear")) return Orientation::kInputsFirst;
  return IsWeightOf(name, "embedding") ? Orientation::kAsInPyTorch : Orientation::kUnknown;
}

proto::Variable VariableOf(const std::string& name, const Model& model,
                           const OptimizerState& state) {
  const Program& program = model.program;
  const Shape& shape = model.tensors.at(name).record.shape;
  const bool statistic = state.loose.contains(name) ||
                         (program.tensors.contains(name) && program.tensors.at(name).statistic);
  proto::Variable variable;
  variable.set_name(name);
  variable.set_kind(statistic ? proto::Variable::STATISTIC : proto::Variable::PARAMETER);
  variable.mutable_shape()->Add(shape.begin(), shape.end());
  if (shape.size() == 2) {
    const Orientation orientation = OrientationOf(name, program);
    variable.set_inputs_first(orientation == Orientation::kInputsFirst);
    variable.set_orientation_unknown(orientation == Orientation::kUnknown);
  }
  return variable;
}

// Adds a variable for each tensor that is no slot, and the origin of every tensor.
void AddVariables(const Model& model, const OptimizerState& state, proto::Manifest& manifest,
                  Import& import) {
  std::set<std::string_view> slots;
  for (const auto& [name, parameter] : state.parameters) {
    for (const auto& [slot, origin] : parameter.slots) slots.insert(origin);
  }
  for (const auto& [name, tensor] : model.tensors) {
    if (slots.contains(name)) continue;
    proto::Variable& variable = *manifest.add_variables() = VariableOf(name, model, state);
    import.origins[name] = name;
    if (!state.parameters.contains(name)) continue;
    for (const auto& [slot, origin] : state.parameters.at(name).slots) {
      variable.add_slots()->set_name(slot);
      import.origins[SlotTensorName(name, slot)] = origin;
    }
  }
}

void SetSlotAges(const OptimizerState& state, const std::map<std::string, int64_t>& adam_updates,
                 bool has_counter, proto::Manifest& manifest, Import& import) {
  for (proto::Variable& variable : *manifest.mutable_variables()) {
    const std::string& name = variable.name();
    if (const auto updates = adam_updates.find(name); updates != adam_updates.end()) {
      variable.set_slot_age(std::max<int64_t>(updates->second - manifest.step(), 0));
    } else if (!has_counter && state.parameters.contains(name) &&
               state.parameters.at(name).slots.contains("exp_avg_sq")) {
      import.notes[name] = "the age of its slots cannot be told, so bias correction starts again";
    }
  }
}

}  // namespace

StatusOr<Import> OpenModel(Storage& storage, const Source& source) {
  ASSIGN_OR_RETURN(const ModelFiles files, FindFiles(storage, source));
  ASSIGN_OR_RETURN(Model model, ReadModel(storage, files));
  ASSIGN_OR_RETURN(const std::optional<int64_t> counter, TakeCounter(storage, model));
  LeaveOutOtherTypes(model);
  if (model.tensors.empty()) {
    return BadInput("{}: holds no Paddle weights; give a model's folder or its .pdmodel file",
                    source.path);
  }
  const OptimizerState state = FindOptimizerState(model);
  ASSIGN_OR_RETURN(const auto adam_updates, ReadAdamUpdates(storage, model, state));

  Import import{.notes = state.loose, .left_out = model.left_out};
  proto::Manifest manifest;
  manifest.set_format_version(kFormatVersion);
  if (counter) {
    manifest.set_step(StepOf(*counter, adam_updates));
    import.left_out[kCounterName] =
        fmt::format("the decay counter: its {} became the step {}", *counter, manifest.step());
  }
  AddVariables(model, state, manifest, import);
  SetSlotAges(state, adam_updates, counter.has_value(), manifest, import);
  RETURN_IF_ERROR(WithContext(SavedTensors(manifest.variables()).status(), source.path));
  import.reader = std::make_unique<ModelReader>(storage, source.path, std::move(manifest), model,
                                                import.origins);
  return import;
}

}  // namespace oarlock::checkpoint::paddle
