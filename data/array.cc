#include "data/array.h"

#include <cfloat>
#include <cstring>

#include "data/array_header.h"
#include "data/columns.h"

namespace oarlock::data {
namespace {

template <size_t Size>
void ReverseEach(std::span<std::byte> bytes) {
  for (size_t i = 0; i < bytes.size(); i += Size) std::reverse(&bytes[i], &bytes[i] + Size);
}

// Reads an array a tile of whole rows at a time, as little-endian elements in row-major order.
class TileReader {
 public:
  // The header's shape is within the limit.
  TileReader(InputStream& stream, const ArrayHeader& header)
      : stream_(stream),
        header_(header),
        element_bytes_(SizeOf(header.type)),
        width_(ElementCount(header.row_shape)),
        row_bytes_(width_ * element_bytes_),
        start_(stream.position()) {}

  // Empty at the end.
  StatusOr<std::span<std::byte>> Next() {
    const int64_t tile_bytes = header_.fortran_order ? 32 << 20 : 256 << 10;
    const int64_t rows = std::min(std::max<int64_t>(1, tile_bytes / row_bytes_),
                                  header_.rows.value_or(INT64_MAX) - done_);
    if (rows == 0) {
      RETURN_IF_ERROR(ExpectEnd());
      return std::span<std::byte>();
    }
    tile_.resize(rows * row_bytes_);
    RETURN_IF_ERROR(header_.fortran_order ? ReadColumns(rows) : ReadRows());
    done_ += std::ssize(tile_) / row_bytes_;
    if (header_.big_endian && element_bytes_ > 1) {
      (element_bytes_ == 2   ? ReverseEach<2>
       : element_bytes_ == 4 ? ReverseEach<4>
                             : ReverseEach<8>)(tile_);
    }
    return std::span(tile_);
  }

 private:
  Status ReadRows() {
    ASSIGN_OR_RETURN(const size_t count, stream_.Read(tile_));
    const int64_t row = done_ + count / row_bytes_;
    if (header_.rows && count < tile_.size()) {
      return BadInput("{}: is cut short in row {}, at byte {}; its header promises {} rows",
                      stream_.path(), row, stream_.position(), *header_.rows);
    }
    if (count % row_bytes_ != 0) {
      return BadInput(
          "{}: is cut short in row {}, at byte {}, or is not one of the .bin files of CIFAR-10's "
          "binary version, whose rows have {} bytes",
          stream_.path(), row, stream_.position(), row_bytes_);
    }
    tile_.resize(count);
    return OkStatus();
  }

  Status ReadColumns(int64_t rows) {
    if (stream_.gzipped()) {
      return BadInput("{}: an array in Fortran order cannot be read gzipped; gunzip it",
                      stream_.path());
    }
    std::vector<std::byte> column(rows * element_bytes_);
    const bool fits = *header_.rows <= INT64_MAX / 2 / row_bytes_;
    for (int64_t stored = 0; stored < width_; ++stored) {
      if (fits) stream_.Seek(start_ + (stored * *header_.rows + done_) * element_bytes_);
      ASSIGN_OR_RETURN(const size_t count, stream_.Read(column));
      if (!fits || count < column.size()) {
        return BadInput("{}: is cut short; its header promises {} rows", stream_.path(),
                        *header_.rows);
      }
      int64_t index = 0;
      for (int64_t rest = stored; const int64_t size : header_.row_shape) {
        index = index * size + rest % size;
        rest /= size;
      }
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(&tile_[row * row_bytes_ + index * element_bytes_],
                    &column[row * element_bytes_], element_bytes_);
      }
    }
    return OkStatus();
  }

  // This also brings a gzip stream to its checksum.
  Status ExpectEnd() {
    std::string extra;
    ASSIGN_OR_RETURN(const bool more, stream_.Append(1, extra));
    if (!more) return OkStatus();
    return BadInput("{}: goes on at byte {}, after the {} rows that its header promises",
                    stream_.path(), stream_.position() - 1, done_);
  }

