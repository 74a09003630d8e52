#include "data/csv_layout.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <set>

#include "base/log.h"
#include "data/cell_reader.h"
#include "data/columns.h"

namespace oarlock::data {
namespace {

constexpr size_t kMostTitleLines = 20;

struct Record {
  std::vector<std::string> cells;
  size_t filled = 0;
  bool has_number = false;
  // In the text.
  size_t begin = 0;
  size_t end = 0;

  bool MayBeTitle() const { return filled <= 1 && !has_number; }
};

// One way to read the top of a file.
struct Reading {
  // How well it explains the record. With the wrong separator, numbers look like a header.
  enum class Fit { kNone, kMayBeHeader, kGood };

  CsvLayout layout;
  Status status;
  Fit fit = Fit::kNone;
  bool is_header = false;
  // This header might also be a row with faults.
  bool is_doubtful = false;
  bool has_title = false;
  // Of the header or the first row.
  size_t begin = 0;
  size_t end = 0;
};

// Of a record's wanted cells that must be numbers or labels, those that are and those that are not.
struct Evidence {
  int good = 0;
  // Repeats count once, since a row of 'NA' is no header.
  std::set<std::string_view> bad;
  bool checkable = false;
};

class TopReader {
 public:
  TopReader(const Recipe& recipe, std::string_view text, Dialect dialect)
      : recipe_(recipe), dialect_(dialect), uses_names_(recipe.UsesNames()) {
    const CellReader numbers(recipe.data, proto::Input::default_instance());
    RecordSplitter splitter(text, dialect);
    while (records_.size() <= kMostTitleLines && splitter.Next()) {
      Record& record = records_.emplace_back();
      for (const std::string_view cell : splitter.cells()) {
        record.cells.emplace_back(cell);
        record.filled += cell.empty() ? 0 : 1;
        record.has_number = record.has_number || !std::isnan(numbers.Parse(cell));
      }
      record.begin = splitter.start() - text.data();
      record.end = splitter.position() - text.data();
    }
    fault_ = splitter.fault();
  }

  Reading Read() const {
    if (records_.empty()) {
      return {{dialect_}, fault_ != nullptr ? BadInput("{}", fault_) : OkStatus()};
    }
    if (std::optional<Reading> named = FindNamedHeader()) return *std::move(named);
    Reading first = Judge(records_[0]);
    const auto body = std::ranges::find_if_not(records_, &Record::MayBeTitle);
    if (body == records_.begin() || body == records_.end() || body->cells.size() == 1) return first;
    // A line that could be an example is a title only above a header.
    Reading later = Judge(*body);
    const auto is_one_cell = [](const Record& record) {
      return record.cells.size() == 1 || record.filled == 0;
    };
    const bool cannot_be_rows =
        !first.status.ok() && std::all_of(records_.begin(), body, is_one_cell);
    if (!cannot_be_rows &&
        (!later.is_header || (later.is_doubtful && first.fit == Reading::Fit::kGood)))
      return first;
    later.has_title = std::any_of(records_.begin(), body, std::mem_fn(&Record::filled));
    return later;
  }

 private:
  bool Forbids(bool header) const {
    return recipe_.data.has_header() && recipe_.data.header() != header;
  }

  Reading Start(const Record& record, std::vector<std::string> names, size_t width) const {
    Reading reading{{dialect_, width, std::move(names)}};
    reading.begin = record.begin;
    reading.end = record.end;
    auto selections = Select(recipe_, {static_cast<int64_t>(width)}, reading.layout.names);
    reading.status = selections.status();
    if (selections.ok()) reading.layout.selections = *std::move(selections);
    return reading;
  }

  Reading AsHeader(const Record& record) const {
    std::vector<std::string> names = record.cells;
    while (names.size() > 1 && names.back().empty()) names.pop_back();
    Reading reading = Start(record, names, names.size());
    reading.is_header = true;
    if (reading.status.ok()) {
      reading.fit = uses_names_ ? Reading::Fit::kGood : Reading::Fit::kMayBeHeader;
    }
    return reading;
  }

