// Recommendation layers against plain float64 formulas, and those formulas' finite differences.
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "tests/graph/support.h"
#include "tests/kernels/sparse_words.h"

namespace oarlock::graph {
namespace {

using testing::Unwrap;
using Vector = std::vector<double>;

constexpr int kDim = 5;
constexpr int kIds = 6;
constexpr int kLength = 3;

// A table's rows for each position of each example, or -1 for none.
const std::vector<std::vector<int>> kPlaces = {{0, 1, 2}, {3, 0, -1}, {-1, -1, -1}, {5, 5, 4}};

// One example, as a formula sees it.
struct Example {
  const Vector& operator[](const std::string& name) const { return variables.at(name); }

  const std::map<std::string, Vector>& variables;
  Vector x;
  // The rows of its ids, times their weights.
  std::vector<Vector> rows;
};

double Dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector RowOf(const Vector& matrix, size_t row, size_t width) {
  return {matrix.begin() + row * width, matrix.begin() + (row + 1) * width};
}

Vector Times(const Vector& matrix, const Vector& x) {
  Vector y;
  for (size_t row = 0; row < matrix.size() / x.size(); ++row)
    y.push_back(Dot(RowOf(matrix, row, x.size()), x));
  return y;
}

// The layers follow `emb`, a sequence over kPlaces, and `q`, which is x plus a learned vector.
// Their loss is the mean squared error from a label of `width` ones.
void ExpectFormula(const std::string& layers, int64_t width,
                   const std::function<Vector(const Example&)>& formula) {
  const int64_t batch = std::ssize(kPlaces);
  const Model model = Unwrap(
      Build(fmt::format(
                "- {{name: q, op: bias}}\n- {{name: emb, op: embedding, dim: {}, length: {}}}\n{}",
                kDim, kLength, layers),
            Mode::kTraining, "mse",
            {{"x", {kDim}},
             {.name = "ids", .shape = {1}, .is_ids = true, .is_list = true},
             {"label", {width}, true}}));
  const TrainingProgram training = MakeTrainingProgram(model);
  std::map<std::string, std::string> gradients = training.contributions;
  const Lookup& lookup = model.lookups[0];
  if (!training.lookups.empty()) gradients[lookup.rows] = training.lookups[0].gradient;
  const std::string& output = model.objectives[0].output;
  Names fetches = {output};
  for (const auto& [name, gradient] : gradients) fetches.push_back(gradient);
  Bench bench(training.program, fetches);

  std::mt19937 random(1);
  std::map<std::string, Vector> variables = {{"x", Vector(batch * kDim)},
                                             {lookup.rows, Vector(kIds * kDim)}};
  for (const proto::Variable& variable : training.state) {
    variables[variable.name()].resize(ElementCount(ShapeOf(variable)));
  }
  for (auto& [name, values] : variables) {
    for (double& value : values) value = std::normal_distribution<float>(0, 0.5)(random);
    bench.Bind(name, {values.begin(), values.end()});
  }
  std::vector<kernels::SparseEntry> entries;
  std::vector<float> mask(batch * kLength);
  for (int i = 0; i < std::ssize(mask); ++i) {
    if (const int id = kPlaces[i / kLength][i % kLength]; id >= 0) {
      entries.push_back({i, id, 1 + 0.25F * i});
      mask[i] = 1;
    }
  }
  bench.Bind(lookup.matrix, kernels::SparseWordsOf(batch * kLength, entries));
  bench.Bind(lookup.transposed, kernels::SparseWordsOf(kIds, kernels::Transposed(entries)));
  bench.Bind(lookup.mask, mask);
  bench.Bind("label", std::vector<float>(batch * width, 1));
  if (gradients.contains(lookup.rows))
    bench.Bind(gradients[lookup.rows], std::vector<float>(kIds * kDim, NAN));

  const auto outputs = [&] {
    Vector all;
    for (int row = 0; row < batch; ++row) {
      Example example = {variables, RowOf(variables["x"], row, kDim)};
      std::ranges::transform(example.x, variables["q.bias"], example.x.begin(), std::plus());
      for (const kernels::SparseEntry& entry : entries) {
        if (entry.row / kLength != row) continue;
        example.rows.push_back(RowOf(variables[lookup.rows], entry.column, kDim));
        for (double& value : example.rows.back()) value *= entry.weight;
      }
      std::ranges::copy(formula(example), std::back_inserter(all));
    }
    return all;
  };
  EXPECT_THAT(bench.Run(output, batch),
              ::testing::Pointwise(::testing::FloatNear(1e-4), outputs()));

  constexpr double kStep = 1e-6;
  const auto loss_with = [&](double& value, double change) {
    const double before = std::exchange(value, value + change);
    double loss = 0;
    for (const double y : outputs()) loss += (y - 1) * (y - 1) / width;
    value = before;
    return loss;
  };
  // A variable with no gradient must have no effect.
  variables.erase("emb");
  for (auto& [name, values] : variables) {
    for (size_t i = 0; i < values.size() && name != "x"; ++i) {
      const double slope =
          (loss_with(values[i], kStep) - loss_with(values[i], -kStep)) / (2 * kStep);
      const float actual =
          gradients.contains(name) ? bench.executor().Address(gradients[name])[i] : 0;
      EXPECT_NEAR(actual, slope, 1e-4 * (1 + std::abs(slope))) << name << " " << i;
    }
  }
}

TEST(FormulaTest, AFactorizationMachineSumsEveryPairsProduct) {
  ExpectFormula("- fm", 1, [](const Example& example) {
    double sum = 0;
    for (size_t i = 0; i < example.rows.size(); ++i) {
      for (size_t j = 0; j < i; ++j) sum += Dot(example.rows[i], example.rows[j]);
    }
    return Vector{sum};
  });
}

TEST(FormulaTest, ADotInteractionListsTheProductsBelowTheDiagonal) {
  ExpectFormula("- {op: dot_interaction, in: [q, emb]}", 6, [](const Example& example) {
    std::vector<Vector> fields = example.rows;
    fields.insert(fields.begin(), example.x);
    fields.resize(1 + kLength, Vector(kDim));
    Vector products;
    for (size_t i = 0; i < fields.size(); ++i) {
      for (size_t j = 0; j < i; ++j) products.push_back(Dot(fields[i], fields[j]));
    }
    return products;
  });
}

TEST(FormulaTest, ACrossNetworkMultipliesItsInputInAtEachDepth) {
  for (const bool low_rank : {false, true}) {
    ExpectFormula(
        fmt::format("- {{name: c, op: cross, in: q, depth: 2{}}}", low_rank ? ", rank: 2" : ""),
        kDim, [&](const Example& example) {
          Vector x = example.x;
          for (const std::string level : {"c.0", "c.1"}) {
            const Vector mixed = Times(example[level + ".weight"],
                                       low_rank ? Times(example[level + ".down.weight"], x) : x);
            for (int i = 0; i < kDim; ++i)
              x[i] += example.x[i] * (mixed[i] + example[level + ".bias"][i]);
          }
          return x;
        });
  }
}

TEST(FormulaTest, AttentionIgnoresEmptyPositionsAndGivesAnEmptySequenceZeros) {
  // The bias makes the empty positions differ from zero, so that only the mask can hide them.
  ExpectFormula("- {name: keys, op: bias}\n- {op: attention, in: [q, keys]}", kDim,
                [](const Example& example) {
                  Vector y(kDim);
                  double total = 0;
                  for (Vector key : example.rows) {
                    std::ranges::transform(key, example["keys.bias"], key.begin(), std::plus());
                    const double weight = std::exp(Dot(example.x, key) / std::sqrt(kDim));
                    for (int i = 0; i < kDim; ++i) y[i] += weight * key[i];
                    total += weight;
                  }
                  for (double& value : y) value = example.rows.empty() ? 0 : value / total;
                  return y;
                });
}

}  // namespace
}  // namespace oarlock::graph
