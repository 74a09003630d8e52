#include "data/csv.h"

#include <ranges>

#include "data/columns.h"
#include "data/csv_layout.h"
#include "data/row_encoder.h"

namespace oarlock::data {
namespace {

class CsvFile final : public TextFile {
 public:
  CsvFile(const Recipe& recipe, ChunkReader chunks, CsvLayout layout)
      : recipe_(recipe),
        chunks_(std::move(chunks)),
        layout_(std::move(layout)),
        columns_(recipe, static_cast<int64_t>(layout_.width), layout_.names),
        names_(columns_.FileNames()),
        encoder_(recipe.data, layout_.selections) {}

  const std::vector<Selection>& selections() const override { return layout_.selections; }
  ChunkReader& chunks() override { return chunks_; }

  Status Parse(const Chunk& chunk, RowBuffer& rows) const override {
    return ForEachRow(chunk, [&](const RecordSplitter& record) {
      const std::optional<RowEncoder::Fault> fault = encoder_.Add(record.cells(), rows);
      return fault ? BadCell(chunk, record, *fault) : OkStatus();
    });
  }

  StatusOr<std::string> Place(const Chunk& chunk, int64_t& row, int slice,
                              int64_t element) const override {
    std::string place;
    RETURN_IF_ERROR(ForEachRow(chunk, [&](const RecordSplitter& record) {
      if (row-- == 0) place = PlaceOf(chunk, record, layout_.selections[slice].columns[element]);
      return OkStatus();
    }));
    return place;
  }

  StatusOr<std::vector<Column>> Find(const Texts& texts) override {
    ASSIGN_OR_RETURN(std::vector<Column> columns, columns_.Find(texts));
    for (Column& column : columns) {
      if (!names_.empty()) column.name = names_[column.index];
    }
    return columns;
  }

  Status Copy(const Chunk& chunk, const std::vector<Column>& columns,
              std::vector<std::string>& cells) const override {
    return ForEachRow(chunk, [&](const RecordSplitter& record) {
      for (const Column& column : columns) cells.emplace_back(record.cells()[column.index]);
      return OkStatus();
    });
  }

 private:
  // Calls `visit(record)` for each example, until one fails.
  template <typename Visit>
  Status ForEachRow(const Chunk& chunk, Visit visit) const {
    RecordSplitter record(chunk.text, layout_.dialect);
    const size_t width = layout_.width;
    while (record.Next()) {
      const Cells cells = record.cells();
      // With no label it is no example; but each row to predict for needs its answer.
      if ((!recipe_.drop_labels || cells.size() < width) && AllEmpty(cells)) continue;
      if (cells.size() < width || !AllEmpty(cells.subspan(width))) return BadWidth(chunk, record);
      if (record.spans_lines()) RETURN_IF_ERROR(CheckHidesNoRows(chunk, record));
      RETURN_IF_ERROR(visit(record));
    }
    if (record.fault() == nullptr) return OkStatus();
    return BadInput("{}: {}", PlaceOf(chunk, record, record.cells().size() - 1), record.fault());
  }

  // Two stray quotes make one cell of all the rows between them.
  Status CheckHidesNoRows(const Chunk& chunk, const RecordSplitter& record) const {
    const auto [separator, newline] = layout_.dialect;
    size_t lines = 0;
    for (const auto line :
         std::views::split(std::string_view(record.start(), record.position()), newline)) {
      if (Trimmed({line.begin(), line.end()}).empty()) continue;
      if (std::ranges::count(line, separator) + 1 != layout_.width) return OkStatus();
      ++lines;
    }
    if (layout_.width == 1 || lines < 2) return OkStatus();
    return BadInput(
        "{}: a quoted cell runs over {} lines, each of which looks like a row; if its quotes are "
        "part of the text, put each such cell in quotes and double those inside it",
        PlaceOf(chunk, record, 0), lines);
  }

  int64_t LineOf(const Chunk& chunk, const char* position) const {
    return chunk.LineOf(position - chunk.text.data(), layout_.dialect.newline);
  }

  // Lines and columns count from 1, as an editor's do.
  std::string PlaceOf(const Chunk& chunk, const RecordSplitter& record, size_t column) const {
    const char* start = record.StartOf(std::min(column, record.cells().size() - 1));
    return fmt::format("{}:{}:{}", chunks_.path(), LineOf(chunk, start), column + 1);
  }

  Status BadWidth(const Chunk& chunk, const RecordSplitter& record) const {
    const size_t count = record.cells().size();
    const char* model = names_.empty() ? "the first row" : "the header";
    if (!recipe_.data.names().empty() && layout_.names == recipe_.names) model = "'names'";
    return BadInput("{}: this row has {} cells, but {} has {}",
                    PlaceOf(chunk, record, std::min(count, layout_.width)), count, model,
                    layout_.width);
  }

  Status BadCell(const Chunk& chunk, const RecordSplitter& record,
                 const RowEncoder::Fault& fault) const {
    const std::string what = names_.empty() ? fmt::format("input '{}'", fault.input->name())
                                            : fmt::format("column '{}'", names_[fault.column]);
    const bool first = LineOf(chunk, record.start()) == layout_.first_line;
    return BadInput("{}: {} {}{}", PlaceOf(chunk, record, fault.column), what, fault.complaint,
                    first ? " (if this line is no example, check 'header' and 'skip_lines')" : "");
  }

  const Recipe& recipe_;
  ChunkReader chunks_;
  CsvLayout layout_;
  ColumnMap columns_;
  std::vector<std::string> names_;
  RowEncoder encoder_;
};

}  // namespace

StatusOr<std::unique_ptr<TextFile>> OpenCsv(const std::string& path, const Recipe& recipe) {
  ASSIGN_OR_RETURN(ChunkReader chunks, ChunkReader::Open(path, recipe.data.skip_lines()));
  ASSIGN_OR_RETURN(CsvLayout layout, ReadCsvLayout(recipe, chunks));
  return std::make_unique<CsvFile>(recipe, std::move(chunks), std::move(layout));
}

StatusOr<std::vector<std::string>> CsvNames(const std::string& path, const Recipe& recipe) {
  ASSIGN_OR_RETURN(ChunkReader chunks, ChunkReader::Open(path, recipe.data.skip_lines()));
  ASSIGN_OR_RETURN(CsvLayout layout, ReadCsvLayout(recipe, chunks));
  return std::move(layout.names);
}

}  // namespace oarlock::data
