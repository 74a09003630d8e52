// Tables in a checkpoint. A table T is the tensors T/ids, T/values, T/<slot> and T/steps, row for
// row, and T/sighted_ids, T/sighted_counts and T/sighted_steps for ids not yet admitted. Each is in
// order of bucket and then of unsigned id, so its bytes do not depend on who saved it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/ids.h"
#include "checkpoint/reader.h"
#include "proto/checkpoint.pb.h"
#include "proto/origin.pb.h"

namespace oarlock::checkpoint {

// Some of a table's rows.
struct TableRows {
  std::vector<uint64_t> ids;
  // [ids, dim], and each slot likewise, or [ids, 1] if it is row-wise.
  std::vector<float> values;
  std::vector<std::vector<float>> slots;
  // The step that each row's last update completed. Only for a table that evicts.
  std::vector<int64_t> steps;

  // Only for a table that admits ids after more than one sighting.
  std::vector<uint64_t> sighted_ids;
  std::vector<int64_t> sighted_counts;
  std::vector<int64_t> sighted_steps;
};

inline bool Evicts(const proto::Variable& table) {
  return table.table().max_age() > 0 || table.table().max_rows() > 0;
}
inline bool Admits(const proto::Variable& table) { return table.table().admit_after() > 1; }

// As WriteShard, for all the rows of some buckets, in order; there may be none. A checkpoint needs
// each bucket of each table in exactly one shard. With no buckets, no file is written, and Publish
// drops the record.
StatusOr<proto::ShardFile> WriteTableShard(Storage& storage, const std::string& output_folder,
                                           int64_t step, int64_t generation,
                                           const proto::Variable& table, BucketRange buckets,
                                           const TableRows& rows);

// Calls `use` with the verified rows of these buckets of the table that `origin` names, a few MiB
// at a time, reading little else. Slots, steps and sightings come only if the origin has slots, and
// as far as `table` keeps them; steps and sightings stay empty if the source has none, and count in
// the source's steps. All the rows come first, and then the sightings. A checkpoint's are in order,
// or it is damaged. A plain file is read whole, and its ids come as they are, repeats included.
// Safe to call from several threads.
Status ReadTable(const Reader& source, const proto::Origin& origin, const proto::Variable& table,
                 BucketRange buckets, const std::function<Status(const TableRows&)>& use);

}  // namespace oarlock::checkpoint
