#include "tests/checkpoint/state.h"

#include <algorithm>

#include "base/random.h"
#include "checkpoint/manifest.h"
#include "checkpoint/writer.h"

namespace oarlock::testing {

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
    if (!checkpoint::IsSaved(variable)) continue;
    ASSIGN_OR_RETURN(const std::vector<std::string> names, checkpoint::TensorNames(variable));
    const int64_t count = ElementCount(ShapeOf(variable));
    for (int64_t begin = 0; begin < count; begin += chunks * kChunkElements) {
      std::vector<float*> tensors;
      tensors.reserve(names.size());
      for (const std::string& name : names) tensors.push_back(values.at(name).data() + begin);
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

StatusOr<Values> Restore(Storage& storage, const std::string& path) {
  ASSIGN_OR_RETURN(const auto reader, checkpoint::Open(storage, path));
  Values values;
  for (const auto& [name, shape] : reader->tensors()) {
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
