#include "data/synthetic.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/threads.h"

namespace oarlock::data {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 32;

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
    ThreadPool(AvailableCpus()).ParallelFor(CeilDiv(index_.rows(), task_rows), [&](int64_t task) {
      const RowSpan rows{task * task_rows, std::min((task + 1) * task_rows, index_.rows())};
      for (int slice = 0; slice < index_.slices_size(); ++slice) Fill(rows, slice);
    });
    return OkStatus();
  }

  void Fill(RowSpan rows, int slice) {
    const int64_t count = ElementCount(ShapeOf(index_.slices(slice)));
    const int64_t classes = data_.inputs(slice).classes();
    const uint64_t key = StreamKey(key_, std::to_string(slice));
    std::byte* start = pool_.get() + RowBytes(index_, slice);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      auto* values = reinterpret_cast<float*>(start + row * row_bytes_);
      if (classes == 0) FillNormal(key, row * count, count, 1, values);
      for (int64_t i = 0; classes > 0 && i < count; ++i) {
        values[i] = static_cast<float>(Random(key, row, i)[0] * classes >> 32);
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
    proto::TableIndex::Slice& slice = *index.add_slices();
    *slice.mutable_shape() = input.shape();
    if (input.shape().empty()) slice.add_shape(1);
    const StatusOr<int64_t> elements = CheckedElements(ShapeOf(slice));
    RETURN_IF_ERROR(WithContext(elements.status(), input.location()));
    width += *elements;
    const bool normal = input.classes() == 0;
    slice.set_least(normal ? -INFINITY : 0);
    slice.set_greatest(normal ? INFINITY : static_cast<float>(input.classes() - 1));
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
