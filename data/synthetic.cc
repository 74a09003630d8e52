#include "data/synthetic.h"

#include <numeric>

#include "base/memory.h"
#include "base/random.h"
#include "base/threads.h"

namespace oarlock::data {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 32;

bool IsNormal(const proto::Input& input) { return input.classes() == 0 && !input.has_rate(); }

// Draws from [0, count), the k-th most common with a frequency in proportion to k^-exponent, by
// Walker's alias method.
class Zipf {
 public:
  Zipf(int64_t count, double exponent) : bins_(count) {
    // A prime above any count, which scatters the common ones.
    const auto value_of = [&](int64_t rank) {
      return static_cast<uint32_t>(rank * 2654435761 % count);
    };
    std::vector<double> weights(count);
    for (int64_t rank = 0; rank < count; ++rank) weights[rank] = std::pow(rank + 1, -exponent);
    const double mean =
        std::accumulate(weights.begin(), weights.end(), 0.0) / static_cast<double>(count);
    // The weights fall, so the light ones are filled from the end, each from the lightest heavy
    // one.
    int64_t heavy = std::ranges::count_if(weights, [&](double weight) { return weight >= mean; });
    for (int64_t rank = count - 1; rank >= 0; --rank) {
      Bin& bin = bins_[value_of(rank)] = {0, value_of(rank)};
      heavy = std::min(heavy, rank);
      if (heavy == 0) continue;
      bin = {static_cast<uint32_t>(std::min(weights[rank] / mean, 1.0) * UINT32_MAX),
             value_of(heavy - 1)};
      weights[heavy - 1] -= mean - weights[rank];
      if (weights[heavy - 1] < mean) --heavy;
    }
  }

  uint32_t Draw(uint32_t first_word, uint32_t second_word) const {
    const uint32_t value = first_word * bins_.size() >> 32;
    // A mask, since no branch could be predicted.
    const uint32_t keep = -static_cast<uint32_t>(second_word < bins_[value].threshold);
    return (value & keep) | (bins_[value].alias & ~keep);
  }

 private:
  struct Bin {
    uint32_t threshold;
    uint32_t alias;
  };

  std::vector<Bin> bins_;
};

class SyntheticTable final : public Table {
 public:
  SyntheticTable(proto::Data data, proto::TableIndex index, uint64_t key)
      : data_(std::move(data)), index_(std::move(index)), row_bytes_(RowBytes(index_)), key_(key) {}

  const std::string& path() const override { return path_; }
  const proto::TableIndex& index() const override { return index_; }

  StatusOr<const std::byte*> Row(int64_t row) override {
    if (pool_ == nullptr) RETURN_IF_ERROR(Generate());
    return pool_.get() + row * row_bytes_;
  }

  std::string Place(int64_t row, int slice, int64_t /*element*/) const override {
    return fmt::format("{}: synthetic row {}", data_.inputs(slice).location(), row);
  }

 private:
  Status Generate() {
    ASSIGN_OR_RETURN(pool_, AllocateHost(index_.rows() * row_bytes_));
    const int64_t task_rows = CeilDiv(int64_t{1} << 18, row_bytes_);
    ThreadPool pool(AvailableCpus());
    for (int slice = 0; slice < index_.slices_size(); ++slice) {
      const proto::Input& input = data_.inputs(slice);
      const Zipf zipf(IsIds(input) ? input.classes() : 1, input.zipf());
      pool.ParallelFor(CeilDiv(index_.rows(), task_rows), [&](int64_t task) {
        const RowSpan rows{task * task_rows, std::min((task + 1) * task_rows, index_.rows())};
        IsIds(input) ? FillIds(rows, slice, zipf) : Fill(rows, slice);
      });
    }
    return OkStatus();
  }

  void FillIds(RowSpan rows, int slice, const Zipf& zipf) {
    const int64_t slots = index_.slices(slice).shape(0);
    const uint64_t classes = data_.inputs(slice).classes();
    const uint64_t key = StreamKey(key_, std::to_string(slice));
    std::byte* start = pool_.get() + RowBytes(index_, slice);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      std::byte* target = start + row * row_bytes_;
      RandomWords words{};
      for (int64_t slot = 0; slot < slots; ++slot) {
        if (slot % 2 == 0) words = Random(key, row, slot);
        const uint64_t id = slot * classes + zipf.Draw(words[slot % 2], words[slot % 2 + 2]);
        target = Store(id, target);
      }
      for (int64_t slot = 0; slot < slots; slot += kFlagBits) target = Store(UINT32_MAX, target);
    }
  }

  void Fill(RowSpan rows, int slice) {
    const int64_t count = ElementCount(ShapeOf(index_.slices(slice)));
    const proto::Input& input = data_.inputs(slice);
    const uint64_t key = StreamKey(key_, std::to_string(slice));
    std::byte* start = pool_.get() + RowBytes(index_, slice);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      auto* values = reinterpret_cast<float*>(start + row * row_bytes_);
      if (IsNormal(input)) FillNormal(key, row * count, count, 1, values);
      for (int64_t i = 0; !IsNormal(input) && i < count; ++i) {
        const uint32_t word = Random(key, row, i)[0];
        values[i] = input.has_rate() ? static_cast<float>(UnitFloat(word) < input.rate())
                                     : static_cast<float>(word * input.classes() >> 32);
      }
    }
  }

  std::string path_ = "synthetic data";
  proto::Data data_;
  proto::TableIndex index_;
  int64_t row_bytes_;
  uint64_t key_;
  Memory pool_;
};

}  // namespace

StatusOr<std::unique_ptr<Table>> MakeSynthetic(const Recipe& recipe, int64_t rows, uint64_t key) {
  proto::TableIndex index;
  index.set_rows(rows);
  index.set_element_type(static_cast<int>(DType::kFloat32));
  int64_t width = 0;
  for (const proto::Input& input : recipe.data.inputs()) {
    Slice& slice = *index.add_slices();
    *slice.mutable_shape() = input.shape();
    if (input.shape().empty()) slice.add_shape(1);
    const StatusOr<int64_t> elements = CheckedElements(ShapeOf(slice));
    RETURN_IF_ERROR(WithContext(elements.status(), input.location()));
    if (IsIds(input) && slice.shape_size() > 1) {
      return BadInput("{}: the shape of ids is one number, their slots", input.location());
    }
    if (IsIds(input)) slice.set_kind(Slice::IDS);
    width += IsIds(input) ? 2 * *elements : *elements;
    const bool normal = IsNormal(input);
    slice.set_least(normal ? -INFINITY : 0);
    slice.set_greatest(normal ? INFINITY
                              : static_cast<float>(input.has_rate() ? 1 : input.classes() - 1));
    slice.set_has_fractions(normal);
    slice.set_has_zeros(true);
  }
  if (width > kMostElements / rows) {
    return BadInput("{}: {} examples of {} numbers are over the limit of {} numbers in memory",
                    recipe.data.location(), rows, width, kMostElements);
  }
  index.add_checksums(StreamKey(key, index.SerializeAsString()));
  return std::make_unique<SyntheticTable>(recipe.data, std::move(index), key);
}

}  // namespace oarlock::data
