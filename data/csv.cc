#include "data/csv.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fast_float/fast_float.h>

#include <optional>

#include "base/threads.h"
#include "data/csv_records.h"

namespace oarlock::data {
namespace {

using Cells = std::vector<std::string_view>;

bool AllEmpty(std::span<const std::string_view> cells) {
  return std::ranges::all_of(cells, &std::string_view::empty);
}

// What one cell's text means.
class CellReader {
 public:
  explicit CellReader(const proto::Data& data)
      : na_values_(data.na_values().begin(), data.na_values().end()),
        options_(fast_float::chars_format::general, data.decimal() == "," ? ',' : '.') {}

  bool IsMissing(std::string_view cell) const {
    return cell.empty() || std::ranges::find(na_values_, cell) != na_values_.end();
  }

  // The cell is not empty. The value may not be finite.
  std::optional<float> Number(std::string_view cell) const {
    const char* begin = cell.data();
    const char* end = begin + cell.size();
    if (cell.size() > 1 && cell[0] == '+' && cell[1] != '-') ++begin;
    float value = 0;
    if (fast_float::from_chars_advanced(begin, end, value, options_).ptr == end) return value;
    const absl::string_view word(cell.data(), cell.size());
    if (absl::EqualsIgnoreCase(word, "true")) return 1;
    if (absl::EqualsIgnoreCase(word, "false")) return 0;
    return std::nullopt;
  }

 private:
  std::vector<std::string> na_values_;
  fast_float::parse_options options_;
};

// What a file's first record says about the rest.
struct Layout {
  Dialect dialect;
  // Zero in a file with no records.
  size_t width = 0;
  std::vector<std::string> names;
  size_t header_bytes = 0;
  StatusOr<std::vector<Selection>> selections = std::vector<Selection>();
  // How well this separator explains the record. With the wrong one, numbers look like a header.
  enum class Fit { kNone, kMayBeHeader, kGood } fit = Fit::kNone;
};

// The wanted cells of a record that are numbers, and those that are other text.
std::pair<int, int> CountNumbersAndText(const Cells& cells,
                                        const std::vector<Selection>& selections,
                                        const CellReader& reader) {
  std::pair<int, int> counts;
  for (const Selection& selection : selections) {
    for (const int32_t column : selection.columns) {
      if (reader.IsMissing(cells[column])) continue;
      ++(reader.Number(cells[column]) ? counts.first : counts.second);
    }
  }
  return counts;
}

Layout TryLayout(std::string_view text, Dialect dialect, const Recipe& recipe) {
  Layout layout{dialect};
  RecordSplitter splitter(text, dialect);
  const Cells& cells = splitter.cells();
  // Spreadsheets write a blank row as its separators.
  bool found = splitter.Next();
  while (found && recipe.UsesNames() && AllEmpty(cells)) found = splitter.Next();
  if (splitter.fault() != nullptr) layout.selections = BadInput("{}", splitter.fault());
  if (!found) return layout;

  const auto select = [&] {
    layout.selections = Select(recipe, {static_cast<int64_t>(layout.width)}, layout.names);
  };
  layout.width = cells.size();
  bool header = recipe.data.has_header() ? recipe.data.header() : recipe.UsesNames();
  if (!header) {
    layout.names = recipe.names;
    if (!layout.names.empty() && layout.names.size() <= layout.width)
      layout.width = layout.names.size();
    if (layout.names.size() > layout.width) {
      layout.selections = BadInput("has {} columns, but the training data's header names {}",
                                   layout.width, layout.names.size());
      return layout;
    }
    select();
    if (!layout.selections.ok()) return layout;
    const auto [numbers, words] =
        CountNumbersAndText(cells, *layout.selections, CellReader(recipe.data));
    if (words == 0) layout.fit = Layout::Fit::kGood;
    header = !recipe.data.has_header() && numbers == 0 && words > 0;
  }
  if (header) {
    while (layout.width > 1 && cells[layout.width - 1].empty()) --layout.width;
    for (const std::string_view cell : std::span(cells).first(layout.width)) {
      layout.names.push_back(absl::StrReplaceAll({cell.data(), cell.size()}, {{"\"\"", "\""}}));
    }
    layout.header_bytes = splitter.position() - text.data();
    select();
    if (layout.selections.ok()) {
      layout.fit = recipe.UsesNames() ? Layout::Fit::kGood : Layout::Fit::kMayBeHeader;
    }
  }
  return layout;
}

// A file, positioned at its first example.
class CsvFile {
 public:
  static StatusOr<CsvFile> Open(const std::string& path, const Recipe& recipe) {
    ASSIGN_OR_RETURN(ChunkReader chunks, ChunkReader::Open(path, recipe.data.skip_lines()));
    const std::string& given = recipe.data.separator();
    const std::string detected = recipe.data.decimal() == "," ? ";\t|," : ",;\t|";
    std::vector<Layout> layouts;
    for (const char separator : given.empty() ? detected : given) {
      layouts.push_back(TryLayout(chunks.pending().text, {separator, chunks.newline()}, recipe));
    }
    Layout& best = *std::ranges::max_element(layouts, {}, [](const Layout& layout) {
      return std::tuple(layout.fit, layout.width, layout.selections.ok());
    });
    if (!best.selections.ok()) {
      return BadInput(
          "{}:{}: {}{}", path, chunks.pending().first_line, MessageOf(best.selections.status()),
          best.width == 1 ? " (this line has one cell: check 'separator' and 'skip_lines')" : "");
    }
    chunks.Drop(best.header_bytes);
    return CsvFile(path, recipe, std::move(chunks), std::move(best));
  }

