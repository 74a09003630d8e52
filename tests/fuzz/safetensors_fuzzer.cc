// The input is a header's JSON, a zero byte and the tensors; or, unless it begins with a brace, a
// whole file, whose length may lie.
#include "tests/fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view input(reinterpret_cast<const char*>(data), size);
  oarlock::testing::FaultyStorage storage;
  std::string& file = storage.files["file"];
  if (input.starts_with('{')) file = oarlock::testing::TakeHeader(input);
  file += input;
  oarlock::testing::Exercise(storage, "file");
  return 0;
}