  // The first record that has every wanted name, if all above it are shorter and unlike rows.
  std::optional<Reading> FindNamedHeader() const {
    const auto by_name = [](const proto::Input* input) { return NamesColumns(*input); };
    if (Forbids(true) || std::ranges::none_of(recipe_.Wanted(), by_name)) return {};
    for (auto header = records_.begin(); header != records_.end(); ++header) {
      const auto is_title = [&](const Record& above) {
        const bool like_row = above.has_number && above.cells.size() >= header->cells.size() &&
                              2 * above.filled > header->filled;
        return above.filled < header->filled && !like_row;
      };
      if (!std::all_of(records_.begin(), header, is_title)) continue;
      Reading reading = AsHeader(*header);
      reading.has_title = std::any_of(records_.begin(), header, std::mem_fn(&Record::filled));
      if (reading.status.ok()) return reading;
    }
    return {};
  }

  Evidence Weigh(const Record& record, const CsvLayout& layout) const {
    Evidence evidence;
    for (const Selection& selection : layout.selections) {
      const CellReader reader(recipe_.data, *selection.input);
      if (reader.hashes_text() ||
          (selection.kind != Slice::NUMBERS && selection.kind != Slice::IDS))
        continue;
      evidence.checkable = true;
      for (const int32_t column : selection.columns) {
        const std::string& cell = record.cells[column];
        if (reader.IsMissing(cell)) continue;
        // A number that is no id or label is a fault, and not a name.
        if (reader.Takes(cell) || !std::isnan(reader.Parse(cell))) {
          ++evidence.good;
        } else {
          evidence.bad.insert(cell);
        }
      }
    }
    return evidence;
  }

  // Labels that are not wanted still tell a header from a row, where the file has them.
  Evidence WeighWithLabels(const Record& record, const CsvLayout& layout) const {
    Evidence evidence = Weigh(record, layout);
    if (evidence.checkable || !recipe_.drop_labels || layout.width != layout.names.size())
      return evidence;
    Recipe labelled = recipe_;
    labelled.drop_labels = false;
    CsvLayout whole = layout;
    auto selections = Select(labelled, {static_cast<int64_t>(layout.width)}, layout.names);
    if (selections.ok()) whole.selections = *std::move(selections);
    return Weigh(record, whole);
  }

  Reading Judge(const Record& record) const {
    if (!recipe_.names.empty()) return JudgeWithNames(record);
    if (Forbids(false) || (uses_names_ && !Forbids(true))) {
      Reading header = AsHeader(record);
      if (header.status.ok() || !record.has_number) return header;
      header.status = BadInput("{} (if the file has no header, list its columns in 'names')",
                               MessageOf(header.status));
      return header;
    }
    Reading row = Start(record, {}, record.cells.size());
    if (!row.status.ok()) return row;
    const Evidence evidence = Weigh(record, row.layout);
    if (evidence.bad.empty()) row.fit = Reading::Fit::kGood;
    if (Forbids(true)) return row;
    if (!evidence.checkable && !record.has_number) {
      row.status = BadInput("cannot tell whether this line is a header; set 'header'");
    }
    if (evidence.good > 0 || evidence.bad.empty()) return row;
    Reading header = AsHeader(record);
    header.is_doubtful = evidence.bad.size() == 1;
    return header;
  }

