// Holds the sources to the table of layers in docs/architecture.md.
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <regex>
#include <sstream>

#include "tests/support/files.h"

namespace oarlock::testing {
namespace {

std::map<std::string, int> DocumentedLayers() {
  const std::regex row(R"(\| (\d) \| `(\w+)` \|.*)");
  std::map<std::string, int> layers;
  std::istringstream page(ReadFile(SourcePath("docs/architecture.md")));
  std::smatch cells;
  for (std::string line; std::getline(page, line);) {
    if (std::regex_match(line, cells, row)) layers[cells[2]] = std::stoi(cells[1]);
  }
  return layers;
}

TEST(LayersTest, AFolderIncludesOnlyLowerLayersAndItsOwnLibraries) {
  const std::map<std::string, int> layers = DocumentedLayers();
  ASSERT_GE(layers.size(), 14);
  const std::regex include(R"(#include (["<])([\w+]+)[/.].*)");
  const std::regex arithmetic("oneapi|dnnl|cuda.*|cudnn.*|cublas.*|cub|nccl");
  for (const auto& [folder, layer] : layers) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(SourcePath(folder))) {
      if (!entry.is_regular_file()) continue;
      std::istringstream source(ReadFile(entry.path()));
      std::smatch parts;
      for (std::string line; std::getline(source, line);) {
        if (!line.starts_with("#include") || !std::regex_match(line, parts, include)) continue;
        const std::string used = parts[2];
        bool allowed = true;
        if (used.starts_with("grpc")) {
          allowed = folder == "rpc";
        } else if (std::regex_match(used, arithmetic)) {
          allowed = folder == "kernels";
        } else if (parts[1] == '"') {
          allowed = used == folder || (layers.contains(used) && layers.at(used) < layer);
        }
        EXPECT_TRUE(allowed) << entry.path() << ": " << line;
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::testing
