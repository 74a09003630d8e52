#include "tests/kernels/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numbers>

#include "base/random.h"
#include "kernels/sparse.h"

namespace oarlock::kernels::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Index = std::vector<int64_t>;

// An axis of size 1 is broadcast.
int64_t Offset(const Shape& shape, const Index& index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
  }
  return offset;
}

double At(const Tensor& tensor, const Index& index) {
  return tensor.values[Offset(tensor.shape, index)];
}

Tensor Generate(const Shape& shape, const std::function<double(const Index&)>& element) {
  Tensor tensor(shape);
  Index index(shape.size());
  for (double& value : tensor.values) {
    value = element(index);
    for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0) {
      if (++index[axis] < shape[axis]) break;
    }
  }
  return tensor;
}

double Larger(double a, double b) { return std::isnan(b) || b > a ? b : a; }

Tensor Combine(const Tensor& a, const Tensor& b, const std::function<double(double, double)>& f) {
  Shape shape(a.shape.size());
  std::ranges::transform(a.shape, b.shape, shape.begin(), std::ranges::max);
  return Generate(shape, [&](const Index& i) { return f(At(a, i), At(b, i)); });
}

Tensor Apply(Tensor x, const std::function<double(double)>& f) {
  std::ranges::transform(x.values, x.values.begin(), f);
  return x;
}

// Over axes [begin, end), which stay with size 1.
Tensor Fold(const Tensor& x, size_t begin, size_t end, const std::string& function) {
  Shape shape = x.shape;
  std::fill(shape.begin() + begin, shape.begin() + end, 1);
  Tensor y = Apply(Tensor(shape), [&](double) { return function == "max" ? -kInfinity : 0; });
  const double divisor = function == "mean" ? ElementCount(x.shape, begin, end) : 1;
  const bool maximum = function == "max";
  Generate(x.shape, [&](const Index& i) {
    double& total = y.values[Offset(shape, i)];
    return total = maximum ? Larger(total, At(x, i)) : total + At(x, i);
  });
  return Apply(y, [&](double total) { return total / divisor; });
}

// A vector, lined up with the last axis of `x`.
Tensor AlongLast(Tensor vector, const Tensor& x) {
  vector.shape.insert(vector.shape.begin(), x.shape.size() - 1, 1);
  return vector;
}

struct Moments {
  Moments(const Tensor& x, size_t begin, size_t end)
      : mean(Fold(x, begin, end, "mean")),
        variance(
            Fold(Combine(x, mean, [](double x, double mean) { return (x - mean) * (x - mean); }),
                 begin, end, "mean")) {}

  Tensor mean;
  Tensor variance;
};

// Inputs start with x, scale and shift, and may have a residual at `residual`.
Tensor Normalize(const Tensors& inputs, const Tensor& mean, const Tensor& variance, size_t residual,
                 const Attributes& attributes) {
  const double epsilon = attributes.Number("epsilon");
  return Generate(inputs[0].shape, [&](const Index& i) {
    const double standard = (At(inputs[0], i) - At(mean, i)) / std::sqrt(At(variance, i) + epsilon);
    return standard * inputs[1].values[i.back()] + inputs[2].values[i.back()] +
           (residual < inputs.size() ? At(inputs[residual], i) : 0);
  });
}

// Windows over [N, H, W, C] images.
struct Windows {
  Shape OutputShape(int64_t channels) const {
    const auto steps = [&](int axis) {
      const int64_t span = (size[axis] - 1) * dilation[axis] + 1;
      return (x.shape[axis + 1] + 2 * padding[axis] - span) / stride[axis] + 1;
    };
    return {x.shape[0], steps(0), steps(1), channels};
  }

