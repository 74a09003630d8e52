// What to take from a file, and which of its columns that means.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "data/table.h"
#include "proto/data.pb.h"

namespace oarlock::data {

// The most numbers in a row, of a file or of the inputs together.
inline constexpr int64_t kMostRowElements = int64_t{1} << 26;

using Texts = google::protobuf::RepeatedPtrField<std::string>;

inline bool IsLabel(const proto::Input& input) { return input.type() == proto::Input::LABEL; }

inline bool IsIds(const proto::Input& input) {
  return input.type() == proto::Input::ID || input.type() == proto::Input::RAW_ID;
}

inline bool Has(const proto::Input& input, proto::Input::Transform transform) {
  return std::ranges::count(input.transform(), transform) > 0;
}

// Its columns, and those of each of its crosses.
std::vector<const Texts*> ColumnLists(const proto::Input& input);
bool NamesColumns(const proto::Input& input);

// All that decides a file's parsed rows, besides its contents.
struct Recipe {
  // With the inputs that this file holds, and its own header and separator.
  proto::Data data;
  // Of the columns of a file that has no header: the job's, or else the training header's.
  std::vector<std::string> names;
  // The labels are not wanted, and the file may lack their columns.
  bool drop_labels = false;
  // With `drop_labels`: the training files' columns, if they are known.
  int64_t full_width = 0;

  // The inputs that a parsed row holds, one after another.
  std::vector<const proto::Input*> Wanted() const;
  // In any input, wanted or not.
  bool UsesNames() const { return std::ranges::any_of(data.inputs(), NamesColumns); }
  bool HasSlotLines() const;
  bool IsText() const { return HasSlotLines() || data.format() == proto::Data::CSV; }
  // Equal for recipes that give equal rows.
  std::string Fingerprint() const;
};

struct Column {
  int32_t index;
  // The same in every file of a job, but for its letter case.
  std::string name;
};

struct Selection {
  const proto::Input* input;
  Slice::Kind kind;
  Shape shape;
  std::vector<int32_t> columns;
  // Only for ids: the columns again with their names, and those of each cross.
  std::vector<Column> named;
  std::vector<std::vector<Column>> crosses;
};

using ColumnFinder = std::function<StatusOr<std::vector<Column>>(const Texts&)>;

// The columns of each wanted input. One that lists none takes the whole row. An error has no place.
StatusOr<std::vector<Selection>> SelectWith(const Recipe& recipe, const Shape& row_shape,
                                            const ColumnFinder& find);

// The product of the sizes, or an error with no place if it is over the limit.
StatusOr<int64_t> CheckedElements(const Shape& shape);

// Applied as a file is parsed. In double, so that no C library rounds differently.
inline float Log1p(float value) {
  return static_cast<float>(std::log1p(std::max<double>(value, 0)));
}

}  // namespace oarlock::data
