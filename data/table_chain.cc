#include "data/table_chain.h"

#include <absl/strings/escaping.h>
#include <xxhash.h>

#include <algorithm>

#include "base/shape.h"
#include "data/dataset.h"

namespace oarlock::data {
namespace {

Status CheckAlike(const Table& first, const Table& other, const std::vector<proto::Input>& inputs) {
  if (first.index().element_type() != other.index().element_type()) {
    return BadInput("{}: its numbers are of another type than those of {}", other.path(),
                    first.path());
  }
  for (int slice = 0; slice < std::ssize(inputs); ++slice) {
    const Shape wanted = ShapeOf(first.index().slices(slice));
    if (const Shape shape = ShapeOf(other.index().slices(slice)); shape != wanted) {
      return BadInput("{}: input '{}' has the shape {} here, but {} in {}", other.path(),
                      inputs[slice].name(), ShapeText(shape), ShapeText(wanted), first.path());
    }
  }
  return OkStatus();
}

// A path may hold any bytes, and a protobuf string may not, so an identity has it escaped.
std::string PathOf(const proto::DataIdentity::File& file) {
  std::string path;
  return absl::CUnescape(file.path(), &path) ? path : file.path();
}

}  // namespace

StatusOr<TableChain> TableChain::Make(Tables tables, std::vector<proto::Input> inputs) {
  TableChain chain;
  std::erase_if(tables, [](const auto& table) { return table->index().rows() == 0; });
  for (const auto& table : tables) {
    RETURN_IF_ERROR(CheckAlike(*tables.front(), *table, inputs));
    chain.starts_.push_back(chain.rows() + table->index().rows());
  }
  chain.tables_ = std::move(tables);
  chain.inputs_ = std::move(inputs);
  return chain;
}

// A binary search with no branch to mispredict, since shuffled rows defeat any guess.
size_t TableChain::TableOf(int64_t row) const {
  size_t first = 0;
  for (size_t count = tables_.size(); count > 1; count -= count / 2) {
    first += static_cast<size_t>(starts_[first + count / 2] <= row) * (count / 2);
  }
  return first;
}

Status TableChain::Find(std::span<const int64_t> rows, std::span<const std::byte*> found) const {
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t table = TableOf(rows[i]);
    ASSIGN_OR_RETURN(found[i], tables_[table]->Row(rows[i] - starts_[table]));
    __builtin_prefetch(found[i]);
  }
  return OkStatus();
}

void TableChain::Hint(void (Table::*hint)(RowSpan), RowSpan rows) const {
  for (size_t i = TableOf(rows.begin); starts_[i] < rows.end; ++i) {
    (*tables_[i].*hint)({std::max(rows.begin, starts_[i]) - starts_[i],
                         std::min(rows.end, starts_[i + 1]) - starts_[i]});
  }
}

void TableChain::AddTo(proto::DataIdentity& identity) const {
  for (const auto& table : tables_) {
    const proto::TableIndex& index = table->index();
    proto::DataIdentity::File& file = *identity.add_files();
    file.set_path(absl::CEscape(table->path()));
    file.set_rows(index.rows());
    file.set_hash(fmt::format(
        "{:016x}",
        XXH3_64bits_withSeed(index.checksums().data(), index.checksums_size() * sizeof(uint64_t),
                             index.element_type())));
  }
}

std::string DescribeChange(const proto::DataIdentity& before, const proto::DataIdentity& after) {
  const auto same = [](const auto& a, const auto& b) {
    return a.hash() == b.hash() && a.rows() == b.rows();
  };
  const auto [was, is] = std::ranges::mismatch(before.files(), after.files(), same);
  const bool had_more = was != before.files().end();
  const bool has_more = is != after.files().end();
  const auto holds = [&](const proto::DataIdentity& identity, const auto& file) {
    return std::ranges::any_of(identity.files(),
                               [&](const auto& other) { return same(other, file); });
  };
  if (!had_more && !has_more) {
    if (before.rows() == after.rows()) return "";
    return fmt::format("there were {} examples, and are now {}", before.rows(), after.rows());
  }
  if (!had_more || (has_more && holds(after, *was) && !holds(before, *is))) {
    return fmt::format("{} is new", PathOf(*is));
  }
  if (!has_more || (holds(before, *is) && !holds(after, *was))) {
    return fmt::format("{} is gone", PathOf(*was));
  }
  if (was->path() != is->path()) {
    return fmt::format("{} ({} rows) is in the place of {} ({} rows), and holds other examples",
                       PathOf(*is), is->rows(), PathOf(*was), was->rows());
  }
  if (was->rows() == is->rows()) return fmt::format("the examples in {} have changed", PathOf(*is));
  return fmt::format("{} had {} rows, and now has {}", PathOf(*is), was->rows(), is->rows());
}

}  // namespace oarlock::data
