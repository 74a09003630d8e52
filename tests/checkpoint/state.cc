#include "tests/checkpoint/state.h"

#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "checkpoint/id_order.h"
#include "checkpoint/writer.h"

namespace oarlock::testing {
namespace {

template <typename Integer>
std::vector<float> AsValues(const std::vector<Integer>& integers) {
  std::vector<float> values;
  for (const uint64_t integer : integers) {
    for (const int shift : {0, 16, 32, 48}) values.push_back((integer >> shift) & 0xffff);
  }
  return values;
}

std::vector<uint64_t> InOrder(std::vector<uint64_t> ids, BucketRange buckets) {
  std::erase_if(ids, [&](uint64_t id) { return !buckets.Holds(BucketOf(id)); });
  std::ranges::sort(ids, {}, checkpoint::RankOf);
  return ids;
}

void AppendRow(uint64_t key, int64_t width, std::vector<float>& numbers) {
  for (int64_t i = 0; i < width; ++i) numbers.push_back(MixId(MixId(key) + i) % 4096 / 64.0F);
}

}  // namespace

std::vector<uint64_t> IdsFrom(uint64_t first, size_t count) {
  std::vector<uint64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

proto::Variable FullTable(const std::string& name, int64_t dim) {
  proto::Variable table;
  table.set_name(name);
  table.set_kind(proto::Variable::TABLE);
  table.add_shape(dim);
  table.add_slots()->set_name("m");
  table.add_slots()->set_name("r");
  table.mutable_slots(1)->set_row_wise(true);
  table.mutable_table()->set_max_age(100);
  table.mutable_table()->set_admit_after(3);
  return table;
}

checkpoint::TableRows RowsOf(const proto::Variable& table, std::vector<uint64_t> ids,
                             BucketRange buckets) {
  checkpoint::TableRows rows{.ids = InOrder(ids, buckets)};
  rows.slots.resize(table.slots_size());
  for (const uint64_t id : rows.ids) {
    AppendRow(id, table.shape(0), rows.values);
    for (int i = 0; i < table.slots_size(); ++i) {
      AppendRow(~id + i, table.slots(i).row_wise() ? 1 : table.shape(0), rows.slots[i]);
    }
    if (checkpoint::Evicts(table)) rows.steps.push_back(id % 5);
  }
  if (!checkpoint::Admits(table)) return rows;
  for (uint64_t& id : ids) id ^= uint64_t{1} << 40;
  rows.sighted_ids = InOrder(std::move(ids), buckets);
  for (const uint64_t id : rows.sighted_ids) {
    rows.sighted_counts.push_back(1 + id % 2);
    rows.sighted_steps.push_back(id % 3);
  }
  return rows;
}

State& State::AddTable(const proto::Variable& table, const std::vector<uint64_t>& ids) {
  *manifest.add_variables() = table;
  table_ids[table.name()] = ids;
  const checkpoint::TableRows rows = RowsOf(table, ids);
  const std::string stem = table.name() + "/";
  values[stem + "ids"] = AsValues(rows.ids);
  values[stem + "values"] = rows.values;
  for (int i = 0; i < table.slots_size(); ++i) values[stem + table.slots(i).name()] = rows.slots[i];
  if (checkpoint::Evicts(table)) values[stem + "steps"] = AsValues(rows.steps);
  if (checkpoint::Admits(table)) {
    values[stem + "sighted_ids"] = AsValues(rows.sighted_ids);
    values[stem + "sighted_counts"] = AsValues(rows.sighted_counts);
    values[stem + "sighted_steps"] = AsValues(rows.sighted_steps);
  }
  return *this;
}

State& State::Add(const std::string& name, const Shape& shape,
                  const std::vector<std::string>& slots) {
  proto::Variable& variable = *manifest.add_variables();
  variable.set_name(name);
  variable.set_kind(proto::Variable::PARAMETER);
  variable.mutable_shape()->Assign(shape.begin(), shape.end());
  const auto fill = [&](const std::string& tensor) {
    values[tensor].resize(ElementCount(shape));
    FillUniform(StreamKey(manifest.step(), tensor), 0, ElementCount(shape), 1,
                values[tensor].data());
  };
  fill(name);
  for (const std::string& slot : slots) {
    variable.add_slots()->set_name(slot);
    fill(checkpoint::SlotTensorName(name, slot));
  }
  return *this;
}

State& State::In(Layout layout) {
  manifest.mutable_job()->mutable_checkpoint()->set_layout(layout);
  return *this;
}

StatusOr<proto::Manifest> State::WriteShards(Storage& storage, const std::string& out,
                                             int64_t generation, int64_t chunks) {
  proto::Manifest written = manifest;
  for (const proto::Variable& variable : manifest.variables()) {
    for (int i = 0; checkpoint::IsTable(variable) && i < pservers; ++i) {
      const BucketRange buckets = BucketsOf(i, pservers);
      ASSIGN_OR_RETURN(
          *written.add_shards(),
          checkpoint::WriteTableShard(storage, out, manifest.step(), generation, variable, buckets,
                                      RowsOf(variable, table_ids.at(variable.name()), buckets)));
    }
    if (!checkpoint::IsSaved(variable) || checkpoint::IsTable(variable)) continue;
    ASSIGN_OR_RETURN(const auto saved, checkpoint::TensorsOf(variable));
    const int64_t count = ElementCount(ShapeOf(variable));
    for (int64_t begin = 0; begin < count; begin += chunks * kChunkElements) {
      std::vector<float*> tensors;
      tensors.reserve(saved.size());
      for (const auto& each : saved) tensors.push_back(values.at(each.name).data() + begin);
      const int64_t end = std::min(count, begin + chunks * kChunkElements);
      ASSIGN_OR_RETURN(*written.add_shards(),
                       checkpoint::WriteShard(storage, out, manifest.step(), generation,
                                              {&variable, begin, end, tensors}));
    }
  }
  return written;
}

StatusOr<std::string> State::Save(Storage& storage, const std::string& out, int64_t generation,
                                  int64_t chunks) {
  ASSIGN_OR_RETURN(proto::Manifest written, WriteShards(storage, out, generation, chunks));
  return checkpoint::Publish(storage, out, std::move(written));
}

State SmallState(int64_t step) {
  return State(step).Add("a", {2, 3}, {"m"}).Add("b", {2, 3}, {"m"}).Add("scale", {});
}

State SmallStateWithTable(int64_t step) {
  proto::Variable table = FullTable("t", 3);
  table.clear_table();
  return SmallState(step).AddTable(table, IdsFrom(step, 5));
}

StatusOr<Values> Restore(Storage& storage, const std::string& path) {
  ASSIGN_OR_RETURN(const auto reader, checkpoint::Open(storage, path));
  Values values;
  for (const auto& [name, shape] : reader->tensors()) {
    if (reader->manifest() != nullptr && reader->encoding(name).type == "I64") {
      std::vector<uint64_t> integers(ElementCount(shape));
      RETURN_IF_ERROR(reader->ReadStored(name, 0, std::as_writable_bytes(std::span(integers))));
      values[name] = AsValues(integers);
      continue;
    }
    values[name].resize(ElementCount(shape));
    RETURN_IF_ERROR(reader->Read(name, 0, values[name]));
  }
  return values;
}

std::string ShardPath(Storage& storage, const std::string& path, const std::string& variable) {
  const auto reader = checkpoint::Open(storage, path).value();
  const auto& shards = reader->manifest()->shards();
  return reader->path() + "/" +
         std::ranges::find(shards, variable, &proto::ShardFile::variable)->file();
}

std::vector<int64_t> Steps(Storage& storage, const std::string& out) {
  std::vector<int64_t> steps;
  const auto listed = checkpoint::List(storage, out).value();
  std::ranges::transform(listed, std::back_inserter(steps), &checkpoint::Listed::step);
  return steps;
}

std::string SafetensorsFile(std::string_view header, std::string_view data) {
  return Packed<uint64_t>({header.size()}).append(header).append(data);
}

}  // namespace oarlock::testing
