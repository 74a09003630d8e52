#if defined(OARLOCK_KERNELS_CPU_COLUMNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_KERNELS_CPU_COLUMNS_INL_H_
#undef OARLOCK_KERNELS_CPU_COLUMNS_INL_H_
#else
#define OARLOCK_KERNELS_CPU_COLUMNS_INL_H_
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/split.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::HWY_NAMESPACE {

// Passes over a [rows, channels] tensor, in memory order, that use or produce a value for each
// channel. Short rows are joined into lines, so that vectors are full for any number of channels.
// An array "by column" is as long as a line, and so repeats its channels.
//
// Bodies take (index in the tensor, column, lanes), and should capture by value: the compiler must
// assume that a vector's store changes anything that it reaches through a reference.
class Columns {
 public:
  Columns(int64_t rows, int64_t channels, int threads)
      : channels_(channels),
        count_(rows * channels),
        line_(channels * std::min(rows, CeilDiv(kLeastLine, channels))),
        split_(threads, CeilDiv(count_, line_), line_) {}

  int64_t channels() const { return channels_; }
  int64_t rows() const { return count_ / channels_; }
  int64_t line() const { return line_; }

  // Fills an array by column from its first `channels` values.
  void Repeat(float* by_column) const {
    for (int64_t filled = channels_; filled < line_; filled *= 2) {
      std::copy_n(by_column, std::min(filled, line_ - filled), by_column + filled);
    }
  }

  template <typename Body>
  void ForEach(const Body& body) const {
    split_.Run([&](Share share) { Visit(share.begin, share.end, body); });
  }

 protected:
  // Enough independent sums to hide the latency of keeping them in memory.
  static constexpr int64_t kLeastLine = 256;

  template <typename Body>
  HWY_INLINE void Visit(int64_t first_line, int64_t end_line, const Body body) const {
    const int64_t line = line_;
    const int64_t end = std::min(end_line * line, count_);
    for (int64_t start = first_line * line; start < end; start += line) {
      ForEachVector(std::min(line, end - start), [&](int64_t column, auto lanes) OARLOCK_INLINE {
        body(start + column, column, lanes);
      });
    }
  }

  int64_t channels_;
  int64_t count_;
  int64_t line_;
  Split split_;
};

// Also sums kTerms values for each channel: in float32 over a few lines, then in float64.
template <int kTerms>
class ColumnSums : public Columns {
 public:
  using Terms = std::array<Vector, kTerms>;

  ColumnSums(int64_t rows, int64_t channels, int threads, Plan& plan)
      : Columns(rows, channels, threads),
        stride_(RoundUp(line_, kAlignment / sizeof(float))),
        recent_(plan.Reserve<float>(split_.shares() * kTerms * stride_)),
        totals_(plan.Reserve<double>(split_.shares() * kTerms * stride_)) {}

  // `terms` returns Terms. The sums, by term and channel, are in the workspace.
  template <typename Body>
  std::array<const double*, kTerms> Sum(const KernelArguments& arguments, const Body& terms) const {
    double* totals = totals_.In(arguments);
    split_.Run([&](Share share) {
      const int64_t offset = share.number * kTerms * stride_;
      SumShare(share, recent_.In(arguments) + offset, totals + offset, terms);
    });
    std::array<const double*, kTerms> result;
    for (int term = 0; term < kTerms; ++term) {
      double* sums = totals + term * stride_;
      for (int share = 1; share < split_.shares(); ++share) {
        Accumulate(sums + share * kTerms * stride_, line_, sums);
      }
      for (int64_t column = channels_; column < line_; column += channels_) {
        Accumulate(sums + column, channels_, sums);
      }
      result[term] = sums;
    }
    return result;
  }

 private:
  static constexpr int64_t kRecentLines = 64;

  template <typename T>
  static void Accumulate(const T* values, int64_t count, double* sums) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
  }

  template <typename Body>
  void SumShare(Share share, float* recent, double* totals, const Body terms) const {
    const int64_t stride = stride_;
    std::fill_n(totals, kTerms * stride, 0.0);
    for (int64_t first = share.begin; first < share.end; first += kRecentLines) {
      std::fill_n(recent, kTerms * stride, 0.0F);
      Visit(first, std::min(first + kRecentLines, share.end),
            [=](int64_t index, int64_t column, auto lanes) OARLOCK_INLINE {
              const Terms values = terms(index, column, lanes);
#pragma GCC unroll 4
              for (int term = 0; term < kTerms; ++term) {
                float* sum = recent + term * stride + column;
                AllLanes::Store(AllLanes::Load(sum) + lanes.Select(values[term], Zeros()), sum);
              }
            });
      Accumulate(recent, kTerms * stride, totals);
    }
  }

  int64_t stride_;
  Scratch<float> recent_;
  Scratch<double> totals_;
};

}  // namespace oarlock::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
