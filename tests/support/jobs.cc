#include "tests/support/jobs.h"

#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/random.h"
#include "checkpoint/reader.h"
#include "tests/support/status.h"

namespace oarlock::testing {

JobTest::JobTest() { setenv("OARLOCK_CACHE", (folder_ / "cache").c_str(), /*replace=*/1); }

std::string JobTest::WriteBusyJob() const {
  std::string rows;
  std::vector<float> pixels(64);
  for (int row = 0; row < 99; ++row) {
    FillNormal(row, 0, std::ssize(pixels), 1, pixels.data());
    for (const float pixel : pixels) rows += fmt::format("{:.3f},", pixel + row % 3);
    rows += fmt::format("{}\n", row % 3);
  }
  folder_.Write("rows.csv", rows);
  return folder_.Write("job.yaml", R"(seed: 7
data:
  format: csv
  train: rows.csv
  eval: rows.csv
  header: false
  inputs:
    image: {columns: [0..63], shape: [1, 8, 8]}
    label: {columns: [64], type: label}
model:
  - {name: conv, op: conv2d, filters: 6, kernel: 3, padding: 1, bias: false}
  - {name: bn, op: batch_norm, activation: relu}
  - {name: flat, op: flatten}
  - {name: fc1, op: linear, units: 521, activation: gelu}
  - {name: drop, op: dropout, rate: 0.3}
  - {name: out, op: linear, units: 3}
loss: {op: softmax_cross_entropy, in: out, label: label}
metrics: [accuracy]
optimizer:
  type: adam
  lr: 0.002
  clip_norm: 0.5
  weight_decay: 0.01
  schedule: {type: step, step_size: 9, gamma: 0.9, warmup_steps: 3}
train: {batch_size: 16, micro_batches: 4, threads: 1, steps: 30}
)");
}

Tensors ReadTensors(const std::string& path) {
  const auto reader = Unwrap(checkpoint::Open(LocalStorage(), path));
  Tensors tensors;
  for (const auto& [name, shape] : reader->tensors()) {
    tensors[name].resize(ElementCount(shape));
    EXPECT_OK(reader->Read(name, 0, tensors[name]));
  }
  return tensors;
}

::testing::AssertionResult SameBits(const Tensors& left, const Tensors& right) {
  if (left.empty() || left.size() != right.size()) {
    return ::testing::AssertionFailure() << left.size() << " and " << right.size() << " tensors";
  }
  for (const auto& [name, values] : left) {
    const auto other = right.find(name);
    if (other == right.end() || other->second.size() != values.size() ||
        std::memcmp(values.data(), other->second.data(), values.size() * sizeof(float)) != 0) {
      return ::testing::AssertionFailure() << name << " differs";
    }
  }
  return ::testing::AssertionSuccess();
}

nlohmann::json ReadJson(const std::string& path) { return nlohmann::json::parse(ReadFile(path)); }

nlohmann::json ReadJsonLines(const std::string& path) {
  nlohmann::json lines = nlohmann::json::array();
  std::istringstream text(ReadFile(path));
  for (std::string line; std::getline(text, line) && !text.eof();) {
    lines.push_back(nlohmann::json::parse(line));
  }
  return lines;
}

}  // namespace oarlock::testing
