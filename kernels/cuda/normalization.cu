#include "kernels/cuda/normalization.h"

#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/standardize.h"

namespace oarlock::kernels::cuda {
namespace {

Axes DownColumns(Matrix matrix) { return {1, matrix.rows, matrix.columns}; }

// The workspace holds a fold's states, and then an array of these.
template <typename Entry>
Entry* AfterFold(Matrix matrix, std::byte* workspace) {
  return reinterpret_cast<Entry*>(workspace + FoldWorkspaceBytes(DownColumns(matrix)));
}

__device__ float InverseDeviation(float variance, float epsilon) {
  return 1 / sqrtf(variance + epsilon);
}

__device__ float Masked(float y, float dy) { return y > 0 ? dy : 0; }

// Merged by Chan's rule, which never subtracts one large sum from another.
struct Moments {
  __device__ static Moments Empty() { return {0, 0, 0}; }

  __device__ Moments Merge(Moments other) const {
    if (other.count == 0) return *this;
    const float total = count + other.count;
    const float share = other.count / total;
    const float gap = other.mean - mean;
    return {total, mean + gap * share, squares + other.squares + gap * (count * share) * gap};
  }

  float count;
  float mean;
  float squares;
};

// A channel's y = (x - mean) * gain + shift. Folding the mean into the shift would lose the digits
// that matter where the mean is large.
struct alignas(16) Affine {
  float mean;
  float gain;
  float shift;
};

// A channel's dx = (dy - mean_dy - (x - mean) * slope) * gain.
struct alignas(16) AffineGrad {
  float mean;
  float gain;
  float mean_dy;
  float slope;
};

__device__ Affine AffineOf(const NormTensors& tensors, int64_t channel, float mean, float variance,
                           float epsilon) {
  return {mean, tensors.scale[channel] * InverseDeviation(variance, epsilon),
          tensors.shift[channel]};
}

void ApplyAffine(Matrix matrix, const Affine* affines, bool relu, NormTensors tensors,
                 cudaStream_t stream) {
  const auto apply = [=] __device__(int64_t channel, float x, float residual) {
    const Affine affine = affines[channel];
    const float y = (x - affine.mean) * affine.gain + affine.shift + residual;
    return relu ? Relu(y) : y;
  };
  MapColumns(matrix, stream, tensors.y, apply, tensors.x, tensors.residual);
}

// Brings a row's elements to a mean of zero and a variance of one.
struct RowScaling {
  __device__ static RowScaling Of(const Row& row, const float* x, float epsilon) {
    // Distances from the first element keep their digits where the mean is large.
    const float origin = x[row.first()];
    const float mean = row.Mean([&](int64_t i) { return x[i] - origin; });
    const float variance = row.Mean([&](int64_t i) {
      const float deviation = x[i] - origin - mean;
      return deviation * deviation;
    });
    return {origin, mean, InverseDeviation(variance, epsilon)};
  }

  __device__ float operator()(float x) const { return (x - origin - mean) * inverse_deviation; }

