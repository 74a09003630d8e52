#include "graph/network.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/suggest.h"
#include "data/dataset.h"

namespace oarlock::graph {
namespace {

constexpr size_t kLongestName = 200;
constexpr size_t kMostLayers = 20'000;

const std::vector<LayerDefinition>& AllLayers() {
  static const auto* const all = [] {
    // Network builds these two itself, since they hold other layers.
    auto* layers =
        new std::vector<LayerDefinition>{{"block", {}, nullptr}, {"residual", {}, nullptr}};
    for (const auto family : {WeightedLayers, EmbeddingLayers, InteractionLayers, PoolingLayers,
                              ArithmeticLayers, ShapeLayers}) {
      std::ranges::move(family(), std::back_inserter(*layers));
    }
    return layers;
  }();
  return *all;
}

// The layer's definition, once its keys are known to fit it.
StatusOr<const LayerDefinition*> Define(const proto::Layer& layer, Options& options) {
  const auto definition = std::ranges::find(AllLayers(), layer.op(), &LayerDefinition::op);
  if (definition == AllLayers().end()) {
    Names ops;
    for (const LayerDefinition& known : AllLayers()) ops.push_back(known.op);
    return BadInput("unknown op '{}'{}", layer.op(), Suggestion(layer.op(), ops));
  }
  Names keys = definition->keys;
  keys.insert(keys.end(),
              {"name", "op", "in", "activation", "repeat", "tied", "share", "frozen", "optimizer"});
  const bool nests = definition->build == nullptr;
  if (nests) keys.insert(keys.end(), {"layers", "shortcut"});
  RETURN_IF_ERROR(options.AllowOnly(keys));
  if (nests && layer.layers().empty()) return BadInput("needs 'layers'");
  if (!nests && !layer.layers().empty()) return BadInput("only a block or a residual has 'layers'");
  if (layer.op() != "residual" && !layer.shortcut().empty()) {
    return BadInput("only a residual has a 'shortcut'");
  }
  return &*definition;
}

Status CheckName(const std::string& name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (name.size() <= kLongestName && std::ranges::all_of(name, allowed)) return OkStatus();
  return BadInput("a name has at most {} letters, digits, '_', '-' and '.'", kLongestName);
}

std::string Within(const std::string& scope, const std::string& name) {
  return scope.empty() ? name : scope + "." + name;
}

// A sequence's mask passes through the layers that leave its positions where they were.
void InheritMask(const LayerContext& layer, Value& output) {
  const Shape shape = UserShape(layer.builder, output);
  const Names rearranging = {"attention", "block", "matmul", "reshape", "transpose"};
  if (shape.size() != 3 || std::ranges::count(rearranging, layer.op) > 0) return;
  for (size_t i = 0; i < layer.inputs.size() && output.mask.empty(); ++i) {
    if (layer.shape(i)[1] == shape[1]) output.mask = layer.inputs[i].mask;
  }
}

}  // namespace

bool IsExampleWeight(const proto::Job& job, const std::string& input) {
  return std::ranges::count(job.loss(), input, &proto::Loss::example_weight) > 0;
}

Status Network::AddInput(const data::Field& field) {
  Value value;
  if (field.is_ids) {
    value.ids = &field;
  } else {
    Shape shape = field.shape;
    shape.insert(shape.begin(), -1);
    RETURN_IF_ERROR(builder_.Declare(field.name, proto::Variable::INPUT, shape).status());
    ASSIGN_OR_RETURN(value.variable, field.standardize ? Standardize(field) : field.name);
  }
  if (!field.is_label && !IsExampleWeight(job_, field.name)) features_.push_back(value);
  return Name(field.name, field.is_label ? "label" : "input", value, field.name);
}

StatusOr<std::string> Network::Standardize(const data::Field& field) {
  if (field.is_label) {
    return BadInput("a label cannot be standardized, as predictions would not be in its units");
  }
  Names operands = {field.name};
  for (const auto& [role, fitted] :
       {std::pair("mean", &field.mean), {"variance", &field.variance}}) {
    ASSIGN_OR_RETURN(proto::Variable * statistic,
                     builder_.Declare(operands.emplace_back(Within(field.name, role)),
                                      proto::Variable::STATISTIC, field.shape));
    if (fitted->empty()) continue;  // A checkpoint has them.
    OARLOCK_CHECK(std::ssize(*fitted) == ElementCount(field.shape));
    statistic->mutable_initializer()->set_type(proto::Initializer::LISTED);
    statistic->mutable_initializer()->mutable_values()->Assign(fitted->begin(), fitted->end());
  }
  builder_.SetScope(field.name);
  return builder_.Apply("standardize", operands);
}

StatusOr<Value> Network::DefaultInput(const std::string& op, std::vector<Value> above) const {
  const bool embeds = op == "embedding";
  if (above.size() == 1 && (!embeds || above[0].ids != nullptr)) return above[0];
  if (embeds) above = features_;
  if (op != "block") {
    std::erase_if(above, [&](const Value& value) { return (value.ids != nullptr) != embeds; });
  }
  if (above.size() == 1) return above[0];
  return BadInput("needs 'in', since the data has {} inputs{}", above.size(),
                  embeds          ? " of ids"
                  : op == "block" ? ""
                                  : " of numbers");
}

StatusOr<Value> Network::AddLayers() {
  return AddList(job_.model(), "", {.optimizer = &job_.optimizer()}, features_);
}

StatusOr<Value> Network::Find(const std::string& name, const std::string& scope) const {
  ASSIGN_OR_RETURN(const Entry* entry, FindEntry(name, scope));
  return entry->value;
}

StatusOr<const Network::Entry*> Network::FindEntry(const std::string& name,
                                                   std::string scope) const {
  const std::string innermost = Within(scope, "");
  while (true) {
    if (const auto found = entries_.find(Within(scope, name)); found != entries_.end()) {
      return &found->second;
    }
    if (scope.empty()) break;
    const size_t dot = scope.rfind('.');
    scope.resize(dot == std::string::npos ? 0 : dot);
  }
  Names known;
  for (const auto& [path, entry] : entries_) {
    known.push_back(path.starts_with(innermost) ? path.substr(innermost.size()) : path);
  }
  return BadInput("'{}', which does not exist above it{}", name, Suggestion(name, known));
}

Status Network::Name(const std::string& path, const std::string& op, const Value& value,
                     const std::string& owner) {
  if (values_.size() >= kMostLayers) return BadInput("the model is past {} layers", kMostLayers);
  if (!entries_.emplace(path, Entry{value, owner}).second) {
    return BadInput("there is already an input or a layer named '{}'", path);
  }
  values_.push_back({path, op, value});
  return OkStatus();
}

StatusOr<Value> Network::AddList(const Layers& layers, const std::string& scope,
                                 const Ownership& ownership, std::vector<Value> above) {
  for (int index = 0; index < layers.size(); ++index) {
    const proto::Layer& layer = layers[index];
    // Unnamed layers are numbered, as in PyTorch's Sequential.
    const std::string name = layer.name().empty() ? std::to_string(index) : layer.name();
    Options options(layer);
    LayerContext context = {
        .builder = builder_,
        .options = options,
        .moments = moments_,
        .lookups = lookups_,
        .mode = mode_,
        .seed = job_.seed(),
        .op = layer.op(),
        .path = Within(scope, name),
        .ownership = {Within(ownership.owner, name), ownership.shared, ownership.optimizer},
        .inputs = above};
    StatusOr<Value> output = AddLayer(layer, context, scope);
    if (!output.ok()) {
      if (std::exchange(located_, true)) return output;
      return BadInput("{}: layer '{:.{}}' ({}): {}", options.fault_location(), context.path,
                      kLongestName, layer.op(), MessageOf(output.status()));
    }
    above = {*output};
  }
  if (above.size() != 1 || above[0].ids != nullptr) {
    return BadInput("{}: the model has no layers", job_.location());
  }
  return above[0];
}

StatusOr<Value> Network::AddLayer(const proto::Layer& layer, LayerContext& context,
                                  const std::string& scope) {
  Options& options = context.options;
  RETURN_IF_ERROR(CheckName(layer.name()));
  if (entries_.contains(context.path)) return BadInput("an input or a layer above has this name");
  ASSIGN_OR_RETURN(const LayerDefinition* definition, Define(layer, options));

  std::vector<Value> above = std::exchange(context.inputs, {});
  if (layer.in().empty()) {
    ASSIGN_OR_RETURN(context.inputs.emplace_back(), DefaultInput(layer.op(), std::move(above)));
  }
  for (const std::string& name : layer.in()) {
    const StatusOr<Value> input = Find(name, scope);
    if (!input.ok()) return BadInput("takes {}", MessageOf(input.status()));
    context.inputs.push_back(*input);
  }

  Ownership& ownership = context.ownership;
  ASSIGN_OR_RETURN(const std::string share, options.Text("share", ""));
  ASSIGN_OR_RETURN(const bool frozen, options.Flag("frozen", ownership.optimizer == nullptr));
  if (!share.empty()) {
    const StatusOr<const Entry*> other = FindEntry(share, scope);
    if (!other.ok()) return BadInput("shares {}", MessageOf(other.status()));
    if (options.Has("frozen") || options.Has("init") || layer.has_optimizer()) {
      return BadInput("'frozen', 'init' and 'optimizer' belong on '{}', which it shares", share);
    }
    ownership.owner = (*other)->owner;
    ownership.shared = true;
  }
  if (ownership.optimizer == nullptr) ownership.optimizer = &job_.optimizer();
  if (layer.has_optimizer()) ownership.optimizer = &layer.optimizer();
  if (frozen) ownership.optimizer = nullptr;

  if (!options.Has("repeat")) {
    if (options.Has("tied")) return BadInput("'tied' needs 'repeat'");
    return AddOnce(layer, *definition, context);
  }
  ASSIGN_OR_RETURN(const int64_t repeats, options.Integer("repeat", std::nullopt, 1));
  ASSIGN_OR_RETURN(const bool tied, options.Flag("tied", false));
  for (int64_t index = 0; index < repeats; ++index) {
    LayerContext copy = context;
    copy.path = Within(context.path, std::to_string(index));
    if (!tied) copy.ownership.owner = Within(ownership.owner, std::to_string(index));
    copy.ownership.shared |= tied && index > 0;
    ASSIGN_OR_RETURN(context.inputs[0], AddOnce(layer, *definition, copy));
  }
  RETURN_IF_ERROR(Name(context.path, "repeat", context.inputs[0], ownership.owner));
  return context.inputs[0];
}

StatusOr<Value> Network::AddOnce(const proto::Layer& layer, const LayerDefinition& definition,
                                 LayerContext& context) {
  const size_t given = context.inputs.size();
  if (given < definition.least_inputs || given > definition.most_inputs) {
    return BadInput("takes {}{} in 'in', but has {}", definition.least_inputs,
                    definition.most_inputs == kAnyNumber ? " or more" : "", given);
  }
  for (const Value& input : context.inputs) {
    // A block only hands its input to its layers.
    if (layer.op() == "embedding" || layer.op() == "block") break;
    if (const Status numbers = RequireNumbers(input); !numbers.ok()) {
      return BadInput("takes {}", MessageOf(numbers));
    }
  }
  builder_.SetScope(context.path);
  ASSIGN_OR_RETURN(Value output, definition.build != nullptr ? definition.build(context)
                                                             : AddBlock(layer, context));
  ASSIGN_OR_RETURN(const std::string activation,
                   context.options.Text("activation", "", ActivationNames()));
  if (!activation.empty()) {
    const std::string mask = output.mask;
    ASSIGN_OR_RETURN(output, Activate(context, output, activation));
    output.mask = mask;
  }
  InheritMask(context, output);
  RETURN_IF_ERROR(Name(context.path, layer.op(), output, context.ownership.owner));
  return output;
}

StatusOr<Value> Network::AddBlock(const proto::Layer& layer, LayerContext& context) {
  Value skip = context.inputs[0];
  entries_.emplace(Within(context.path, "input"), Entry{skip});
  ASSIGN_OR_RETURN(Value body, AddList(layer.layers(), context.path, context.ownership, {skip}));
  if (!layer.shortcut().empty()) {
    Ownership ownership = context.ownership;
    ownership.owner = Within(ownership.owner, "shortcut");
    ASSIGN_OR_RETURN(
        skip, AddList(layer.shortcut(), Within(context.path, "shortcut"), ownership, {skip}));
  }
  builder_.SetScope(context.path);
  if (layer.op() == "block") return body;
  const Shape body_shape = UserShape(builder_, body);
  if (const Shape skip_shape = UserShape(builder_, skip); body_shape != skip_shape) {
    return BadInput("its layers give {} but the other path gives {}; a 'shortcut' can match them",
                    ShapeText(body_shape), ShapeText(skip_shape));
  }
  return Combine(context, "add", {body, skip});
}

}  // namespace oarlock::graph
