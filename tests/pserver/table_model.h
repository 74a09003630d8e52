// What a table should do, in the plainest terms, and real tables spread over pservers.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/table.h"
#include "pserver/table/table.h"

namespace oarlock::pserver {

inline constexpr uint64_t kSeed = 7;
inline constexpr int64_t kTotalSteps = 100;
inline constexpr double kScale = 0.25;

// From protobuf's text. With no optimizer it is frozen.
proto::Variable TableOf(int dim, const std::string& optimizer, const std::string& policy = "");

struct Sighting {
  std::vector<float> gradient;
  int32_t count = 1;
};
// For each part, its ids.
using Gradient = std::vector<std::map<uint64_t, Sighting>>;

class TableModel {
 public:
  explicit TableModel(proto::Variable variable);

  void Step(const Gradient& parts, int64_t step);
  std::vector<float> Lookup(const std::vector<uint64_t>& ids, bool training) const;
  checkpoint::TableRows Contents() const;
  int64_t rows() const { return std::ssize(rows_); }
  const std::vector<double>& squared_norms() const { return squared_norms_; }

 private:
  struct Entry {
    std::vector<float> floats;
    int64_t count = 0;
    int64_t step = 0;
  };
  // By bucket, and then by id.
  using Entries = std::map<std::pair<int, uint64_t>, Entry>;

  std::vector<float> NewRow(uint64_t id) const;
  void Evict(Entries& entries, int64_t now) const;

  proto::Variable variable_;
  int64_t dim_;
  Entries rows_;
  Entries sighted_;
  std::vector<double> squared_norms_;
};

// Its methods throw if a table fails.
class SpreadTable {
 public:
  using Snapshots = std::vector<std::shared_ptr<Table::Snapshot>>;

  SpreadTable(proto::Variable variable, int pservers, int threads);

  void Step(const Gradient& parts, int64_t step);
  std::vector<float> Lookup(const std::vector<uint64_t>& ids, bool training) const;
  int64_t rows() const;
  const std::vector<double>& squared_norms() const { return squared_norms_; }

  Snapshots Cut();
  // Returns the checkpoint's path.
  std::string Publish(const Snapshots& snapshots, const std::string& folder, int64_t step) const;
  void Restore(const std::string& path, int64_t step, bool slots = true);

 private:
  proto::Variable variable_;
  ThreadPool pool_;
  std::vector<std::unique_ptr<Table>> tables_;
  std::vector<double> squared_norms_;
};

void ExpectSaved(const std::string& path, const proto::Variable& variable,
                 const checkpoint::TableRows& expected);

}  // namespace oarlock::pserver