  // Calls visit(place in the window, the pixel's channels) for the pixels that are not padding.
  template <typename Visit>
  void ForEachPixel(const Index& output, const Visit& visit) const {
    for (int64_t place = 0; place < size[0] * size[1]; ++place) {
      const int64_t row = output[1] * stride[0] - padding[0] + place / size[1] * dilation[0];
      const int64_t column = output[2] * stride[1] - padding[1] + place % size[1] * dilation[1];
      if (row < 0 || row >= x.shape[1] || column < 0 || column >= x.shape[2]) continue;
      visit(place, &x.values[((output[0] * x.shape[1] + row) * x.shape[2] + column) * x.shape[3]]);
    }
  }

  const Tensor& x;
  Shape size;
  Shape stride;
  Shape padding;
  Shape dilation;
};

Tensor Pool(const Tensor& x, const Attributes& attributes, bool maximum) {
  const Windows windows{x,
                        attributes.Integers("window"),
                        attributes.Integers("stride"),
                        attributes.Integers("padding"),
                        {1, 1}};
  return Generate(windows.OutputShape(x.shape[3]), [&](const Index& i) {
    double largest = -kInfinity;
    double sum = 0;
    windows.ForEachPixel(i, [&](int64_t /*place*/, const double* pixel) {
      largest = Larger(largest, pixel[i[3]]);
      sum += pixel[i[3]];
    });
    return maximum ? largest : sum / ElementCount(windows.size);
  });
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return Larger(0, x) + std::log1p(std::exp(-std::abs(x))); }

Tensor LogSoftmax(const Tensor& x) {
  const size_t rank = x.shape.size();
  const Tensor shifted = Combine(x, Fold(x, rank - 1, rank, "max"), std::minus());
  const Tensor sums =
      Fold(Apply(shifted, [](double x) { return std::exp(x); }), rank - 1, rank, "sum");
  return Combine(shifted, sums, [](double x, double sum) { return x - std::log(sum); });
}

// Element i along the axis is x's i + shift, or zero where there is none.
Tensor Shifted(const Tensor& x, const Shape& shape, int64_t axis, int64_t shift) {
  return Generate(shape, [&](Index i) {
    i[axis] += shift;
    return i[axis] >= 0 && i[axis] < x.shape[axis] ? At(x, i) : 0;
  });
}

}  // namespace

Tensors Matmul(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& a = inputs[0];
  const Tensor& b = inputs[1];
  const size_t last = a.shape.size() - 1;
  const bool flip_a = attributes.Flag("transpose_a");
  const bool flip_b = attributes.Flag("transpose_b");
  const int64_t m = a.shape[flip_a ? last : last - 1];
  const int64_t k = a.shape[flip_a ? last - 1 : last];
  const int64_t n = b.shape[flip_b ? last - 1 : last];
  return {Generate(last == 2 ? Shape{a.shape[0], m, n} : Shape{m, n}, [&](const Index& i) {
    const int64_t batch = last == 2 ? i[0] : 0;
    const int64_t row = i[last - 1];
    const int64_t column = i[last];
    double sum = inputs.size() == 3 ? inputs[2].values[column] : 0;
    for (int64_t j = 0; j < k; ++j) {
      sum += a.values[batch * m * k + (flip_a ? j * m + row : row * k + j)] *
             b.values[batch * k * n + (flip_b ? column * k + j : j * n + column)];
    }
    return sum;
  })};
}

Tensors SparseMatmul(const Tensors& inputs, const Attributes& /*attributes*/) {
  const std::vector<float> words(inputs[1].values.begin(), inputs[1].values.end());
  const SparseMatrix matrix(words.data());
  return {Generate({matrix.rows, inputs[0].shape[1]}, [&](const Index& i) {
    double sum = 0;
    for (int entry = matrix.offsets[i[0]]; entry < matrix.offsets[i[0] + 1]; ++entry) {
      sum += matrix.weights[entry] * At(inputs[0], {matrix.columns[entry], i[1]});
    }
    return sum;
  })};
}