  const Layout& layout() const { return layout_; }
  Status Next(Chunk& chunk) { return chunks_.Next(layout_.dialect.separator, chunk); }

  // Calls `visit(cells)` for each example, until one fails. Safe from several threads.
  template <typename Visit>
  Status ForEachRow(const Chunk& chunk, Visit visit) const {
    RecordSplitter splitter(chunk.text, layout_.dialect);
    const Cells& cells = splitter.cells();
    const size_t width = layout_.width;
    while (splitter.Next()) {
      // With no label it is no example; but each row to predict for needs its answer.
      if ((!drop_labels_ || cells.size() < width) && AllEmpty(cells)) continue;
      if (cells.size() < width || !AllEmpty(std::span(cells).subspan(width))) {
        return BadInput("{}: this row has {} cells, but the {} has {}",
                        Place(chunk, cells, std::min(cells.size(), width)), cells.size(),
                        layout_.names.empty() ? "first row" : "header", width);
      }
      RETURN_IF_ERROR(visit(cells));
    }
    if (splitter.fault() == nullptr) return OkStatus();
    return BadInput("{}: {}", Place(chunk, cells, cells.size() - 1), splitter.fault());
  }

  Status Parse(const Chunk& chunk, std::vector<float>& values) const {
    values.clear();
    return ForEachRow(chunk, [&](const Cells& cells) {
      for (const Selection& selection : *layout_.selections) {
        const proto::Input& input = *selection.input;
        const bool may_be_missing = input.has_missing() || !IsLabel(input);
        for (const int32_t column : selection.columns) {
          float value = may_be_missing ? static_cast<float>(input.missing()) : NAN;
          if (!reader_.IsMissing(cells[column]))
            value = reader_.Number(cells[column]).value_or(NAN);
          if (!std::isfinite(value)) return BadCell(chunk, cells, column, input);
          values.push_back(Transformed(input, value));
        }
      }
      return OkStatus();
    });
  }

  // Lines and columns count from 1, as an editor's do.
  std::string Place(const Chunk& chunk, const Cells& cells, size_t column) const {
    return fmt::format("{}:{}:{}", path_, LineOf(chunk, cells[std::min(column, cells.size() - 1)]),
                       column + 1);
  }

 private:
  CsvFile(std::string path, const Recipe& recipe, ChunkReader chunks, Layout layout)
      : path_(std::move(path)),
        drop_labels_(recipe.drop_labels),
        reader_(recipe.data),
        chunks_(std::move(chunks)),
        layout_(std::move(layout)) {}

  int64_t LineOf(const Chunk& chunk, std::string_view cell) const {
    return chunk.LineOf(cell.data() - chunk.text.data(), layout_.dialect.newline);
  }

