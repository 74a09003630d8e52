// An input is a model's folder: for each file its name, a newline, its bytes and kEndOfFile.
#include <algorithm>
#include <string_view>

#include "checkpoint/layout.h"
#include "checkpoint/paddle/import.h"
#include "tests/fuzz/support.h"

namespace oarlock::checkpoint::paddle {
namespace {

constexpr std::string_view kEndOfFile = "\n--\n";
constexpr char kFolder[] = "/model";

std::string_view TakeUntil(std::string_view& text, std::string_view end) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(taken.size() + end.size(), text.size()));
  return taken;
}

void Fuzz(std::string_view input) {
  testing::FaultyStorage storage;
  while (!input.empty()) {
    const std::string path = JoinPath(kFolder, TakeUntil(input, "\n"));
    storage.files[path] = TakeUntil(input, kEndOfFile);
  }
  const StatusOr<Import> import = OpenModel(storage, {kFolder});
  if (!import.ok()) {
    OARLOCK_CHECK(absl::IsInvalidArgument(import.status()));
    return;
  }
  // What was accepted is what its manifest says, and lies within its files.
  const Reader& reader = *import->reader;
  OARLOCK_CHECK(CheckHolds(reader, reader.manifest()->variables(), Wanted::kValuesAndSlots).ok());
  testing::ReadEveryTensor(reader);
  // Only a value that is not finite can stop it now.
  const Status written =
      ImportModel(storage, {kFolder}, "/target", proto::CheckpointPolicy::COMBINED).status();
  OARLOCK_CHECK(written.ok() ? Open(storage, "/target").ok() : absl::IsDataLoss(written));
}

}  // namespace
}  // namespace oarlock::checkpoint::paddle

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  oarlock::checkpoint::paddle::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
