#pragma once

#include <span>
#include <vector>

#include "data/table.h"
#include "proto/run.pb.h"

namespace oarlock::data {

// The tables of several files, end to end.
class TableChain {
 public:
  // Leaves out the empty ones, and refuses any whose rows are not like the first's. `inputs` are
  // those of the slices.
  static StatusOr<TableChain> Make(Tables tables, std::vector<proto::Input> inputs);

  int64_t rows() const { return starts_.back(); }
  const Tables& tables() const { return tables_; }
  const std::vector<proto::Input>& inputs() const { return inputs_; }

  // Looks each row up and starts to fetch it.
  Status Find(std::span<const int64_t> rows, std::span<const std::byte*> found) const;

  // Calls a hint of Table on the tables that hold these rows.
  void Hint(void (Table::*hint)(RowSpan), RowSpan rows) const;

  void AddTo(proto::DataIdentity& identity) const;

 private:
  size_t TableOf(int64_t row) const;

  Tables tables_;
  std::vector<proto::Input> inputs_;
  // Each table's first row, and then the total.
  std::vector<int64_t> starts_ = {0};
};

}  // namespace oarlock::data
