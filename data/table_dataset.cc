#include "data/table_dataset.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <functional>
#include <optional>
#include <thread>

#include "base/suggest.h"
#include "data/field_writer.h"
#include "data/id_writer.h"
#include "data/recipe.h"

namespace oarlock::data {
namespace {

using Summary = Slice;

// The most numbers that opening goes through to leave a holdout out of their statistics.
constexpr int64_t kMostScanned = int64_t{1} << 24;

// Where a field is stored.
struct StoredField {
  int chain;
  int slice;
  // The first for numbers, the second for ids.
  FieldWriter writer;
  std::optional<IdWriter> id_writer;
};

class TableDataset final : public Dataset {
 public:
  TableDataset(std::vector<TableChain> chains, std::vector<Field> fields,
               std::vector<StoredField> storage, const Subset& subset, Order order)
      : chains_(std::move(chains)),
        fields_(std::move(fields)),
        storage_(std::move(storage)),
        subset_(subset),
        order_(std::move(order)) {
    for (const TableChain& chain : chains_) chain.AddTo(identity_);
    identity_.set_rows(subset_.size());
  }

  int64_t rows() const override { return subset_.size(); }
  const std::vector<Field>& fields() const override { return fields_; }
  const proto::DataIdentity& identity() const override { return identity_; }

  Status RequireClasses(const std::string& field, int64_t classes) override {
    ASSIGN_OR_RETURN(const size_t index, FindField(field));
    ASSIGN_OR_RETURN(const Summary summary, SummaryOf(index));
    const auto bound = static_cast<double>(classes);
    if (summary.least() >= 0 && summary.greatest() < bound && !summary.has_fractions()) {
      return OkStatus();
    }
    return Require(
        index, fmt::format("a class number from 0 to {}", classes - 1),
        [&](float value) { return value >= 0 && value < bound && value == std::floor(value); });
  }

  Status RequireBinary(const std::string& field) override {
    ASSIGN_OR_RETURN(const size_t index, FindField(field));
    ASSIGN_OR_RETURN(const Summary summary, SummaryOf(index));
    if (summary.least() >= 0 && summary.greatest() <= 1) return OkStatus();
    const bool signs = summary.least() == -1 && !summary.has_zeros() && !summary.has_fractions();
    if (signs && summary.greatest() <= 1) {
      storage_[index].writer.ReadNegativeAsZero();
      return OkStatus();
    }
    return Require(index, "from 0 to 1, or else always -1 or +1", [&](float value) {
      return signs ? std::abs(value) == 1 : value >= 0 && value <= 1;
    });
  }

  Status Read(const Range& range, std::span<float* const> tensors,
              std::span<IdBatch* const> ids) override {
    OARLOCK_CHECK(tensors.size() == fields_.size() &&
                  (ids.empty() || ids.size() == tensors.size()));
    for (IdBatch* batch : ids) {
      if (batch != nullptr) IdWriter::Clear(*batch);
    }
    if (range.rows > 0) EnterWindow(order_.WindowAt(range.epoch, range.begin));
    // Few enough that a group's rows stay in the cache from one field to the next.
    constexpr int64_t kGroup = 256;
    std::array<int64_t, kGroup> example_space;
    std::array<const std::byte*, kGroup> row_space;
    for (int64_t done = 0; done < range.rows; done += kGroup) {
      const auto examples = std::span(example_space).first(std::min(kGroup, range.rows - done));
      const auto rows = std::span(row_space).first(examples.size());
      order_.Fill(range.epoch, range.begin + done, examples);
      for (int64_t& example : examples) example = subset_.Row(example);
      for (int chain = 0; chain < std::ssize(chains_); ++chain) {
        RETURN_IF_ERROR(chains_[chain].Find(examples, rows));
        for (size_t field = 0; field < fields_.size(); ++field) {
          auto& [stored_chain, slice, writer, id_writer] = storage_[field];
          if (stored_chain != chain) continue;
          if (id_writer && !ids.empty() && ids[field] != nullptr) {
            RETURN_IF_ERROR(id_writer->Append(rows, *ids[field]));
          } else if (!id_writer && tensors[field] != nullptr) {
            writer.Write(rows, examples, range.epoch, tensors[field] + done * writer.elements());
          }
        }
      }
    }
    return OkStatus();
  }

