// What to take from a file, and which of its columns that means.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "proto/data.pb.h"

namespace oarlock::data {

// The most numbers in a row, of a file or of the inputs together.
inline constexpr int64_t kMostRowElements = int64_t{1} << 26;

inline bool IsLabel(const proto::Input& input) { return input.type() == proto::Input::LABEL; }

// All that decides a file's parsed rows, besides its contents.
struct Recipe {
  // With the inputs that this file holds, and its own header and separator.
  proto::Data data;
  // Of the columns of a file that has no header to name them.
  std::vector<std::string> names;
  // The labels are not wanted, and the file may lack their columns.
  bool drop_labels = false;

  // The inputs that a parsed row holds, one after another.
  std::vector<const proto::Input*> Wanted() const;
  bool UsesNames() const;
  // Equal for recipes that give equal rows.
  std::string Fingerprint() const;
};

struct Selection {
  const proto::Input* input;
  std::vector<int32_t> columns;
  Shape shape;
};

// The columns of each wanted input, in a file whose rows have this shape and these names, if any.
// An error has no place.
StatusOr<std::vector<Selection>> Select(const Recipe& recipe, const Shape& row_shape,
                                        const std::vector<std::string>& names);

// The product of the sizes, or an error with no place if it is over the limit.
StatusOr<int64_t> CheckedElements(const Shape& shape);

inline bool Has(const proto::Input& input, proto::Input::Transform transform) {
  return std::ranges::count(input.transform(), transform) > 0;
}

// Transforms are applied as a file is parsed. In double, so that no C library rounds differently.
inline float Transformed(const proto::Input& input, float value) {
  if (!Has(input, proto::Input::LOG1P)) return value;
  return static_cast<float>(std::log1p(std::max<double>(value, 0)));
}

}  // namespace oarlock::data