  InputStream& stream_;
  const ArrayHeader& header_;
  int64_t element_bytes_;
  int64_t width_;
  int64_t row_bytes_;
  int64_t start_;
  int64_t done_ = 0;
  std::vector<std::byte> tile_;
};

// Neighbouring columns of one input.
struct Run {
  const proto::Input* input;
  int64_t first;
  int64_t count;
};

std::vector<Run> RunsOf(const std::vector<Selection>& selections) {
  std::vector<Run> runs;
  for (const Selection& selection : selections) {
    for (const int32_t column : selection.columns) {
      if (runs.empty() || runs.back().input != selection.input ||
          runs.back().first + runs.back().count != column) {
        runs.push_back({selection.input, column, 0});
      }
      ++runs.back().count;
    }
  }
  return runs;
}

// Returns the index of the first value that is of no use, or else the size.
int64_t FinishValues(const proto::Input& input, std::span<float> values) {
  int unusual = 0;
  for (const float value : values) unusual |= static_cast<int>(!(std::abs(value) <= FLT_MAX));
  const bool log1p = Has(input, proto::Input::LOG1P);
  if (unusual == 0 && !log1p) return std::ssize(values);
  for (float& value : values) {
    if (std::isnan(value) && input.has_missing()) value = static_cast<float>(input.missing());
    if (!std::isfinite(value)) return &value - values.data();
    if (log1p) value = Log1p(value);
  }
  return std::ssize(values);
}

// A CIFAR row is the label and then the image.
Recipe WithCifarColumns(Recipe recipe) {
  for (proto::Input& input : *recipe.data.mutable_inputs()) {
    input.add_columns(IsLabel(input) ? "0" : "1..3072");
    if (!IsLabel(input) && input.shape().empty()) {
      for (const int64_t size : {3, 32, 32}) input.add_shape(size);
    }
  }
  return recipe;
}

Status CopyRows(InputStream& stream, const ArrayHeader& header,
                const std::vector<Selection>& selections, BlockWriter& writer) {
  const bool keep_bytes =
      SizeOf(header.type) == 1 && std::ranges::all_of(selections, [](const Selection& selection) {
        return !Has(*selection.input, proto::Input::LOG1P);
      });
  writer.SetLayout(keep_bytes ? header.type : DType::kFloat32, selections);
  const std::vector<Run> runs = RunsOf(selections);
  const int64_t element_bytes = SizeOf(header.type);
  const int64_t row_bytes = ElementCount(header.row_shape) * element_bytes;
  constexpr size_t kBatchElements = 1 << 16;

  TileReader reader(stream, header);
  std::vector<std::byte> bytes;
  std::vector<float> floats;
  for (int64_t row = 0;;) {
    ASSIGN_OR_RETURN(std::span<std::byte> tile, reader.Next());
    if (tile.empty()) return OkStatus();
    for (; !tile.empty(); tile = tile.subspan(row_bytes), ++row) {
      for (const Run& run : runs) {
        const std::byte* source = &tile[run.first * element_bytes];
        if (keep_bytes) {
          bytes.insert(bytes.end(), source, source + run.count);
          continue;
        }
        floats.resize(floats.size() + run.count);
        const std::span<float> values = std::span(floats).last(run.count);
        ConvertToFloat(header.type, source, run.count, values.data());
        if (const int64_t bad = FinishValues(*run.input, values); bad < run.count) {
          return BadInput("{}: row {}, column {}: input '{}' needs a finite float32, not {}{}",
                          stream.path(), row, run.first + bad, run.input->name(), values[bad],
                          std::isnan(values[bad]) ? "; in npy data, 'missing' replaces it" : "");
        }
      }
      if (bytes.size() + floats.size() >= kBatchElements || std::ssize(tile) == row_bytes) {
        RETURN_IF_ERROR(
            writer.Append(keep_bytes ? Bytes(bytes) : std::as_bytes(std::span(floats))));
        bytes.clear();
        floats.clear();
      }
    }
  }
}

}  // namespace

Status ParseArray(const std::string& path, const Recipe& recipe, BlockWriter& writer) {
  const proto::Data::Format format = recipe.data.format();
  ASSIGN_OR_RETURN(InputStream stream, InputStream::Open(path));
  ASSIGN_OR_RETURN(ArrayHeader header, ReadArrayHeader(format, stream));
  // An empty array may have any shape.
  if (header.rows == 0) return TileReader(stream, {.rows = 0}).Next().status();
  if (header.row_shape.empty()) header.row_shape = {1};
  const Recipe full = format == proto::Data::CIFAR ? WithCifarColumns(recipe) : recipe;
  const auto selections = Select(full, header.row_shape, {});
  RETURN_IF_ERROR(WithContext(selections.status(), path));
  return CopyRows(stream, header, *selections, writer);
}

}  // namespace oarlock::data
