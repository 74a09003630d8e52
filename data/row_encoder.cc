#include "data/row_encoder.h"

#include <absl/strings/ascii.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "data/cell_reader.h"
#include "data/csv_records.h"

namespace oarlock::data {
namespace {

using MaybeFault = std::optional<RowEncoder::Fault>;

constexpr uint32_t kMostListed = uint32_t{1} << 20;
// Leaves room for one more list in a row's 32-bit offsets.
constexpr size_t kMostRowBytes = size_t{1} << 31;

// Checkpoints depend on it: docs/data.md has test vectors.
uint64_t Hash(std::string_view text, uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

}  // namespace

class RowEncoder::SliceEncoder {
 public:
  SliceEncoder(const proto::Data& data, const Selection& selection, size_t offset)
      : selection_(selection),
        input_(*selection.input),
        reader_(data, input_),
        offset_(offset),
        elements_(ElementCount(selection.shape)) {
    for (const Column& column : selection.named) sources_.push_back(SourceOf(column));
    for (const std::vector<Column>& cross : selection.crosses) {
      std::vector<Source>& members = crosses_.emplace_back();
      for (const Column& column : cross) members.push_back(SourceOf(column));
    }
  }

  MaybeFault Put(Cells cells, RowBuffer& rows) const {
    if (selection_.kind == Slice::IDS) return PutIds(cells, rows.row() + offset_);
    if (selection_.kind != Slice::NUMBERS) {
      Words entries;
      return PutLists(rows, [&](int32_t column) { return Split(cells[column], entries); });
    }
    std::byte* target = rows.row() + offset_;
    for (const int32_t column : selection_.columns) {
      const float value = reader_.Number(cells[column]);
      if (!std::isfinite(value)) return BadCell(column, cells[column]);
      target = Store(value, target);
    }
    return {};
  }

  MaybeFault Put(std::span<const Words> slots, RowBuffer& rows) const {
    if (selection_.kind != Slice::NUMBERS) {
      return PutLists(rows, [&](int32_t column) { return Cells(slots[column]); });
    }
    const size_t count = elements_ / selection_.columns.size();
    std::byte* target = rows.row() + offset_;
    for (const int32_t column : selection_.columns) {
      const Words& words = slots[column];
      if (!words.empty() && words.size() != count) {
        return Fault{&input_, column, words.back(),
                     fmt::format("has {} numbers, but the 'shape' of input '{}' gives it {}",
                                 words.size(), input_.name(), count)};
      }
      for (size_t i = 0; i < count; ++i) {
        const std::string_view word = words.empty() ? std::string_view() : words[i];
        const float value = reader_.Number(word);
        if (!std::isfinite(value)) return BadCell(column, word);
        target = Store(value, target);
      }
    }
    return {};
  }

 private:
  struct Source {
    int32_t column;
    // Or else it is a raw id, or a number to bucket.
    bool is_text;
    uint64_t seed;
    // The id of each.
    std::vector<uint64_t> buckets;
  };

  Source SourceOf(const Column& column) const {
    const bool is_text =
        reader_.hashes_text() || std::ranges::count(selection_.columns, column.index) == 0;
    const std::string& given = input_.namespace_();
    Source source{column.index, is_text,
                  Hash(given.empty() ? absl::AsciiStrToLower(column.name) : given, 0)};
    for (int i = 0; !input_.boundaries().empty() && i <= input_.boundaries_size(); ++i) {
      source.buckets.push_back(Hash(std::to_string(i), source.seed));
    }
    return source;
  }

  [[gnu::noinline]] Fault BadCell(int32_t column, std::string_view cell) const {
    return {&input_, column, cell, reader_.Complaint(cell)};
  }

  // False if the text is at fault.
  bool FindId(const Source& source, std::string_view text, uint64_t& id) const {
    if (source.is_text) {
      id = Hash(text, source.seed);
      return true;
    }
    if (source.buckets.empty()) {
      const std::optional<uint64_t> raw = CellReader::RawId(text);
      id = raw.value_or(0);
      return raw.has_value();
    }
    const int64_t bucket = reader_.Bucket(text);
    if (bucket >= 0) id = source.buckets[bucket];
    return bucket >= 0;
  }

  // The input's own columns have passed, so no cell is at fault.
  [[gnu::noinline]] std::optional<uint64_t> CrossOf(const std::vector<Source>& members,
                                                    Cells cells) const {
    thread_local std::vector<uint64_t> ids;
    ids.resize(members.size());
    for (size_t i = 0; i < members.size(); ++i) {
      const std::string_view cell = cells[members[i].column];
      if (reader_.IsMissing(cell) || !FindId(members[i], cell, ids[i])) return {};
    }
    return XXH3_64bits(ids.data(), ids.size() * sizeof(uint64_t));
  }