  // Gives the fields to standardize their statistics. `row_elements` is the size of an example.
  Status Measure(int64_t row_elements) {
    const int64_t all_rows = chains_[0].rows();
    const bool scan = rows() < all_rows && all_rows <= kMostScanned / row_elements;
    for (size_t i = 0; i < fields_.size(); ++i) {
      if (!fields_[i].standardize) continue;
      ASSIGN_OR_RETURN(const Summary moments, scan ? ScanMoments(i) : IndexedMoments(i));
      fields_[i].mean.assign(moments.means().begin(), moments.means().end());
      for (const double squares : moments.squares()) {
        fields_[i].variance.push_back(static_cast<float>(
            std::min<double>(squares / static_cast<double>(scan ? rows() : all_rows), FLT_MAX)));
      }
    }
    return OkStatus();
  }

 private:
  using Visitor = std::function<Status(const Table&, int64_t row, std::span<const float>)>;

  StatusOr<size_t> FindField(const std::string& name) const {
    std::vector<std::string> names;
    for (const Field& field : fields_) {
      if (field.name == name && field.is_ids) {
        return BadInput("input '{}' holds ids, but numbers are needed; give it 'type: label'",
                        name);
      }
      if (field.name == name) return names.size();
      names.push_back(field.name);
    }
    return BadInput("the data has no input '{}'{}", name, Suggestion(name, names));
  }

  // Goes through one field of all the files' rows, held out or not.
  Status Scan(size_t field, const Visitor& visit) const {
    const StoredField& storage = storage_[field];
    std::vector<float> values(storage.writer.elements());
    for (const auto& table : chains_[storage.chain].tables()) {
      for (int64_t row = 0; row < table->index().rows(); ++row) {
        ASSIGN_OR_RETURN(const std::byte* bytes, table->Row(row));
        storage.writer.WritePlain(bytes, values.data());
        RETURN_IF_ERROR(visit(*table, row, values));
      }
    }
    return OkStatus();
  }

  Summary IndexedMoments(size_t field) const {
    Summary moments;
    int64_t count = 0;
    for (const auto& table : chains_[storage_[field].chain].tables()) {
      MergeMoments(table->index().slices(storage_[field].slice), table->index().rows(), count,
                   moments);
      count += table->index().rows();
    }
    return moments;
  }

  // Of the subset alone.
  StatusOr<Summary> ScanMoments(size_t field) const {
    Summary moments;
    int64_t row = 0;
    int64_t count = 0;
    RETURN_IF_ERROR(Scan(field, [&](const Table&, int64_t, std::span<const float> values) {
      if (count < rows() && subset_.Row(count) == row++) AddMoments(values, count++, moments);
      return OkStatus();
    }));
    return moments;
  }

  StatusOr<Summary> SummaryOf(size_t field) const {
    const StoredField& storage = storage_[field];
    Summary summary;
    ClearSummary(summary);
    if (fields_[field].is_label && !storage.writer.normalizes()) {
      for (const auto& table : chains_[storage.chain].tables()) {
        MergeSummary(table->index().slices(storage.slice), summary);
      }
      return summary;
    }
    RETURN_IF_ERROR(Scan(field, [&](const Table&, int64_t, std::span<const float> values) {
      Summarize(values, summary);
      return OkStatus();
    }));
    return summary;
  }

  Status Require(size_t field, std::string_view wanted,
                 const std::function<bool(float)>& good) const {
    return Scan(field, [&](const Table& table, int64_t row, std::span<const float> values) {
      const auto bad = std::ranges::find_if_not(values, good);
      if (bad == values.end()) return OkStatus();
      return BadInput("{}: input '{}' is {}, but must be {}",
                      table.Place(row, storage_[field].slice, bad - values.begin()),
                      fields_[field].name, *bad, wanted);
    });
  }

