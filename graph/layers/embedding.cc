// Rows of a table, by id. The ids stay outside the program, which sees only a Lookup's variables.
#include <cmath>
#include <numbers>

#include "base/ids.h"
#include "data/dataset.h"
#include "graph/layer.h"

namespace oarlock::graph {
namespace {

constexpr int64_t kLongestSequence = 1 << 16;
constexpr int64_t kWidestRow = 1 << 16;

StatusOr<proto::TablePolicy> PolicyOf(Options& options) {
  ASSIGN_OR_RETURN(const int64_t admit_after, options.Integer("admit_after", 0, 1));
  ASSIGN_OR_RETURN(const int64_t max_age, options.Integer("max_age", 0, 1));
  // Each bucket has a share of the cap. As a number it may be 1e10.
  ASSIGN_OR_RETURN(const double max_rows, options.Number("max_rows", 0, kBuckets, 1e15));
  if (max_rows != std::floor(max_rows)) return BadInput("'max_rows' must be a whole number");
  proto::TablePolicy policy;
  policy.set_admit_after(admit_after);
  policy.set_max_age(max_age);
  policy.set_max_rows(static_cast<int64_t>(max_rows));
  return policy;
}

StatusOr<const proto::Variable*> NewTable(LayerContext& layer) {
  Options& options = layer.options;
  ASSIGN_OR_RETURN(const int64_t dim, options.Integer("dim", std::nullopt, 1));
  if (dim > kWidestRow) return BadInput("'dim' is past the limit of {}", kWidestRow);
  ASSIGN_OR_RETURN(const std::string init,
                   options.Text("init", "normal", {"normal", "zeros", "uniform"}));
  if (init == "zeros" && options.Has("std")) return BadInput("'init: zeros' has no 'std'");
  ASSIGN_OR_RETURN(const double deviation, options.Number("std", 0.01, 0, 1e6));
  using Initializer = proto::Initializer;
  const auto [type, value] = [&]() -> std::pair<Initializer::Type, double> {
    if (init == "normal") return {Initializer::NORMAL, deviation};
    if (init == "uniform") return {Initializer::UNIFORM, deviation * std::numbers::sqrt3};
    return {Initializer::CONSTANT, 0};
  }();
  ASSIGN_OR_RETURN(
      proto::Variable * table,
      layer.Declare(layer.ownership.owner, proto::Variable::TABLE, {dim}, type, value));
  ASSIGN_OR_RETURN(*table->mutable_table(), PolicyOf(options));
  return table;
}

StatusOr<const proto::Variable*> SharedTable(LayerContext& layer) {
  const std::string& name = layer.ownership.owner;
  const proto::Variable* table = layer.builder.Find(name);
  if (table == nullptr || table->kind() != proto::Variable::TABLE) {
    return BadInput("shares '{}', which is not an embedding", name);
  }
  for (const char* key : {"std", "admit_after", "max_age", "max_rows"}) {
    if (layer.options.Has("share") && layer.options.Has(key)) {
      return BadInput("'{}' belongs on '{}', which it shares", key, name);
    }
  }
  ASSIGN_OR_RETURN(const int64_t dim, layer.options.Integer("dim", table->shape(0), 1));
  if (dim == table->shape(0)) return table;
  return BadInput("shares '{}', whose 'dim' is {}, not {}", name, table->shape(0), dim);
}

// All of a lookup but its table and variables.
StatusOr<Lookup> LookupOf(Options& options, const data::Field& field) {
  Lookup lookup = {.field = field.name};
  ASSIGN_OR_RETURN(const std::string pool, options.Text("pool", "sum", {"sum", "mean"}));
  ASSIGN_OR_RETURN(lookup.length, options.Integer("length", 0, 1));
  ASSIGN_OR_RETURN(lookup.weighted, options.Flag("weighted", field.has_values));
  if (lookup.weighted && !field.has_values) {
    return BadInput("is 'weighted', but the ids of '{}' come with no values", field.name);
  }
  if (lookup.length == 0) {
    lookup.pooling = pool == "sum" ? Lookup::Pooling::kSum : Lookup::Pooling::kMean;
    return lookup;
  }
  if (options.Has("pool")) return BadInput("takes 'pool' or 'length', not both");
  if (!field.is_list) return BadInput("has a 'length', but '{}' is not a list", field.name);
  if (lookup.length > kLongestSequence) {
    return BadInput("'length' is past the limit of {}", kLongestSequence);
  }
  lookup.pooling = Lookup::Pooling::kSequence;
  return lookup;
}

StatusOr<Value> Embedding(LayerContext& layer) {
  const data::Field* field = layer.inputs[0].ids;
  if (field == nullptr) {
    return BadInput("takes an input with 'type: id' or 'type: raw_id', not the numbers {}",
                    ShapeText(layer.shape()));
  }
  ASSIGN_OR_RETURN(const proto::Variable* table,
                   layer.ownership.shared ? SharedTable(layer) : NewTable(layer));
  ASSIGN_OR_RETURN(Lookup lookup, LookupOf(layer.options, *field));
  lookup.table = table->name();
  const int64_t dim = table->shape(0);
  const int64_t positions = layer.shape()[1] * std::max<int64_t>(lookup.length, 1);

  const auto input = [&](const char* role, const Shape& shape) -> StatusOr<std::string> {
    ASSIGN_OR_RETURN(proto::Variable * variable,
                     layer.builder.Declare(layer.path + ":" + role, proto::Variable::INPUT, shape));
    variable->set_ragged(shape[0] == 1);
    return variable->name();
  };
  ASSIGN_OR_RETURN(lookup.rows, input("rows", {1, dim}));
  ASSIGN_OR_RETURN(lookup.matrix, input("matrix", {1}));
  if (lookup.pooling == Lookup::Pooling::kSequence) {
    ASSIGN_OR_RETURN(lookup.mask, input("mask", {-1, positions}));
  }
  Names operands = {lookup.rows, lookup.matrix};
  if (layer.mode == Mode::kTraining) {
    ASSIGN_OR_RETURN(lookup.transposed, input("transposed", {1}));
    if (table->has_optimizer()) operands.push_back(lookup.transposed);
  }
  ASSIGN_OR_RETURN(const Value product,
                   layer.Apply("sparse_matmul", operands, {{"shape", Shape{-positions, dim}}}));
  layer.lookups.push_back(lookup);
  return Value{.variable = layer.builder.Reshape(product.variable, {-1, positions, dim}),
               .mask = lookup.mask};
}

}  // namespace

std::vector<LayerDefinition> EmbeddingLayers() {
  return {
      {"embedding",
       {"dim", "pool", "weighted", "length", "init", "std", "admit_after", "max_age", "max_rows"},
       Embedding}};
}

}  // namespace oarlock::graph