Tensors Conv2d(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& w = inputs[1];
  const Windows windows{inputs[0],
                        {w.shape[2], w.shape[3]},
                        attributes.Integers("stride"),
                        attributes.Integers("padding"),
                        attributes.Integers("dilation")};
  const int64_t outputs_in_group = w.shape[0] / attributes.Integer("groups");
  const int64_t depth = w.shape[1];
  const int64_t area = ElementCount(windows.size);
  return {Generate(windows.OutputShape(w.shape[0]), [&](const Index& i) {
    double sum = inputs.size() == 3 ? inputs[2].values[i[3]] : 0;
    const int64_t first = i[3] / outputs_in_group * depth;
    windows.ForEachPixel(i, [&](int64_t place, const double* pixel) {
      for (int64_t c = 0; c < depth; ++c) {
        sum += pixel[first + c] * w.values[(i[3] * depth + c) * area + place];
      }
    });
    return sum;
  })};
}

Tensors MaxPool(const Tensors& inputs, const Attributes& attributes) {
  return {Pool(inputs[0], attributes, true)};
}

Tensors AveragePool(const Tensors& inputs, const Attributes& attributes) {
  return {Pool(inputs[0], attributes, false)};
}

Tensors BatchNorm(const Tensors& inputs, const Attributes& attributes) {
  const Shape& shape = inputs[0].shape;
  const Moments moments(inputs[0], 0, shape.size() - 1);
  const double count = ElementCount(shape, 0, shape.size() - 1);
  return {Normalize(inputs, moments.mean, moments.variance, 3, attributes),
          Generate({3, shape.back()}, [&](const Index& i) {
            if (i[0] == 0) return count;
            return i[0] == 1 ? moments.mean.values[i[1]] : moments.variance.values[i[1]] * count;
          })};
}

Tensors BatchNormInference(const Tensors& inputs, const Attributes& attributes) {
  return {Normalize(inputs, AlongLast(inputs[3], inputs[0]), AlongLast(inputs[4], inputs[0]), 5,
                    attributes)};
}

Tensors LayerNorm(const Tensors& inputs, const Attributes& attributes) {
  const size_t rank = inputs[0].shape.size();
  const Moments moments(inputs[0], rank - 1, rank);
  return {Normalize(inputs, moments.mean, moments.variance, 3, attributes)};
}

Tensors Standardize(const Tensors& inputs, const Attributes& /*attributes*/) {
  Tensor y = inputs[0];
  for (size_t i = 0; i < y.values.size(); ++i) {
    const size_t column = i % inputs[1].values.size();
    y.values[i] = (y.values[i] - inputs[1].values[column]) / std::sqrt(inputs[2].values[column]);
  }
  return {y};
}

Tensors Dropout(const Tensors& inputs, const Attributes& attributes) {
  Tensor y = inputs[0];
  const uint64_t key = attributes.Integer("key");
  const double rate = attributes.Number("rate");
  const uint64_t width = ElementCount(y.shape, 1);
  for (uint64_t i = 0; i < y.values.size(); ++i) {
    const uint64_t row = kContext.first_row + i / width;
    const uint64_t element = i % width;
    const uint32_t word = Random(key, kContext.step, row << 32 | element / 4)[element % 4];
    y.values[i] *= word >= rate * 0x1p32 ? 1 / (1 - rate) : 0;
  }
  return {y};
}

