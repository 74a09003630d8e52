#include "checkpoint/table.h"

#include <algorithm>
#include <optional>
#include <type_traits>

#include "checkpoint/id_order.h"
#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/per_variable.h"

namespace oarlock::checkpoint {
namespace {

using Role = SavedTensor::Role;

constexpr int64_t kBlockBytes = int64_t{2} << 20;

// Calls `use` with the member of `rows` that holds this tensor.
template <typename Rows, typename Use>
auto WithMember(Rows& rows, const SavedTensor& tensor, const Use& use) {
  switch (tensor.role) {
    case Role::kValues:
      return use(rows.values);
    case Role::kSlot:
      return use(rows.slots.at(tensor.slot));
    case Role::kIds:
      return use(rows.ids);
    case Role::kSteps:
      return use(rows.steps);
    case Role::kSightedIds:
      return use(rows.sighted_ids);
    case Role::kSightedCounts:
      return use(rows.sighted_counts);
    case Role::kSightedSteps:
      break;
  }
  return use(rows.sighted_steps);
}

Status CountByBucket(const std::vector<uint64_t>& ids, BucketRange buckets,
                     google::protobuf::RepeatedField<int64_t>& sizes) {
  sizes.Resize(buckets.size(), 0);
  IdRank last = kBeforeAllIds;
  for (const uint64_t id : ids) {
    const IdRank rank = RankOf(id);
    if (!buckets.Holds(rank.first) || rank <= last) {
      return BadInput("the id {} is repeated, out of order or of another bucket",
                      static_cast<int64_t>(id));
    }
    ++sizes[rank.first - buckets.begin];
    last = rank;
  }
  return OkStatus();
}

StatusOr<proto::ShardFile> WriteRows(Storage& storage, const std::string& folder, int64_t step,
                                     int64_t generation, const proto::Variable& table,
                                     BucketRange buckets, const TableRows& rows) {
  proto::ShardFile outline = Outline(table, buckets.begin, buckets.end);
  RETURN_IF_ERROR(CountByBucket(rows.ids, buckets, *outline.mutable_rows()));
  if (Admits(table)) {
    RETURN_IF_ERROR(CountByBucket(rows.sighted_ids, buckets, *outline.mutable_sighted()));
  }
  // Several pservers may have the same empty range, and so the same name for a file.
  if (buckets.size() == 0) return outline;
  return WriteShardFile(storage, folder, step, generation, table, std::move(outline),
                        [&](const SavedTensor& tensor, int64_t offset, size_t count) {
                          const Bytes all = WithMember(rows, tensor, [](const auto& member) {
                            return std::as_bytes(std::span(member));
                          });
                          OARLOCK_CHECK(all.size() == tensor.bytes());
                          return all.subspan(offset, count);
                        });
}

// Rows from `first` on, as many as `member` has room for.
template <typename Number>
Status ReadRows(const Reader& source, const SavedTensor& tensor, int64_t first,
                std::vector<Number>& member) {
  const int64_t begin = first * ElementCount(tensor.shape, 1);
  if constexpr (std::is_same_v<Number, float>) {
    return source.Read(tensor.name, begin, member);
  } else {
    return source.ReadStored(tensor.name, begin * sizeof(Number),
                             std::as_writable_bytes(std::span(member)));
  }
}

// Keeps the rows whose ids are of these buckets. The first tensor is that of the ids.
void KeepBuckets(std::span<const SavedTensor> tensors, const std::vector<uint64_t>& ids,
                 BucketRange buckets, TableRows& rows) {
  std::vector<size_t> kept;
  for (size_t row = 0; row < ids.size(); ++row) {
    if (buckets.Holds(BucketOf(ids[row]))) kept.push_back(row);
  }
  for (const SavedTensor& tensor : tensors) {
    WithMember(rows, tensor, [&, width = ElementCount(tensor.shape, 1)](auto& member) {
      for (size_t i = 0; i < kept.size(); ++i) {
        if (kept[i] != i) std::copy_n(&member[kept[i] * width], width, &member[i * width]);
      }
      member.resize(kept.size() * width);
    });
  }
}

// Reads tensors that go row for row with the ids in the first of them.
Status ReadBlocks(const Reader& source, std::span<const SavedTensor> tensors, int slots,
                  BucketRange buckets, const std::function<Status(const TableRows&)>& use) {
  const SavedTensor& key = tensors.front();
  if (key.shape[0] == 0) return OkStatus();
  int64_t row_bytes = 0;
  for (const SavedTensor& tensor : tensors) row_bytes += tensor.bytes() / key.shape[0];
  const int64_t block = CeilDiv(kBlockBytes, row_bytes);

  TableRows rows;
  rows.slots.resize(slots);
  std::vector<uint64_t>& ids = key.sighted() ? rows.sighted_ids : rows.ids;
  std::optional<OrderedIds> ordered;
  if (!source.BucketSizes(key.name).empty()) ordered.emplace(source, key.name, buckets);
  const int64_t end = ordered ? ordered->end() : key.shape[0];
  for (int64_t first = ordered ? ordered->row() : 0; first < end; first += block) {
    for (const SavedTensor& tensor : tensors) {
      RETURN_IF_ERROR(WithMember(rows, tensor, [&](auto& member) {
        member.resize(std::min(block, end - first) * ElementCount(tensor.shape, 1));
        return ordered && &tensor == &key ? ordered->Read(ids)
                                          : ReadRows(source, tensor, first, member);
      }));
    }
    if (!ordered) KeepBuckets(tensors, ids, buckets, rows);
    if (!ids.empty()) RETURN_IF_ERROR(use(rows));
  }
  return OkStatus();
}

bool IsValid(BucketRange buckets) {
  return 0 <= buckets.begin && buckets.begin <= buckets.end && buckets.end <= kBuckets;
}

}  // namespace

StatusOr<proto::ShardFile> WriteTableShard(Storage& storage, const std::string& output_folder,
                                           int64_t step, int64_t generation,
                                           const proto::Variable& table, BucketRange buckets,
                                           const TableRows& rows) {
  OARLOCK_CHECK(step >= 0 && IsTable(table) && IsValid(buckets));
  StatusOr<proto::ShardFile> written =
      WriteRows(storage, ShardFolder(output_folder, step), step, generation, table, buckets, rows);
  if (written.ok()) return written;
  const std::string part =
      fmt::format("buckets {} to {} of '{}'", buckets.begin, buckets.end, table.name());
  return SaveFailure(WithContext(written.status(), part), step);
}

Status ReadTable(const Reader& source, const proto::Origin& origin, const proto::Variable& table,
                 BucketRange buckets, const std::function<Status(const TableRows&)>& use) {
  OARLOCK_CHECK(IsTable(table) && IsValid(buckets));
  proto::Variable stored = table;
  stored.set_name(origin.tensor());
  ASSIGN_OR_RETURN(
      std::vector<SavedTensor> tensors,
      FindTensors(source, stored, origin.slots() ? Wanted::kValuesAndSlots : Wanted::kValues));
  const int slots = origin.slots() ? table.slots_size() : 0;
  std::vector<SavedTensor> sighted;
  std::ranges::copy_if(tensors, std::back_inserter(sighted), &SavedTensor::sighted);
  std::erase_if(tensors, std::mem_fn(&SavedTensor::sighted));
  RETURN_IF_ERROR(ReadBlocks(source, tensors, slots, buckets, use));
  return sighted.empty() ? OkStatus() : ReadBlocks(source, sighted, slots, buckets, use);
}

}  // namespace oarlock::checkpoint
