#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "proto/job.pb.h"

namespace oarlock::graph {

// Gives types to the settings of one layer. A setting with no fallback is required.
class Options {
 public:
  explicit Options(const proto::Layer& layer) : layer_(layer), fault_(layer.location()) {}

  // Where the last error was: at the setting that caused it, or else at the layer.
  const std::string& fault_location() const { return fault_; }

  Status AllowOnly(const std::vector<std::string>& keys);
  bool Has(const std::string& key) const { return Find(key) != nullptr; }
  bool Is(const std::string& key, const std::string& text) const;

  StatusOr<bool> Flag(const std::string& key, bool fallback);
  StatusOr<double> Number(const std::string& key, std::optional<double> fallback, double least,
                          double most);
  StatusOr<int64_t> Integer(const std::string& key, std::optional<int64_t> fallback, int64_t least);
  // One integer or a list of them.
  StatusOr<Shape> Integers(const std::string& key, std::optional<Shape> fallback, int64_t least);
  // A height and a width, or one integer for both.
  StatusOr<Shape> Pair(const std::string& key, std::optional<Shape> fallback, int64_t least);
  // Any text, if there are no choices.
  StatusOr<std::string> Text(const std::string& key, const std::string& fallback,
                             const std::vector<std::string>& choices = {});

 private:
  const proto::Option* Find(const std::string& key) const;
  Status Refuse(const std::string& key, const std::string& wanted);

  const proto::Layer& layer_;
  std::string fault_;
};

}  // namespace oarlock::graph
