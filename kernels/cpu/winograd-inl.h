// The transforms of Winograd's F(4x4, 3x3), with a vector across the channels. In one dimension,
//
//   y = Output(Input(x) * Filter(w))   and   dw = FilterGradient(Input(x) * OutputGradient(dy)),
//
// where * multiplies values at six points: 0, A, -A, B, -B and infinity.
#if defined(OARLOCK_KERNELS_CPU_WINOGRAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_KERNELS_CPU_WINOGRAD_INL_H_
#undef OARLOCK_KERNELS_CPU_WINOGRAD_INL_H_
#else
#define OARLOCK_KERNELS_CPU_WINOGRAD_INL_H_
#endif

#include <array>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::HWY_NAMESPACE {

template <size_t kSize>
using Line = std::array<Vector, kSize>;

// These round less than the usual 1 and 2, and their powers are exact.
inline constexpr float kA = 0.625F;
inline constexpr float kB = 1.5F;
inline constexpr float kAA = kA * kA;
inline constexpr float kBB = kB * kB;
// The divisors of Lagrange interpolation at 0, at A and -A, and at B and -B.
inline constexpr float kScaleZero = 1 / (kAA * kBB);
inline constexpr float kScaleA = 1 / (2 * kAA * (kAA - kBB));
inline constexpr float kScaleB = 1 / (2 * kBB * (kBB - kAA));

HWY_INLINE Vector Plus(Vector base, float factor, Vector x) {
  return MulAdd(Splat(factor), x, base);
}

// The six values, from the even and odd parts of those at A and at B.
HWY_INLINE Line<6> AtPoints(Vector zero, Vector even_a, Vector odd_a, Vector even_b, Vector odd_b,
                            Vector infinity) {
  return {zero,
          MulAdd(Splat(kA), odd_a, even_a),
          NegMulAdd(Splat(kA), odd_a, even_a),
          MulAdd(Splat(kB), odd_b, even_b),
          NegMulAdd(Splat(kB), odd_b, even_b),
          infinity};
}

HWY_INLINE Line<6> Input(const Line<6>& x) {
  return AtPoints(Plus(Plus(x[4], -kAA - kBB, x[2]), kAA * kBB, x[0]),  //
                  Plus(x[4], -kBB, x[2]), Plus(x[3], -kBB, x[1]),       //
                  Plus(x[4], -kAA, x[2]), Plus(x[3], -kAA, x[1]),       //
                  Plus(Plus(x[5], -kAA - kBB, x[3]), kAA * kBB, x[1]));
}

HWY_INLINE Line<6> Filter(const Line<3>& w) {
  return AtPoints(w[0] * Splat(kScaleZero),                                       //
                  Plus(w[0], kAA, w[2]) * Splat(kScaleA), w[1] * Splat(kScaleA),  //
                  Plus(w[0], kBB, w[2]) * Splat(kScaleB), w[1] * Splat(kScaleB), w[2]);
}

HWY_INLINE Line<6> OutputGradient(const Line<4>& dy) {
  return AtPoints(dy[0], Plus(dy[0], kAA, dy[2]), Plus(dy[1], kAA, dy[3]), Plus(dy[0], kBB, dy[2]),
                  Plus(dy[1], kBB, dy[3]), dy[3]);
}

HWY_INLINE Line<4> Output(const Line<6>& m) {
  const Vector even_a = m[1] + m[2];
  const Vector odd_a = m[1] - m[2];
  const Vector even_b = m[3] + m[4];
  const Vector odd_b = m[3] - m[4];
  return {m[0] + even_a + even_b, Plus(odd_a * Splat(kA), kB, odd_b),
          Plus(even_a * Splat(kAA), kBB, even_b),
          Plus(Plus(m[5], kAA * kA, odd_a), kBB * kB, odd_b)};
}

HWY_INLINE Line<3> FilterGradient(const Line<6>& m) {
  const Line<4> sums =
      Output({m[0] * Splat(kScaleZero), m[1] * Splat(kScaleA), m[2] * Splat(kScaleA),
              m[3] * Splat(kScaleB), m[4] * Splat(kScaleB), Zeros()});
  return {sums[0], sums[1], sums[2] + m[5]};
}

// Applies one of them along the rows of load(row, column), and then down the columns, and gives
// the results to store(row, column, value).
template <size_t kFrom, size_t kTo, Line<kTo> kTransform(const Line<kFrom>&), typename Load,
          typename Store>
HWY_INLINE void Transform(const Load& load, const Store& store) {
  Line<kTo> rows[kFrom];
  Line<kFrom> line;
#pragma GCC unroll 6
  for (size_t row = 0; row < kFrom; ++row) {
#pragma GCC unroll 6
    for (size_t column = 0; column < kFrom; ++column) line[column] = load(row, column);
    rows[row] = kTransform(line);
  }
#pragma GCC unroll 6
  for (size_t column = 0; column < kTo; ++column) {
#pragma GCC unroll 6
    for (size_t row = 0; row < kFrom; ++row) line[row] = rows[row][column];
    const Line<kTo> result = kTransform(line);
#pragma GCC unroll 6
    for (size_t row = 0; row < kTo; ++row) store(row, column, result[row]);
  }
}

}  // namespace oarlock::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
