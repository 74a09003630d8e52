#pragma once

#include <filesystem>

#include "checkpoint/paddle/import.h"
#include "tests/checkpoint/paddle_files.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace oarlock::checkpoint::paddle {

inline std::vector<float> ValuesOf(const Reader& reader, const std::string& name) {
  std::vector<float> values(ElementCount(reader.tensors().at(name)));
  EXPECT_OK(reader.Read(name, 0, values));
  return values;
}

inline std::map<std::string, proto::Variable> VariablesOf(const Reader& reader) {
  std::map<std::string, proto::Variable> variables;
  for (const proto::Variable& variable : reader.manifest()->variables()) {
    variables[variable.name()] = variable;
  }
  return variables;
}

// A model's folder, and another for what is made from it.
class PaddleTest : public ::testing::Test {
 protected:
  std::string Write(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories(std::filesystem::path(model_ / name).parent_path());
    return model_.Write(name, bytes);
  }

  // A file of floats, and its declaration for a program.
  std::string Saved(const std::string& name, const Shape& shape, float first = 1) const {
    Write(name, FloatFile(shape, first));
    return Weight(name, shape);
  }

  StatusOr<Import> TryOpen() const { return OpenModel(LocalStorage(), {model_.path()}); }
  Import Opened() const { return testing::Unwrap(TryOpen()); }

  testing::ScratchFolder model_;
  testing::ScratchFolder out_;
};

}  // namespace oarlock::checkpoint::paddle
