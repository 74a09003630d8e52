// The table that drives every check of every op, on every device.
#pragma once

#include <string>
#include <vector>

#include "graph/builder.h"
#include "tests/kernels/reference.h"

namespace oarlock::kernels {

// How one input's random values are drawn.
struct Input {
  enum class Kind {
    kVariable,  // Normal, and given a gradient if the op has one.
    kFraction,  // Uniform in [0, 1).
    kClass,     // A position along the first input's last axis.
    kListed,    // `values`, bit for bit.
  };

  Shape shape;
  Kind kind = Kind::kVariable;
  double mean = 0;
  double deviation = 1;
  std::vector<float> values;
};

struct Case {
  std::vector<Input> inputs;
  graph::Settings settings;
  // The error allowed, relative to the size of the values.
  double tolerance = 2e-5;
};

struct OpCases {
  std::string op;
  reference::Function* reference;
  std::vector<Case> cases;
};

// A row for each forward op. Gradient ops are reached from these, through autodiff.
const std::vector<OpCases>& AllCases();

}  // namespace oarlock::kernels
