// Reduces the middle axis of [outer, length, inner], with no atomics.
#pragma once

#include <algorithm>

#include "kernels/cuda/threads.cuh"

namespace oarlock::kernels::cuda {

// A state is a plain struct with `static State Empty()` and `State Merge(State) const`.
inline constexpr size_t kMostStateBytes = 16;

// Two sums at once.
struct Sums {
  __device__ static Sums Empty() { return {0, 0}; }
  __device__ Sums Merge(Sums other) const { return {first + other.first, second + other.second}; }

  float first;
  float second;
};

// A tile is `width` neighbouring outputs, which keeps loads together, by `depth` threads for each.
// A block holds whole tiles. Where the blocks would be too few to fill a GPU, `splits` of them
// share each tile's length, and a second pass merges their states.
struct FoldTiling {
  FoldTiling(Axes axes, bool may_split) : axes(axes) {
    // A constant, never the GPU's size, so that the order of additions is the same on any.
    constexpr int64_t kEnoughBlocks = 1024;
    width = PowerOfTwoFor(axes.inner, kWarpThreads);
    depth = PowerOfTwoFor(CeilDiv(axes.length, 4), kBlockThreads / width);
    tiles_across = CeilDiv(axes.inner, width);
    blocks = BlocksFor(axes.outer * tiles_across * width * depth);
    const int64_t useful = std::min(kEnoughBlocks / blocks, axes.length / (8 * depth));
    splits = may_split && useful >= 4 ? useful : 1;
  }

  Axes axes;
  int width;
  int depth;
  int64_t tiles_across;
  unsigned blocks;
  unsigned splits;
};

inline size_t FoldWorkspaceBytes(Axes axes) {
  const unsigned splits = FoldTiling(axes, true).splits;
  return splits == 1 ? 0 : axes.outer * axes.inner * splits * kMostStateBytes;
}

template <typename State, typename Load, typename Finish>
__global__ void FoldKernel(FoldTiling tiling, State* partial, Load load, Finish finish) {
  const Axes axes = tiling.axes;
  const int64_t tile = ThreadNumber() / (tiling.width * tiling.depth);
  const int level = threadIdx.x / tiling.width % tiling.depth;
  const int64_t outer = tile / tiling.tiles_across;
  const int64_t inner = tile % tiling.tiles_across * tiling.width + threadIdx.x % tiling.width;
  const int64_t output = outer * axes.inner + inner;
  const bool inside = outer < axes.outer && inner < axes.inner;

  State state = State::Empty();
  if (inside) {
    const int step = tiling.splits * tiling.depth;
#pragma unroll 4
    for (int64_t at = blockIdx.y * tiling.depth + level; at < axes.length; at += step) {
      state = state.Merge(load((outer * axes.length + at) * axes.inner + inner, output));
    }
  }

  // In each round the upper half of the levels that are left hands its states to the lower half.
  __shared__ State handed[kBlockThreads];
  for (int half = tiling.depth / 2; half > 0; half /= 2) {
    if (level >= half && level < 2 * half) handed[threadIdx.x] = state;
    __syncthreads();
    if (level < half) state = state.Merge(handed[threadIdx.x + half * tiling.width]);
  }

  if (!inside || level != 0) return;
  if (tiling.splits == 1) {
    finish(output, state);
  } else {
    partial[output * tiling.splits + blockIdx.y] = state;
  }
}

template <typename State>
struct LoadPartial {
  __device__ State operator()(int64_t i, int64_t /*output*/) const { return partial[i]; }

  const State* partial;
};

// Merges load(i, output) over the elements i of each output in [outer, inner], and then calls
// finish(output, state) once. The workspace holds FoldWorkspaceBytes.
template <typename State, typename Load, typename Finish>
void Fold(Axes axes, std::byte* workspace, cudaStream_t stream, Load load, Finish finish) {
  static_assert(sizeof(State) <= kMostStateBytes);
  auto* partial = reinterpret_cast<State*>(workspace);
  const FoldTiling first(axes, true);
  Launch(FoldKernel<State, Load, Finish>, dim3(first.blocks, first.splits), stream, first, partial,
         load, finish);
  if (first.splits == 1) return;
  const FoldTiling second({axes.outer * axes.inner, first.splits, 1}, false);
  Launch(FoldKernel<State, LoadPartial<State>, Finish>, second.blocks, stream, second, partial,
         LoadPartial<State>{partial}, finish);
}

}  // namespace oarlock::kernels::cuda
