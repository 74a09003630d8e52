#include "data/agreement.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <functional>

#include "data/columns.h"
#include "data/csv_layout.h"

namespace oarlock::data {
namespace {

template <typename Predicate>
bool AnyColumn(const Recipe& recipe, Predicate predicate) {
  return std::ranges::any_of(recipe.data.inputs(), [&](const proto::Input& input) {
    return std::ranges::any_of(ColumnLists(input), [&](const Texts* texts) {
      return std::ranges::any_of(*texts, predicate);
    });
  });
}

bool HasBareNumbers(const Recipe& recipe) {
  return recipe.data.names().empty() && AnyColumn(recipe, std::not_fn(IsByName));
}

// `lacking` is the label columns that a file to predict for is taken not to have.
StatusOr<CsvColumns> ReadColumns(const std::string& path, const Recipe& recipe, int64_t& lacking) {
  ASSIGN_OR_RETURN(ChunkReader chunks, ChunkReader::Open(path, recipe.data.skip_lines()));
  ASSIGN_OR_RETURN(const CsvLayout layout, ReadCsvLayout(recipe, chunks));
  CsvColumns columns = {path, static_cast<int64_t>(layout.width)};
  const ColumnMap map(recipe, columns.width, layout.names);
  lacking = map.absent_count();
  const std::vector<std::string> names = map.FileNames();
  for (const Selection& selection : layout.selections) {
    if (names.empty() || IsLabel(*selection.input)) continue;
    for (const int32_t column : selection.columns) {
      columns.features.push_back(absl::AsciiStrToLower(names.at(column)));
    }
  }
  return columns;
}

}  // namespace

bool PicksByPosition(const Recipe& recipe) {
  return recipe.data.format() == proto::Data::CSV &&
         (HasBareNumbers(recipe) || AnyColumn(recipe, SpansNamedPositions));
}

StatusOr<std::optional<CsvColumns>> FirstColumns(const std::vector<std::string>& paths,
                                                 const Recipe& recipe) {
  for (const std::string& path : paths) {
    int64_t lacking = 0;
    ASSIGN_OR_RETURN(CsvColumns columns, ReadColumns(path, recipe, lacking));
    if (columns.width > 0) return columns;
  }
  return std::nullopt;
}

Status CheckColumnsAgree(const CsvColumns& model, const std::vector<std::string>& paths,
                         const Recipe& recipe) {
  for (const std::string& path : paths) {
    if (path == model.path) continue;
    int64_t lacking = 0;
    ASSIGN_OR_RETURN(const CsvColumns columns, ReadColumns(path, recipe, lacking));
    const bool named = !columns.features.empty() && !model.features.empty();
    if (columns.width == 0 || (named && columns.features == model.features)) continue;
    if (HasBareNumbers(recipe) && columns.width + lacking != model.width) {
      return BadInput(
          "{}: has {} columns, but {} has {}, so the job's column numbers may not mean the same "
          "in both; give the files the same columns, or pick columns by name",
          path, columns.width, model.path, model.width);
    }
    // Numbered columns may be spelt otherwise, but they may not have traded places.
    const auto [ours, theirs] = std::ranges::mismatch(columns.features, model.features);
    if (!named || ours == columns.features.end() || theirs == model.features.end()) continue;
    if (AnyColumn(recipe, SpansNamedPositions) || std::ranges::count(model.features, *ours) > 0) {
      return BadInput(
          "{}: has the column '{}' where {} has '{}'; list the columns by name, one by one", path,
          *ours, model.path, *theirs);
    }
  }
  return OkStatus();
}

}  // namespace oarlock::data
