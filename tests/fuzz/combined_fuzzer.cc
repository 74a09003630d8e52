// The input is a header's JSON, a zero byte and the tensors. The header's checksum is repaired.
#include "checkpoint/combined.h"
#include "tests/fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view input(reinterpret_cast<const char*>(data), size);
  oarlock::testing::FaultyStorage storage;
  std::string& file = storage.files["out/checkpoints/step-00000001.safetensors"];
  file = oarlock::testing::TakeHeader(input);
  oarlock::checkpoint::SealCombinedHeader(file);
  file += input;
  oarlock::testing::Exercise(storage, "out");
  return 0;
}
