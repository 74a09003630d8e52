#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/recipe.h"
#include "data/row_buffer.h"

namespace oarlock::data {

// Turns the text of an example into its stored row. Safe from several threads.
class RowEncoder {
 public:
  using Words = std::vector<std::string_view>;

  struct Fault {
    const proto::Input* input;
    int32_t column;
    // The cell or a part of it. It points nowhere for a slot with no words.
    std::string_view text;
    // Follows the name of the column.
    std::string complaint;
  };

  // The arguments outlive it.
  RowEncoder(const proto::Data& data, const std::vector<Selection>& selections);
  ~RowEncoder();

  // From a cell for each column.
  std::optional<Fault> Add(std::span<const std::string_view> cells, RowBuffer& rows) const;
  // From the words of each slot.
  std::optional<Fault> Add(std::span<const Words> slots, RowBuffer& rows) const;

 private:
  class SliceEncoder;

  std::vector<SliceEncoder> slices_;
  size_t row_bytes_ = 0;
};

}  // namespace oarlock::data