  // Where the data is larger than a window, a thread lets go of the last one and brings in the
  // next.
  void EnterWindow(int64_t window) {
    if (window == window_ || order_.windows_per_epoch() == 1) return;
    std::vector<RowSpan> last = window_ < 0 ? std::vector<RowSpan>() : order_.RowsOf(window_);
    window_ = window;
    prefetcher_ = {};
    prefetcher_ = std::jthread([this, last = std::move(last),
                                next = order_.RowsOf(window + 1)](const std::stop_token& stop) {
      for (const RowSpan rows : last) Hint(&Table::Release, rows);
      for (size_t i = 0; i < next.size() && !stop.stop_requested(); ++i) {
        Hint(&Table::Warm, next[i]);
      }
    });
  }

  void Hint(void (Table::*hint)(RowSpan), RowSpan examples) const {
    const RowSpan rows{subset_.Row(examples.begin), subset_.Row(examples.end - 1) + 1};
    for (const TableChain& chain : chains_) chain.Hint(hint, rows);
  }

  std::vector<TableChain> chains_;
  std::vector<Field> fields_;
  std::vector<StoredField> storage_;
  Subset subset_;
  Order order_;
  proto::DataIdentity identity_;
  int64_t window_ = -1;
  // Last, so that it stops first.
  std::jthread prefetcher_;
};

Field FieldOf(const proto::Input& input, const Slice& slice) {
  const bool has_values = slice.kind() == Slice::WEIGHTED_LISTS;
  return {.name = input.name(),
          .shape = ShapeOf(slice),
          .is_label = IsLabel(input),
          .is_ids = IsIds(input),
          .is_list = has_values || slice.kind() == Slice::LISTS,
          .has_values = has_values,
          .standardize = Has(input, proto::Input::STANDARDIZE)};
}

// The mean size of a row that has ids, in 32-bit words, however the rows are split into files.
int64_t MeanWords(const TableChain& chain) {
  int64_t list_bytes = 0;
  for (const auto& table : chain.tables()) list_bytes += table->index().list_bytes();
  return (RowBytes(chain.tables().front()->index()) + list_bytes / chain.rows()) / sizeof(uint32_t);
}

}  // namespace

StatusOr<std::unique_ptr<Dataset>> MakeDataset(const proto::Data& data,
                                               std::vector<TableChain> chains, const Subset& subset,
                                               bool training, uint64_t seed) {
  const FieldWriter::Options options{
      data.format() == proto::Data::IDX || data.format() == proto::Data::CIFAR, training, seed};
  std::vector<Field> fields;
  std::vector<StoredField> storage;
  int64_t row_elements = 0;
  for (const proto::Input& input : data.inputs()) {
    for (int chain = 0; chain < std::ssize(chains); ++chain) {
      const std::vector<proto::Input>& held = chains[chain].inputs();
      const int slice = std::ranges::find(held, input.name(), &proto::Input::name) - held.begin();
      if (slice == std::ssize(held)) continue;
      const proto::TableIndex& index = chains[chain].tables().front()->index();
      fields.push_back(FieldOf(input, index.slices(slice)));
      StoredField& stored = storage.emplace_back(StoredField{chain, slice});
      if (IsIds(input)) {
        stored.id_writer.emplace(index, slice);
      } else {
        ASSIGN_OR_RETURN(stored.writer, FieldWriter::Make(input, index, slice, options));
        row_elements += stored.writer.elements();
      }
    }
  }
  const bool has_ids = std::ranges::any_of(fields, &Field::is_ids);
  if (has_ids) row_elements = MeanWords(chains[0]);
  Order order(subset.size(), Order::SizesFor(row_elements, has_ids), training && data.shuffle(),
              seed);
  auto dataset = std::make_unique<TableDataset>(std::move(chains), std::move(fields),
                                                std::move(storage), subset, std::move(order));
  if (training) RETURN_IF_ERROR(dataset->Measure(row_elements));
  return dataset;
}

}  // namespace oarlock::data
