#include "kernels/rows.h"

#include <array>
#include <numbers>
#include <vector>

#include "base/ids.h"
#include "base/shape.h"
#include "kernels/denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<FloatTag> kWords;
constexpr hn::RebindToSigned<FloatTag> kIntegers;
using Words = hn::Vec<hn::RebindToUnsigned<FloatTag>>;

void SumEach(std::span<const RowSum> sums, int64_t dim) {
  constexpr size_t kAhead = 16;
  for (size_t index = 0; index < sums.size(); ++index) {
    if (index + kAhead < sums.size()) PrefetchRow(sums[index + kAhead].left, dim);
    const auto [left, right, target] = sums[index];
    if (right == nullptr) {
      CopyRow(left, dim, target);
    } else if (dim == 1) {
      *target = *left + *right;
    } else {
      Map(dim, target, [](Vector a, Vector b) { return a + b; }, left, right);
    }
  }
}

// MurmurHash3's finalizer.
HWY_INLINE Words Mix(Words words) {
  words = hn::Xor(words, hn::ShiftRight<16>(words)) * hn::Set(kWords, 0x85ebca6b);
  words = hn::Xor(words, hn::ShiftRight<13>(words)) * hn::Set(kWords, 0xc2b2ae35);
  return hn::Xor(words, hn::ShiftRight<16>(words));
}

// Elements `first` on of the row that has this seed: odd multiples of 2^-24, uniform in (-1, 1).
HWY_INLINE Vector Uniform(uint64_t seed, int64_t first) {
  const Words counters = hn::Iota(kWords, 0) + hn::Set(kWords, static_cast<uint32_t>(seed + first));
  const Words words =
      Mix(hn::Xor(Mix(counters), hn::Set(kWords, static_cast<uint32_t>(seed >> 32))));
  const auto odd = hn::Or(hn::ShiftRight<7>(hn::BitCast(kIntegers, words)), hn::Set(kIntegers, 1));
  return hn::ConvertTo(kFloats, odd) * Splat(0x1p-24F);
}

// Highest power first.
template <size_t kTerms>
HWY_INLINE Vector Polynomial(const std::array<float, kTerms>& terms, Vector x) {
  Vector sum = Splat(terms[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < kTerms; ++i) sum = sum * x + Splat(terms[i]);
  return sum;
}

// Highway's own fuses multiplications where it can, so its bits depend on the instruction set.
HWY_INLINE Vector Logarithm(Vector x) {
  const auto bits = hn::BitCast(kIntegers, x);
  const auto exponent =
      hn::ShiftRight<23>(bits - hn::BitCast(kIntegers, Splat(std::numbers::sqrt2_v<float> / 2)));
  const Vector near_one = hn::BitCast(kFloats, bits - hn::ShiftLeft<23>(exponent));
  const Vector ratio = (near_one - Splat(1)) / (near_one + Splat(1));
  constexpr std::array kTwiceAtanh = {2.F / 7, 2.F / 5, 2.F / 3, 2.F};
  return hn::ConvertTo(kFloats, exponent) * Splat(std::numbers::ln2_v<float>) +
         ratio * Polynomial(kTwiceAtanh, ratio * ratio);
}

// Giles's approximation, in single precision.
HWY_INLINE Vector InverseErf(Vector x) {
  constexpr std::array kCenter = {2.81022636e-08F,  3.43273939e-07F, -3.5233877e-06F,
                                  -4.39150654e-06F, 0.00021858087F,  -0.00125372503F,
                                  -0.00417768164F,  0.246640727F,    1.50140941F};
  constexpr std::array kTails = {-0.000200214257F, 0.000100950558F, 0.00134934322F,
                                 -0.00367342844F,  0.00573950773F,  -0.0076224613F,
                                 0.00943887047F,   1.00167406F,     2.83297682F};
  const Vector depth = Zeros() - Logarithm((Splat(1) - x) * (Splat(1) + x));
  const auto central = depth < Splat(5);
  const Vector factor = Polynomial(kCenter, depth - Splat(2.5F));
  if (hn::AllTrue(kFloats, central)) return x * factor;
  return x * hn::IfThenElse(central, factor, Polynomial(kTails, hn::Sqrt(depth) - Splat(3)));
}

// Blocks of rows are made end to end, so that narrow ones fill whole vectors.
void FillRandom(bool normal, float scale, uint64_t key, int64_t dim, std::span<const NewRow> rows) {
  const size_t block = std::max<int64_t>(1, 1024 / dim);
  float* const packed = RowScratch(block * dim + kLanes);
  const Vector factor = Splat(normal ? scale * std::numbers::sqrt2_v<float> : scale);
  for (size_t first = 0; first < rows.size(); first += block) {
    const auto some = rows.subspan(first, std::min(block, rows.size() - first));
    for (size_t index = 0; index < some.size(); ++index) {
      PrefetchRow(some[index].values, dim);
      const uint64_t seed = MixId(MixId(some[index].id) + key);
      for (int64_t i = 0; i < dim; i += kLanes)
        AllLanes::Store(Uniform(seed, i), packed + index * dim + i);
    }
    Map(
        some.size() * dim, packed,
        [&](Vector uniform)
            OARLOCK_INLINE { return (normal ? InverseErf(uniform) : uniform) * factor; },
        packed);
    for (size_t index = 0; index < some.size(); ++index)
      CopyRow(packed + index * dim, dim, some[index].values);
  }
}

}  // namespace
}  // namespace oarlock::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::kernels {

HWY_EXPORT(SumEach);
HWY_EXPORT(FillRandom);

float* RowScratch(int64_t floats) {
  struct alignas(64) Line {
    std::array<float, 16> floats;
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max<size_t>(lines.size(), CeilDiv(floats, 16)));
  return reinterpret_cast<float*>(lines.data());
}

void SumRows(std::span<const RowSum> sums, int64_t dim) {
  const FlushDenormals flush;
  HWY_DYNAMIC_DISPATCH(SumEach)(sums, dim);
}

void FillInitialRows(const proto::Initializer& initializer, uint64_t key, int64_t dim,
                     std::span<const NewRow> rows) {
  const auto value = static_cast<float>(initializer.value());
  const bool normal = initializer.type() == proto::Initializer::NORMAL;
  if (normal || initializer.type() == proto::Initializer::UNIFORM) {
    const FlushDenormals flush;
    HWY_DYNAMIC_DISPATCH(FillRandom)(normal, value, key, dim, rows);
  } else {
    for (const NewRow& row : rows) std::fill_n(row.values, dim, value);
  }
}

}  // namespace oarlock::kernels
#endif
