#pragma once

#include <span>
#include <vector>

#include "base/shape.h"
#include "data/table.h"

namespace oarlock::data {

// Turns one slice of stored rows into a model's input: scaled, then cropped and flipped, then
// normalised, as torchvision's transforms would be.
class FieldWriter {
 public:
  struct Options {
    // Unsigned bytes are pixels, and read as [0, 1].
    bool pixels = false;
    bool augment = false;
    uint64_t seed = 0;
  };

  static StatusOr<FieldWriter> Make(const proto::Input& input, const proto::TableIndex& index,
                                    int slice, Options options);

  int64_t elements() const { return elements_; }
  bool normalizes() const { return !scales_.empty(); }
  void ReadNegativeAsZero() { negative_as_zero_ = true; }

  // `rows` are the stored rows, and `examples` their numbers.
  void Write(std::span<const std::byte* const> rows, std::span<const int64_t> examples,
             int64_t epoch, float* target);
  // Never augmented.
  void WritePlain(const std::byte* row, float* target) const;

 private:
  void Convert(const std::byte* row, float* target) const;
  void Augment(int64_t epoch, int64_t example, const float* source, float* target) const;
  void Finish(float* values) const;

  DType type_ = DType::kFloat32;
  int64_t offset_ = 0;
  int64_t bytes_ = 0;
  Shape shape_;
  int64_t elements_ = 0;
  bool divide_ = false;
  // One each, or one for each channel.
  std::vector<float> means_;
  std::vector<float> scales_;
  bool negative_as_zero_ = false;
  int crop_ = 0;
  bool flip_ = false;
  uint64_t key_ = 0;
  // Empty unless it augments.
  std::vector<float> scratch_;
};

}  // namespace oarlock::data