  // The recipe's names hold, whether the record is a row or a header that spells them otherwise.
  Reading JudgeWithNames(const Record& record) const {
    const size_t width = std::min(record.cells.size(), recipe_.names.size());
    Reading reading = Start(record, recipe_.names, width);
    const std::vector<std::string> names =
        ColumnMap(recipe_, static_cast<int64_t>(width), recipe_.names).FileNames();
    if (names.size() != width) {
      reading.status = BadInput(
          "has {} columns, but {} {}; if this line is a title, set 'skip_lines'", width,
          recipe_.data.names().empty() ? "the training data's header names" : "'names' has",
          recipe_.names.size());
    }
    if (!reading.status.ok()) return reading;
    const Evidence evidence = WeighWithLabels(record, reading.layout);
    if (evidence.bad.empty()) reading.fit = Reading::Fit::kGood;
    if (Forbids(true)) return reading;

    std::set<std::string> known;
    for (const std::string& name : names) known.insert(absl::AsciiStrToLower(name));
    size_t placed = 0;
    const std::string* misplaced = nullptr;
    for (size_t i = 0; i < width; ++i) {
      if (absl::EqualsIgnoreCase(record.cells[i], names[i])) {
        ++placed;
      } else if (known.contains(absl::AsciiStrToLower(record.cells[i]))) {
        misplaced = &record.cells[i];
      }
    }
    const bool matches = 2 * placed > width;
    reading.is_header = matches || Forbids(false) || (evidence.good == 0 && !evidence.bad.empty());
    if (!reading.is_header && !evidence.checkable && !record.has_number) {
      reading.status = BadInput("cannot tell whether this line is a header; set 'header'");
    }
    if (!reading.is_header) return reading;
    reading.fit = matches ? Reading::Fit::kGood : Reading::Fit::kMayBeHeader;
    reading.is_doubtful = !matches && !Forbids(false) && evidence.bad.size() == 1;
    if (misplaced != nullptr) {
      reading.status =
          BadInput("this header lacks a wanted name, and has {} elsewhere than 'names' does",
                   Quote(*misplaced));
    } else if (!matches && evidence.good > 0) {
      reading.status = BadInput(
          "'header' is true, but this line reads as an example; leave 'header' out, or pass over "
          "the line with 'skip_lines'");
    }
    return reading;
  }

  const Recipe& recipe_;
  Dialect dialect_;
  bool uses_names_;
  std::vector<Record> records_;
  const char* fault_;
};

}  // namespace

StatusOr<CsvLayout> ReadCsvLayout(const Recipe& recipe, ChunkReader& chunks) {
  const std::string& given = recipe.data.separator();
  const std::string detected = recipe.data.decimal() == "," ? ";\t|," : ",;\t|";
  std::vector<Reading> readings;
  for (const char separator : given.empty() ? detected : given) {
    readings.push_back(
        TopReader(recipe, chunks.pending().text, {separator, chunks.newline()}).Read());
  }
  Reading& best = *std::ranges::max_element(readings, {}, [&](const Reading& reading) {
    const bool splits_lists = std::ranges::any_of(recipe.data.inputs(), [&](const auto& input) {
      return input.split().starts_with(reading.layout.dialect.separator);
    });
    return std::tuple(reading.fit, reading.fit == Reading::Fit::kNone || !splits_lists,
                      reading.layout.width, reading.status.ok());
  });
  const int64_t line = chunks.pending().LineOf(best.begin, chunks.newline());
  if (!best.status.ok()) {
    const bool one_cell = best.layout.width == 1 && best.fit == Reading::Fit::kNone;
    return BadInput(
        "{}:{}: {}{}", chunks.path(), line, MessageOf(best.status),
        one_cell ? " (this line has one cell: check 'separator' and 'skip_lines')" : "");
  }
  if (best.has_title) LogInfo("{}: passing over the title above line {}", chunks.path(), line);
  if (best.is_doubtful) {
    return BadInput("{}:{}: this line may be a header, or a row with a fault; set 'header' to say",
                    chunks.path(), line);
  }
  chunks.Drop(best.is_header ? best.end : best.begin);
  chunks.AllowQuotes(best.layout.dialect.separator);
  best.layout.first_line = chunks.pending().first_line;
  return std::move(best.layout);
}

}  // namespace oarlock::data
