#include "data/field_writer.h"

#include <algorithm>
#include <cstring>

#include "base/random.h"
#include "data/recipe.h"

namespace oarlock::data {

StatusOr<FieldWriter> FieldWriter::Make(const proto::Input& input, const proto::TableIndex& index,
                                        int slice, Options options) {
  FieldWriter writer;
  writer.type_ = ElementType(index);
  writer.offset_ = RowBytes(index, slice);
  writer.bytes_ = RowBytes(index, slice + 1) - writer.offset_;
  const Shape& shape = writer.shape_ = ShapeOf(index.slices(slice));
  writer.elements_ = ElementCount(shape);
  const auto refuse = [&](std::string_view need) {
    return BadInput("{}: input '{}' has the shape {}, but {}", input.location(), input.name(),
                    ShapeText(shape), need);
  };

  const bool pixels = options.pixels && writer.type_ == DType::kUint8 && !IsLabel(input);
  const int channels = std::max(input.mean_size(), input.std_size());
  for (const int count : {input.mean_size(), input.std_size()}) {
    if (count > 1 && count != shape[0]) {
      return refuse(
          fmt::format("'mean' and 'std' need one value, or one for each of the {} along "
                      "its first axis, not {}",
                      shape[0], count));
    }
  }
  // Normalising takes in the division, which is the slower.
  writer.divide_ = pixels && channels == 0;
  const double unit = pixels ? 255 : 1;
  for (int i = 0; i < channels; ++i) {
    const double mean = input.mean().empty() ? 0 : input.mean(i % input.mean_size());
    const double deviation = input.std().empty() ? 1 : input.std(i % input.std_size());
    writer.means_.push_back(static_cast<float>(mean * unit));
    writer.scales_.push_back(static_cast<float>(1 / (deviation * unit)));
  }

  if (input.crop() == 0 && !input.flip()) return writer;
  if (shape.size() != 3) return refuse("'crop' and 'flip' need [channels, height, width]");
  if (input.crop() >= std::min(shape[1], shape[2])) {
    return refuse("'crop' is the padding on each side, and must be less than its height and width");
  }
  writer.crop_ = input.crop();
  writer.flip_ = input.flip();
  // Inputs of one size, such as an image and its mask, move together.
  writer.key_ = StreamKey(options.seed, "data/augment");
  if (options.augment) writer.scratch_.resize(writer.elements_);
  return writer;
}

inline void FieldWriter::Convert(const std::byte* row, float* __restrict target) const {
  const auto* __restrict bytes = reinterpret_cast<const uint8_t*>(row + offset_);
  const int64_t count = elements_;
  if (divide_) {
    for (int64_t i = 0; i < count; ++i) target[i] = static_cast<float>(bytes[i]) / 255;
  } else if (type_ == DType::kFloat32) {
    std::memcpy(target, bytes, bytes_);
  } else {
    ConvertToFloat(type_, row + offset_, count, target);
  }
}

inline void FieldWriter::Finish(float* __restrict values) const {
  const int64_t channels = std::ssize(scales_);
  if (channels == elements_) {
    for (int64_t i = 0; i < channels; ++i) values[i] = (values[i] - means_[i]) * scales_[i];
  } else {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float mean = means_[channel];
      const float scale = scales_[channel];
      const int64_t count = elements_ / channels;
      for (float& value : std::span(values + channel * count, count))
        value = (value - mean) * scale;
    }
  }
  if (negative_as_zero_) {
    for (float& value : std::span(values, elements_)) value = std::max(value, 0.0F);
  }
}

void FieldWriter::Augment(int64_t epoch, int64_t example, const float* __restrict source,
                          float* __restrict target) const {
  const RandomWords words = Random(key_, epoch, example);
  const auto shift = [&](uint32_t word) { return (int64_t{word} * (2 * crop_ + 1) >> 32) - crop_; };
  const int64_t down = shift(words[0]);
  const int64_t right = shift(words[1]);
  const bool mirror = flip_ && words[2] % 2 == 1;
  const int64_t height = shape_[1];
  const int64_t width = shape_[2];
  // Each line keeps `count` pixels, which move from `from` to `to`.
  const int64_t count = width - std::abs(right);
  const int64_t from = std::max<int64_t>(right, 0);
  const int64_t to = std::max<int64_t>(mirror ? right : -right, 0);
  std::fill_n(target, elements_, 0.0F);
  for (int64_t plane = 0; plane < shape_[0] * height; plane += height) {
    for (int64_t y = std::max<int64_t>(-down, 0); y < std::min(height, height - down); ++y) {
      const float* in = source + (plane + y + down) * width + from;
      float* out = target + (plane + y) * width + to;
      if (mirror) {
        std::reverse_copy(in, in + count, out);
      } else {
        std::copy_n(in, count, out);
      }
    }
  }
}

void FieldWriter::Write(std::span<const std::byte* const> rows, std::span<const int64_t> examples,
                        int64_t epoch, float* target) {
  for (size_t i = 0; i < rows.size(); ++i, target += elements_) {
    PrefetchAhead(rows, i, offset_, bytes_);
    Convert(rows[i], scratch_.empty() ? target : scratch_.data());
    if (!scratch_.empty()) Augment(epoch, examples[i], scratch_.data(), target);
    Finish(target);
  }
}

void FieldWriter::WritePlain(const std::byte* row, float* target) const {
  Convert(row, target);
  Finish(target);
}

}  // namespace oarlock::data
