#include "checkpoint/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>

#include "base/dtype.h"
#include "checkpoint/id_order.h"
#include "checkpoint/integrity.h"
#include "checkpoint/safetensors.h"

namespace oarlock::checkpoint {
namespace {

using Kind = TensorDifference::Kind;
using Role = SavedTensor::Role;

// A chunk of a tensor, which moves forward as later bytes are asked for.
class Window {
 public:
  Window(const Reader& reader, const std::string& tensor)
      : reader_(reader), tensor_(tensor), total_(reader.encoding(tensor).bytes) {}

  int64_t total() const { return total_; }

  // The bytes from `offset` to the end of its chunk.
  StatusOr<Bytes> From(int64_t offset) {
    if (offset >= begin_ + std::ssize(chunk_)) {
      begin_ = offset - offset % kChunkBytes;
      chunk_.resize(std::min(kChunkBytes, total_ - begin_));
      RETURN_IF_ERROR(reader_.ReadStored(tensor_, begin_, chunk_));
    }
    return Bytes(chunk_).subspan(offset - begin_);
  }

 private:
  const Reader& reader_;
  const std::string& tensor_;
  const int64_t total_;
  int64_t begin_ = 0;
  std::vector<std::byte> chunk_;
};

// Tallies the differences between stretches of two tensors of one type.
class Tally {
 public:
  Tally(const Reader& first, const Reader& second, const std::string& name, Kind kind)
      : first_(first, name),
        second_(second, name),
        type_(NumericType(first.encoding(name).type)),
        width_(type_ ? SizeOf(*type_) : 1),
        difference_{name, kind} {}

  const TensorDifference& difference() const { return difference_; }

  // Offsets only grow.
  Status Compare(int64_t in_first, int64_t in_second, int64_t bytes) {
    difference_.compared += bytes / width_;
    for (int64_t done = 0; done < bytes;) {
      ASSIGN_OR_RETURN(const Bytes a, first_.From(in_first + done));
      ASSIGN_OR_RETURN(const Bytes b, second_.From(in_second + done));
      const int64_t count = std::min({std::ssize(a), std::ssize(b), bytes - done});
      if (std::memcmp(a.data(), b.data(), count) != 0) Add(a.data(), b.data(), count / width_);
      done += count;
    }
    return OkStatus();
  }

 private:
  void Add(const std::byte* first, const std::byte* second, int64_t count) {
    if (type_) {
      floats_.resize(2 * count);
      ConvertToFloat(*type_, first, count, floats_.data());
      ConvertToFloat(*type_, second, count, floats_.data() + count);
    }
    double largest = difference_.largest.value_or(0);
    for (int64_t i = 0; i < count; ++i) {
      // Unequal numbers have unequal bits; only the rest need a look at theirs.
      const double gap = type_ ? std::abs(double{floats_[i]} - floats_[count + i]) : 0;
      if (gap > 0 || std::memcmp(first + i * width_, second + i * width_, width_) != 0) {
        ++difference_.differing;
        largest = std::isnan(gap) ? INFINITY : std::max(largest, gap);
      }
    }
    if (type_) difference_.largest = largest;
  }

  Window first_;
  Window second_;
  const std::optional<DType> type_;
  const int64_t width_;
  std::vector<float> floats_;
  TensorDifference difference_;
};

// Walks a tensor of ids.
class IdCursor {
 public:
  IdCursor(const Reader& reader, const std::string& tensor) : window_(reader, tensor) {}

  int64_t row() const { return row_; }
  // Past the last id, it follows every id's.
  IdRank rank() const { return rank_; }
  bool ended() const { return rank_.first == kBuckets; }
  bool ordered() const { return ordered_; }

  Status Advance() {
    IdRank next = {kBuckets, 0};
    if (const int64_t offset = ++row_ * sizeof(uint64_t); offset < window_.total()) {
      ASSIGN_OR_RETURN(const Bytes bytes, window_.From(offset));
      uint64_t id = 0;
      std::memcpy(&id, bytes.data(), sizeof(id));
      next = RankOf(id);
    }
    ordered_ &= std::exchange(rank_, next) < next;
    return OkStatus();
  }

