#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/status.h"
#include "data/order.h"
#include "proto/data.pb.h"

namespace oarlock::data {

// One file's examples as rows of one width and one element type. Every format ends here.
class Table {
 public:
  virtual ~Table() = default;

  virtual const std::string& path() const = 0;
  virtual const proto::TableIndex& index() const = 0;

  // Verified bytes, valid as long as the table.
  virtual StatusOr<const std::byte*> Row(int64_t row) = 0;

  // Where in the user's file a number came from. May be slow.
  virtual std::string Place(int64_t row, int slice, int64_t element) const = 0;

  // Hints, safe from another thread: these rows will be read soon, or not for long.
  virtual void Warm(RowSpan /*rows*/) {}
  virtual void Release(RowSpan /*rows*/) {}
};

using Tables = std::vector<std::unique_ptr<Table>>;

inline DType ElementType(const proto::TableIndex& index) {
  return static_cast<DType>(index.element_type());
}

// The bytes of a row's first `slices` slices, or of all.
int64_t RowBytes(const proto::TableIndex& index, int slices = INT32_MAX);

// A slice's range and flags describe its values. An index has them for labels only.
void ClearSummary(proto::TableIndex::Slice& slice);
void Summarize(std::span<const float> values, proto::TableIndex::Slice& slice);
void MergeSummary(const proto::TableIndex::Slice& other, proto::TableIndex::Slice& slice);

}  // namespace oarlock::data
