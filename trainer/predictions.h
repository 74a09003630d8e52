#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/model.h"
#include "trainer/inference.h"

namespace oarlock::trainer {

// The columns that `predict` writes, and their text as CSV.
class PredictionTable {
 public:
  // With no layers named: what each loss's output means, such as a class and its probabilities.
  // Otherwise those layers' outputs, as they are. Any carried columns come first.
  static StatusOr<PredictionTable> Create(const graph::Model& model, const graph::Names& layers,
                                          std::unique_ptr<data::CarriedColumns> carried);

  graph::Names fetches() const;
  std::string Header() const;
  // For the batch that `inference` last ran.
  StatusOr<std::string> Rows(Inference& inference);

 private:
  struct Group {
    // Before each column's name.
    std::string prefix;
    std::string variable;
    int64_t width;
    std::optional<proto::Loss::Op> meaning;
  };

  std::unique_ptr<data::CarriedColumns> carried_;
  std::vector<Group> groups_;
};

}  // namespace oarlock::trainer