  Status BadCell(const Chunk& chunk, const Cells& cells, int32_t column,
                 const proto::Input& input) const {
    const std::string_view cell = cells[column];
    const std::string place = Place(chunk, cells, column);
    const std::string what = layout_.names.empty()
                                 ? fmt::format("input '{}'", input.name())
                                 : fmt::format("column '{}'", layout_.names[column]);
    if (reader_.IsMissing(cell)) {
      return BadInput(
          "{}: {} is a label, and is empty; fill it in or give the input a 'missing' value", place,
          what);
    }
    const bool has_digits = cell.find_first_of("0123456789") != std::string_view::npos;
    const char* advice = "list it in 'na_values' if it means a missing value";
    if (has_digits && cell.find(',') != std::string_view::npos) {
      advice = "set 'decimal: \",\"' if that is a decimal comma; digits cannot be grouped";
    } else if (layout_.names.empty() && LineOf(chunk, cell) == 1) {
      advice = "set 'header: true' if this line is a header";
    } else if (has_digits) {
      advice = "write it as -1234.5 or 1.2e3, within the range of float32";
    }
    return BadInput("{}: {} needs a finite number, not '{}'; {}", place, what,
                    absl::Utf8SafeCHexEscape(std::string(cell.substr(0, 60))), advice);
  }

  std::string path_;
  bool drop_labels_;
  CellReader reader_;
  ChunkReader chunks_;
  Layout layout_;
};

struct Piece {
  Chunk chunk;
  std::vector<float> values;
  Status status;
};

}  // namespace

Status ParseCsv(const std::string& path, const Recipe& recipe, int threads, BlockWriter& writer) {
  ASSIGN_OR_RETURN(CsvFile file, CsvFile::Open(path, recipe));
  if (file.layout().width == 0) return OkStatus();
  writer.SetLayout(DType::kFloat32, *file.layout().selections);

  // Three sets of pieces take turns: one is read while one is parsed and one is written. A fault
  // travels with its piece, so the first in the file is the one that is reported.
  const int pieces = threads == 1 ? 1 : 4 * threads;
  std::vector<Piece> reading(pieces);
  std::vector<Piece> parsing(pieces);
  std::vector<Piece> writing(pieces);
  Status status;
  bool ended = false;
  const auto read = [&] {
    for (Piece& piece : reading) {
      piece.chunk.text.clear();
      piece.status = ended ? OkStatus() : file.Next(piece.chunk);
      ended = piece.chunk.text.empty();
    }
  };
  const auto write = [&] {
    for (const Piece& piece : writing) {
      status.Update(piece.status);
      if (status.ok()) status = writer.Append(std::as_bytes(std::span(piece.values)));
    }
  };
  ThreadPool pool(threads);
  for (int rounds_after_end = 0; rounds_after_end < 3 && status.ok();) {
    pool.ParallelFor(2 + pieces, [&](int64_t task) {
      if (task < 2) return task == 0 ? read() : write();
      Piece& piece = parsing[task - 2];
      piece.status.Update(file.Parse(piece.chunk, piece.values));
    });
    std::swap(writing, parsing);
    std::swap(parsing, reading);
    if (ended) ++rounds_after_end;
  }
  return status;
}

StatusOr<std::vector<std::string>> CsvNames(const std::string& path, const Recipe& recipe) {
  ASSIGN_OR_RETURN(const CsvFile file, CsvFile::Open(path, recipe));
  return file.layout().names;
}

StatusOr<std::string> CsvPlace(const std::string& path, const Recipe& recipe, int64_t row,
                               int slice, int64_t element) {
  ASSIGN_OR_RETURN(CsvFile file, CsvFile::Open(path, recipe));
  std::string place;
  for (Chunk chunk; place.empty();) {
    RETURN_IF_ERROR(file.Next(chunk));
    if (chunk.text.empty()) return BadInput("{}: has changed", path);
    RETURN_IF_ERROR(file.ForEachRow(chunk, [&](const Cells& cells) {
      if (row-- == 0) {
        place = file.Place(chunk, cells, (*file.layout().selections)[slice].columns[element]);
      }
      return OkStatus();
    }));
  }
  return place;
}

}  // namespace oarlock::data