  // Flattened, since a call costs as much as the hash of a short text.
  [[gnu::flatten]] MaybeFault PutIds(Cells cells, std::byte* target) const {
    std::byte* flags = target + elements_ * sizeof(uint64_t);
    uint32_t word = 0;
    size_t slot = 0;
    const auto put = [&](uint64_t id, bool present) {
      target = Store(id, target);
      word |= static_cast<uint32_t>(present) << slot % kFlagBits;
      if (++slot % kFlagBits == 0) flags = Store(std::exchange(word, 0), flags);
    };
    for (const Source& source : sources_) {
      const std::string_view cell = cells[source.column];
      const bool present = !reader_.IsMissing(cell);
      uint64_t id = 0;
      if (present && !FindId(source, cell, id)) return BadCell(source.column, cell);
      put(id, present);
    }
    for (const std::vector<Source>& members : crosses_) {
      const std::optional<uint64_t> id = CrossOf(members, cells);
      put(id.value_or(0), id.has_value());
    }
    if (slot % kFlagBits != 0) Store(word, flags);
    return {};
  }

  // Stops soon after the limit.
  Cells Split(std::string_view cell, Words& entries) const {
    entries.clear();
    while (!cell.empty() && entries.size() <= kMostListed) {
      const size_t end = input_.split().empty() ? cell.size() : cell.find(input_.split()[0]);
      const std::string_view entry = Trimmed(cell.substr(0, end));
      if (!entry.empty()) entries.push_back(entry);
      cell.remove_prefix(std::min(end, cell.size() - 1) + 1);
    }
    return entries;
  }

  template <typename EntriesOf>
  MaybeFault PutLists(RowBuffer& rows, EntriesOf entries_of) const {
    size_t at = offset_;
    Store<uint32_t>(rows.row_size(), rows.row() + at);
    for (const Source& source : sources_) {
      const Cells entries = entries_of(source.column);
      if (entries.size() > kMostListed || rows.row_size() > kMostRowBytes) {
        return Fault{&input_, source.column, entries.empty() ? std::string_view() : entries.back(),
                     fmt::format("is over the limit of {} ids in a list, or {} GiB in a row",
                                 kMostListed, kMostRowBytes >> 30)};
      }
      uint32_t count = 0;
      for (const std::string_view entry : entries) {
        if (reader_.IsMissing(entry)) continue;
        if (MaybeFault fault = Append(source, entry, rows)) return fault;
        ++count;
      }
      Store(count, rows.row() + (at += sizeof(uint32_t)));
    }
    return {};
  }

  MaybeFault Append(const Source& source, std::string_view entry, RowBuffer& rows) const {
    const bool weighted = selection_.kind == Slice::WEIGHTED_LISTS;
    std::string_view text = entry;
    float weight = 0;
    if (weighted) {
      const size_t mark = entry.rfind(input_.weights()[0]);
      text = Trimmed(entry.substr(0, mark));
      if (mark == std::string_view::npos || text.empty()) {
        return Fault{
            &input_, source.column, entry,
            fmt::format("needs entries such as '7{}0.5', not {}", input_.weights(), Quote(entry))};
      }
      const std::string_view number = Trimmed(entry.substr(mark + 1));
      if (weight = reader_.Parse(number); !std::isfinite(weight)) {
        return Fault{&input_, source.column, entry,
                     fmt::format("needs a finite number after the '{}' in {}", input_.weights(),
                                 Quote(entry))};
      }
    }
    uint64_t id = 0;
    if (!FindId(source, text, id)) return BadCell(source.column, text);
    rows.Append(id);
    if (weighted) rows.Append(weight);
    return {};
  }

  const Selection& selection_;
  const proto::Input& input_;
  CellReader reader_;
  size_t offset_;
  size_t elements_;
  std::vector<Source> sources_;
  std::vector<std::vector<Source>> crosses_;
};

RowEncoder::RowEncoder(const proto::Data& data, const std::vector<Selection>& selections) {
  for (const Selection& selection : selections) {
    slices_.emplace_back(data, selection, row_bytes_);
    row_bytes_ += SliceBytes(selection.kind, ElementCount(selection.shape), DType::kFloat32);
  }
}

RowEncoder::~RowEncoder() = default;

MaybeFault RowEncoder::Add(std::span<const std::string_view> cells, RowBuffer& rows) const {
  rows.StartRow(row_bytes_);
  for (const SliceEncoder& slice : slices_) {
    if (MaybeFault fault = slice.Put(cells, rows)) return fault;
  }
  return {};
}

MaybeFault RowEncoder::Add(std::span<const Words> slots, RowBuffer& rows) const {
  rows.StartRow(row_bytes_);
  for (const SliceEncoder& slice : slices_) {
    if (MaybeFault fault = slice.Put(slots, rows)) return fault;
  }
  return {};
}

}  // namespace oarlock::data