 private:
  Window window_;
  int64_t row_ = -1;
  IdRank rank_ = kBeforeAllIds;
  bool ordered_ = true;
};

// Calls `use` with the two rows of each id that both have.
StatusOr<TensorDifference> Join(const Reader& first, const Reader& second, const std::string& ids,
                                const std::function<Status(int64_t, int64_t)>& use) {
  TensorDifference difference{ids, Kind::kIds};
  IdCursor a(first, ids);
  IdCursor b(second, ids);
  RETURN_IF_ERROR(a.Advance());
  RETURN_IF_ERROR(b.Advance());
  while (!a.ended() || !b.ended()) {
    if (!a.ordered() || !b.ordered()) return TensorDifference{ids, Kind::kUnorderedIds};
    const auto order = a.rank() <=> b.rank();
    ++(order < 0   ? difference.only_in_first
       : order > 0 ? difference.only_in_second
                   : difference.in_both);
    if (order == 0) RETURN_IF_ERROR(use(a.row(), b.row()));
    if (order <= 0) RETURN_IF_ERROR(a.Advance());
    if (order >= 0) RETURN_IF_ERROR(b.Advance());
  }
  return difference;
}

// For each tensor of a table, the one with its ids.
using IdsByTensor = std::map<std::string, std::string>;

// A plain file does not say what is a table, so names and shapes tell.
IdsByTensor IdsInPlainFile(const Reader& reader) {
  IdsByTensor found;
  for (const auto& [name, shape] : reader.tensors()) {
    const size_t slash = name.rfind('/');
    if (slash == std::string::npos || shape.empty()) continue;
    const std::string table = name.substr(0, slash);
    const bool sighted = name.substr(slash).starts_with("/sighted_");
    const std::string ids = TableTensorName(table, sighted ? Role::kSightedIds : Role::kIds);
    if (reader.tensors().contains(ids) && reader.tensors().at(ids) == Shape{shape[0]} &&
        HoldsIds(reader.encoding(ids).type) && NumericType(reader.encoding(name).type)) {
      found[name] = ids;
    }
  }
  return found;
}

StatusOr<IdsByTensor> IdsIn(const Reader& reader) {
  if (reader.manifest() == nullptr) return IdsInPlainFile(reader);
  IdsByTensor found;
  for (const proto::Variable& variable : reader.manifest()->variables()) {
    if (!IsTable(variable)) continue;
    ASSIGN_OR_RETURN(const std::vector<SavedTensor> tensors, TensorsOf(variable));
    for (const SavedTensor& tensor : tensors) found[tensor.name] = IdsName(variable.name(), tensor);
  }
  return found;
}

StatusOr<TensorDifference> CompareWhole(const Reader& first, const Reader& second,
                                        const std::string& name) {
  const int64_t bytes = first.encoding(name).bytes;
  if (FormText(first, name) != FormText(second, name) || bytes != second.encoding(name).bytes) {
    return TensorDifference{name, Kind::kForm};
  }
  Tally tally(first, second, name, Kind::kValues);
  RETURN_IF_ERROR(tally.Compare(0, 0, bytes));
  return tally.difference();
}

StatusOr<TensorDifference> CompareCommonRows(const Reader& first, const Reader& second,
                                             const std::string& name, const std::string& ids) {
  const std::string& type = first.encoding(name).type;
  const Shape& a = first.tensors().at(name);
  const Shape& b = second.tensors().at(name);
  if (type != second.encoding(name).type ||
      !std::equal(a.begin() + 1, a.end(), b.begin() + 1, b.end())) {
    return TensorDifference{name, Kind::kForm};
  }
  const int64_t row_bytes = ElementCount(a, 1) * SizeOf(NumericType(type).value());
  Tally tally(first, second, name, Kind::kCommonRows);
  RETURN_IF_ERROR(Join(first, second, ids, [&](int64_t in_first, int64_t in_second) {
                    return tally.Compare(in_first * row_bytes, in_second * row_bytes, row_bytes);
                  }).status());
  return tally.difference();
}

bool Differs(const TensorDifference& difference) {
  const bool tallied = difference.kind == Kind::kValues || difference.kind == Kind::kCommonRows;
  return !tallied || difference.differing > 0;
}

class Comparison {
 public:
  Comparison(const Reader& first, const Reader& second) : first_(first), second_(second) {}

  // Finds the tables that both have, and compares their ids.
  Status Begin() {
    ASSIGN_OR_RETURN(const IdsByTensor in_first, IdsIn(first_));
    ASSIGN_OR_RETURN(const IdsByTensor in_second, IdsIn(second_));
    std::ranges::set_intersection(in_first, in_second, std::inserter(ids_, ids_.end()));
    for (const auto& [name, ids] : ids_) {
      if (name != ids) continue;
      ASSIGN_OR_RETURN(TensorDifference difference, CompareWhole(first_, second_, ids));
      if (Differs(difference) && first_.encoding(ids).type == second_.encoding(ids).type) {
        ASSIGN_OR_RETURN(difference,
                         Join(first_, second_, ids, [](int64_t, int64_t) { return OkStatus(); }));
      } else if (Differs(difference)) {
        difference = {ids, Kind::kForm};
      }
      compared_ids_.emplace(ids, std::move(difference));
    }
    return OkStatus();
  }

  // Of one of the first's tensors.
  StatusOr<TensorDifference> Compare(const std::string& name) const {
    if (!second_.tensors().contains(name)) return TensorDifference{name, Kind::kOnlyInFirst};
    const auto found = ids_.find(name);
    if (found == ids_.end()) return CompareWhole(first_, second_, name);
    const TensorDifference& ids = compared_ids_.at(found->second);
    if (name == ids.name) return ids;
    if (!Differs(ids)) return CompareWhole(first_, second_, name);
    if (ids.kind == Kind::kIds) return CompareCommonRows(first_, second_, name, ids.name);
    return TensorDifference{name, Kind::kCommonRows};  // No rows are known to be in common.
  }

 private:
  const Reader& first_;
  const Reader& second_;
  IdsByTensor ids_;
  std::map<std::string, TensorDifference> compared_ids_;
};

}  // namespace

std::string FormText(const Reader& reader, const std::string& tensor) {
  return fmt::format("{} {}", reader.encoding(tensor).type, ShapeText(reader.tensors().at(tensor)));
}

StatusOr<std::vector<TensorDifference>> CompareTensors(const Reader& first, const Reader& second) {
  Comparison comparison(first, second);
  RETURN_IF_ERROR(comparison.Begin());
  std::vector<TensorDifference> differences;
  for (const auto& [name, shape] : first.tensors()) {
    ASSIGN_OR_RETURN(TensorDifference difference, comparison.Compare(name));
    if (Differs(difference)) differences.push_back(std::move(difference));
  }
  for (const auto& [name, shape] : second.tensors()) {
    if (!first.tensors().contains(name)) differences.push_back({name, Kind::kOnlyInSecond});
  }
  std::ranges::sort(differences, {}, &TensorDifference::name);
  return differences;
}

}  // namespace oarlock::checkpoint
