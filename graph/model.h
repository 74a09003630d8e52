// From a job to the programs that train and run its model.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "graph/layer.h"
#include "proto/job.pb.h"
#include "proto/program.pb.h"

namespace oarlock::graph {

struct LayerOutput {
  std::string name;
  std::string op;
  // In the user's layout.
  std::string variable;
  Shape shape;
};

struct Objective {
  proto::Loss::Op op;
  // Variables. The output is a matrix with a row for each example.
  std::string output;
  int64_t columns;
  // Empty if the data has no labels.
  std::string label;
};

// One layer's use of a table. Whoever runs the program looks the field's distinct ids up, and binds
// these ragged variables; the layer is then the product of `matrix` and `rows`.
struct Lookup {
  enum class Pooling {
    kSum,       // A row of the matrix for each slot of each example, with its ids.
    kMean,      // The same, with weights divided by the number of ids.
    kSequence,  // `length` rows for each slot, with one id each: its last ids, in order, then none.
  };
  std::string table;
  std::string field;
  Pooling pooling = Pooling::kSum;
  int64_t length = 0;
  // An entry's weight is its id's value, rather than 1.
  bool weighted = false;

  // [distinct ids, dim], and a sparse matrix (kernels/sparse.h) with a column for each.
  std::string rows;
  std::string matrix;
  // For a sequence, if it is not pruned: [batch, slots * length], 1 where there is an id, else 0.
  std::string mask;
  // Only in training: the matrix's transpose; and, if the loss reaches a trained table this way,
  // the gradient of `rows`, which is ragged too.
  std::string transposed;
  std::string gradient;
};

// The forward program, neither pruned nor fused.
struct Model {
  proto::Program program;
  // The inputs, then the layers.
  std::vector<LayerOutput> layers;
  std::vector<Objective> objectives;
  // Each example's weighted sum of losses, [batch, 1]. Empty if the data has no labels.
  std::string loss;
  TrackedMoments moments;
  std::vector<Lookup> lookups;
};

enum class Labels { kPresent, kAbsent };

// Every error is bad input, and starts with its place in the job.
StatusOr<Model> BuildModel(const proto::Job& job, const std::vector<data::Field>& fields, Mode mode,
                           Labels labels = Labels::kPresent);

// Checks that the labels of a data set are what the model's losses can take.
Status CheckLabels(const Model& model, data::Dataset& dataset);

// Takes away what would change a parameter or a statistic, and the state of that.
void MakeConstant(proto::Variable& variable);

struct TrainingProgram {
  // Forward and backward, pruned and fused.
  proto::Program program;
  std::string loss;
  // Every parameter and statistic of the model. One that the loss does not reach has no optimizer
  // and no tracking, and so keeps its value, as in PyTorch.
  std::vector<proto::Variable> state;
  // For each that changes, the temporary that a part contributes: a parameter's gradient, summed
  // over the part's examples, or a statistic's moments.
  std::map<std::string, std::string> contributions;
  // Those that the loss needs. Tables come last in `state`, and have no entry in `contributions`.
  std::vector<Lookup> lookups;
};

TrainingProgram MakeTrainingProgram(const Model& model);

}  // namespace oarlock::graph