Tensors Activation(const Tensors& inputs, const Attributes& attributes) {
  const double alpha = attributes.Number("alpha");
  const std::map<std::string, std::function<double(double)>> functions = {
      {"relu", [](double x) { return Larger(0, x); }},
      {"leaky_relu", [=](double x) { return x > 0 ? x : alpha * x; }},
      {"elu", [=](double x) { return x > 0 ? x : alpha * std::expm1(x); }},
      {"gelu", [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
      {"silu", [](double x) { return x * Sigmoid(x); }},
      {"sigmoid", Sigmoid},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"softplus", Softplus},
  };
  return {Apply(inputs[0], functions.at(attributes.Text("function")))};
}

Tensors Softmax(const Tensors& inputs, const Attributes& /*attributes*/) {
  return {Apply(LogSoftmax(inputs[0]), [](double x) { return std::exp(x); })};
}

Tensors Add(const Tensors& inputs, const Attributes& /*attributes*/) {
  return {Combine(inputs[0], inputs[1], std::plus())};
}

Tensors Multiply(const Tensors& inputs, const Attributes& /*attributes*/) {
  return {Combine(inputs[0], inputs[1], std::multiplies())};
}

Tensors Broadcast(const Tensors& inputs, const Attributes& attributes) {
  return {Generate(attributes.Integers("shape"),
                   [&, scale = attributes.Number("scale")](const Index& i) {
                     return scale * At(inputs[0], i);
                   })};
}

Tensors Fill(const Tensors& /*inputs*/, const Attributes& attributes) {
  Tensor y(attributes.Integers("shape"));
  std::ranges::fill(y.values, attributes.Number("value"));
  return {y};
}

Tensors Reduce(const Tensors& inputs, const Attributes& attributes) {
  return {Fold(inputs[0], attributes.Integer("begin"), attributes.Integer("end"),
               attributes.Text("function"))};
}

Tensors Concat(const Tensors& inputs, const Attributes& attributes) {
  const int64_t axis = attributes.Integer("axis");
  Shape shape = inputs[0].shape;
  for (size_t input = 1; input < inputs.size(); ++input) shape[axis] += inputs[input].shape[axis];
  return {Generate(shape, [&](Index i) {
    auto input = inputs.begin();
    while (i[axis] >= input->shape[axis]) i[axis] -= (input++)->shape[axis];
    return At(*input, i);
  })};
}

Tensors Slice(const Tensors& inputs, const Attributes& attributes) {
  return {Shifted(inputs[0], attributes.Integers("shape"), attributes.Integer("axis"),
                  attributes.Integer("start"))};
}

Tensors Pad(const Tensors& inputs, const Attributes& attributes) {
  return {Shifted(inputs[0], attributes.Integers("shape"), attributes.Integer("axis"),
                  -attributes.Integer("start"))};
}

Tensors Transpose(const Tensors& inputs, const Attributes& attributes) {
  const Shape& permutation = attributes.Integers("permutation");
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(inputs[0].shape[axis]);
  Index source(shape.size());
  return {Generate(shape, [&](const Index& i) {
    for (size_t axis = 0; axis < i.size(); ++axis) source[permutation[axis]] = i[axis];
    return At(inputs[0], source);
  })};
}

Tensors Triangle(const Tensors& inputs, const Attributes& /*attributes*/) {
  const Shape& shape = inputs[0].shape;
  return {Generate({shape[0], shape[1] * (shape[1] - 1) / 2}, [&](const Index& i) {
    Index source = {i[0], 1, i[1]};
    while (source[2] >= source[1]) source[2] -= source[1]++;
    return At(inputs[0], source);
  })};
}

Tensors Reshape(const Tensors& inputs, const Attributes& attributes) {
  Tensor y = inputs[0];
  y.shape = attributes.Integers("shape");
  return {y};
}

Tensors SoftmaxCrossEntropy(const Tensors& inputs, const Attributes& /*attributes*/) {
  const Tensor logs = LogSoftmax(inputs[0]);
  return {Generate(inputs[1].shape, [&](const Index& i) {
    return -At(logs, {i[0], static_cast<int64_t>(At(inputs[1], i))});
  })};
}

Tensors SigmoidCrossEntropy(const Tensors& inputs, const Attributes& /*attributes*/) {
  return {Combine(inputs[0], inputs[1], [](double x, double target) {
    return target * Softplus(-x) + (1 - target) * Softplus(x);
  })};
}

Tensors SquaredError(const Tensors& inputs, const Attributes& /*attributes*/) {
  return {Combine(inputs[0], inputs[1],
                  [](double x, double target) { return (x - target) * (x - target); })};
}

}  // namespace oarlock::kernels::reference