  float origin;
  float mean;
  float inverse_deviation;
};

}  // namespace

size_t BatchNormWorkspaceBytes(Matrix matrix) {
  static_assert(sizeof(Affine) == sizeof(AffineGrad) && kMostStateBytes % alignof(Affine) == 0);
  return FoldWorkspaceBytes(DownColumns(matrix)) + matrix.columns * sizeof(Affine);
}

void BatchNorm(Norm norm, bool relu, NormTensors tensors, float* moments, std::byte* workspace,
               cudaStream_t stream) {
  const float* x = tensors.x;
  const float rows = norm.matrix.rows;
  const int64_t channels = norm.matrix.columns;
  auto* affines = AfterFold<Affine>(norm.matrix, workspace);
  // Distances from the first row keep their digits where the mean is large.
  Fold<Moments>(
      DownColumns(norm.matrix), workspace, stream,
      [=] __device__(int64_t i, int64_t channel) { return Moments{1, x[i] - x[channel], 0}; },
      [=] __device__(int64_t channel, Moments distances) {
        const float mean = x[channel] + distances.mean;
        moments[channel] = rows;
        moments[channels + channel] = mean;
        moments[2 * channels + channel] = distances.squares;
        affines[channel] = AffineOf(tensors, channel, mean, distances.squares / rows, norm.epsilon);
      });
  ApplyAffine(norm.matrix, affines, relu, tensors, stream);
}

void BatchNormInference(Norm norm, bool relu, NormTensors tensors, const float* mean,
                        const float* variance, std::byte* workspace, cudaStream_t stream) {
  auto* affines = AfterFold<Affine>(norm.matrix, workspace);
  ForEach(norm.matrix.columns, stream, [=] __device__(int64_t channel) {
    affines[channel] = AffineOf(tensors, channel, mean[channel], variance[channel], norm.epsilon);
  });
  ApplyAffine(norm.matrix, affines, relu, tensors, stream);
}

void BatchNormGrad(Norm norm, NormGradTensors tensors, const float* moments, const float* y,
                   float* dresidual, std::byte* workspace, cudaStream_t stream) {
  if (dresidual != nullptr) {
    // This is the masked dy, which spares the later passes from reading y.
    const auto mask = [] __device__(float y, float dy) { return Masked(y, dy); };
    Map(norm.matrix.rows * norm.matrix.columns, stream, dresidual, mask, y, tensors.dy);
    tensors.dy = dresidual;
    y = nullptr;
  }
  const float rows = norm.matrix.rows;
  const float* means = moments + norm.matrix.columns;
  const float* squares = means + norm.matrix.columns;
  const bool masked = y != nullptr;
  auto* affines = AfterFold<AffineGrad>(norm.matrix, workspace);
  Fold<Sums>(
      DownColumns(norm.matrix), workspace, stream,
      [=] __device__(int64_t i, int64_t channel) {
        const float dy = masked ? Masked(y[i], tensors.dy[i]) : tensors.dy[i];
        return Sums{dy, dy * (tensors.x[i] - means[channel])};
      },
      [=] __device__(int64_t channel, Sums sums) {
        const float inverse = InverseDeviation(squares[channel] / rows, norm.epsilon);
        const float dscale = sums.second * inverse;
        tensors.dshift[channel] = sums.first;
        tensors.dscale[channel] = dscale;
        affines[channel] = {means[channel], tensors.scale[channel] * inverse, sums.first / rows,
                            dscale * inverse / rows};
      });
  const auto gradient = [=] __device__(int64_t channel, float x, float dy, float y) {
    const AffineGrad affine = affines[channel];
    if (masked) dy = Masked(y, dy);
    return (dy - affine.mean_dy - (x - affine.mean) * affine.slope) * affine.gain;
  };
  MapColumns(norm.matrix, stream, tensors.dx, gradient, tensors.x, tensors.dy, y);
}

void LayerNorm(Norm norm, NormTensors tensors, cudaStream_t stream) {
  ForEachRow(norm.matrix, stream, [=] __device__(const Row& row) {
    const RowScaling scaling = RowScaling::Of(row, tensors.x, norm.epsilon);
    row.ForEach([&](int64_t i) {
      const int64_t channel = i - row.first();
      tensors.y[i] = scaling(tensors.x[i]) * tensors.scale[channel] + tensors.shift[channel];
    });
  });
}

size_t LayerNormGradWorkspaceBytes(Matrix matrix) {
  return FoldWorkspaceBytes(DownColumns(matrix)) + matrix.rows * sizeof(RowScaling);
}

void LayerNormGrad(Norm norm, NormGradTensors tensors, std::byte* workspace, cudaStream_t stream) {
  const float* x = tensors.x;
  const float* dy = tensors.dy;
  auto* scalings = AfterFold<RowScaling>(norm.matrix, workspace);
  ForEachRow(norm.matrix, stream, [=] __device__(const Row& row) {
    const RowScaling scaling = RowScaling::Of(row, x, norm.epsilon);
    if (row.leads()) scalings[row.number()] = scaling;
    const auto scaled_dy = [&](int64_t i) { return dy[i] * tensors.scale[i - row.first()]; };
    const float mean_dy = row.Mean(scaled_dy);
    const float slope = row.Mean([&](int64_t i) { return scaled_dy(i) * scaling(x[i]); });
    row.ForEach([&](int64_t i) {
      tensors.dx[i] = (scaled_dy(i) - mean_dy - scaling(x[i]) * slope) * scaling.inverse_deviation;
    });
  });
  Fold<Sums>(
      DownColumns(norm.matrix), workspace, stream,
      [=] __device__(int64_t i, int64_t) {
        return Sums{dy[i], dy[i] * scalings[i / norm.matrix.columns](x[i])};
      },
      [=] __device__(int64_t channel, Sums sums) {
        tensors.dshift[channel] = sums.first;
        tensors.dscale[channel] = sums.second;
      });
}

void Standardize(Matrix matrix, const float* x, const float* mean, const float* variance, float* y,
                 cudaStream_t stream) {
  const auto standardize = [=] __device__(int64_t column, float value) {
    return (value - mean[column]) * StandardizingFactor(mean[column], variance[column]);
  };
  MapColumns(matrix, stream, y, standardize, x);
}

}  // namespace oarlock::kernels::cuda
