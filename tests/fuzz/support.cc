#include "tests/fuzz/support.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "checkpoint/compare.h"
#include "checkpoint/convert.h"
#include "checkpoint/inspect.h"
#include "checkpoint/report.h"
#include "checkpoint/table.h"

namespace oarlock::testing {
namespace {

// The tables of its manifest, and "t", which a plain file may have.
void ReadEveryTable(const checkpoint::Reader& reader) {
  proto::Manifest model = reader.manifest() != nullptr ? *reader.manifest() : proto::Manifest();
  proto::Variable& guess = *model.add_variables();
  guess.set_name("t");
  guess.set_kind(proto::Variable::TABLE);
  guess.add_shape(2);
  guess.mutable_table()->set_admit_after(2);
  guess.mutable_table()->set_max_age(1);
  for (const proto::Variable& table : model.variables()) {
    if (!checkpoint::IsTable(table)) continue;
    proto::Origin origin;
    origin.set_tensor(table.name());
    origin.set_slots(true);
    for (const BucketRange buckets : {BucketsOf(0, 2), BucketsOf(1, 2)}) {
      CheckVerdict(
          ReadTable(reader, origin, table, buckets, [&](const checkpoint::TableRows& rows) {
            OARLOCK_CHECK(rows.values.size() == rows.ids.size() * table.shape(0));
            for (const uint64_t id : rows.ids) OARLOCK_CHECK(buckets.Holds(BucketOf(id)));
            return OkStatus();
          }));
    }
  }
}

}  // namespace

std::string_view TakeText(std::string_view& input) {
  const std::string_view text = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(input.size(), text.size() + 1));
  return text;
}

std::string TakeHeader(std::string_view& input) {
  const std::string_view json = TakeText(input);
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(json);
}

void CheckVerdict(const Status& status) {
  if (status.ok() || absl::IsInvalidArgument(status) || absl::IsDataLoss(status)) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::abort();
}

void ReadEveryTensor(const checkpoint::Reader& reader) {
  CheckVerdict(checkpoint::FindDamage(reader).status());
  for (const auto& [name, shape] : reader.tensors()) {
    const int64_t count = ElementCount(shape);
    std::vector<float> values(std::min<int64_t>(count / 2, 7));
    CheckVerdict(reader.Read(name, count / 2, values));
  }
}

void Exercise(FaultyStorage& storage, const std::string& path) {
  const auto opened = checkpoint::Open(storage, path);
  CheckVerdict(opened.status());
  if (!opened.ok()) return;
  const checkpoint::Reader& reader = **opened;
  OARLOCK_CHECK(checkpoint::ShowReport(storage, path).ok());
  ReadEveryTensor(reader);
  ReadEveryTable(reader);

  const auto layout = storage.BytesUsed() % 2 == 0 ? proto::CheckpointPolicy::COMBINED
                                                   : proto::CheckpointPolicy::PER_VARIABLE;
  const Status converted =
      checkpoint::Convert(storage, reader, "copy", layout, checkpoint::Wanted::kValuesAndSlots);
  CheckVerdict(converted);
  if (!converted.ok()) return;
  const auto copy = checkpoint::Open(storage, "copy").value();
  const auto differences = checkpoint::CompareTensors(reader, *copy).value();
  for (const checkpoint::TensorDifference& difference : differences) {
    OARLOCK_CHECK(reader.encoding(difference.name).type != "F32");
  }
}

}  // namespace oarlock::testing
