// Real files, a real job file and a cache of the test's own.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace oarlock::data {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using testing::IsBadInput;
using testing::Unwrap;

using Opened = StatusOr<std::unique_ptr<Dataset>>;
using Floats = std::vector<float>;

class DataTest : public ::testing::Test {
 protected:
  // `keys` are those of the section, as the inside of a YAML map.
  proto::Data Section(const std::string& keys);
  Opened Train(const std::string& keys, uint64_t seed = 1) {
    return OpenTraining(Section(keys), seed);
  }
  std::vector<std::string> CacheEntries() const;

  testing::ScratchFolder folder_;
};

// One field of a range, or of a whole epoch.
Floats ReadField(Dataset& dataset, int field, const Range& range);
Floats ReadField(Dataset& dataset, int field, int64_t epoch = 0);
inline Floats ReadField(Opened opened, int field) {
  return ReadField(*Unwrap(std::move(opened)), field);
}

// A field of ids, slot after slot.
using Lists = std::vector<std::vector<uint64_t>>;
IdBatch ReadIds(Dataset& dataset, int field, const Range& range);
Lists ReadLists(Dataset& dataset, int field);
inline Lists ReadLists(Opened opened, int field) {
  return ReadLists(*Unwrap(std::move(opened)), field);
}

// The carried cells of the first `rows` examples, after the names.
using Grid = std::vector<std::vector<std::string>>;
Grid ReadCarried(StatusOr<std::unique_ptr<CarriedColumns>> opened, int rows);

Floats Counting(int64_t count);
Floats Sorted(Floats values);

std::string Gzip(const std::string& bytes);
std::string Idx(char type, const Shape& shape, const std::string& elements);
// `shape` as Python writes it.
std::string Npy(const std::string& type, const std::string& shape, const std::string& elements,
                bool fortran_order = false, int version = 1);

template <typename T>
std::string Elements(const Floats& values, bool big_endian = false) {
  std::string bytes;
  for (const float value : values) {
    const auto element = static_cast<T>(value);
    const std::string one(reinterpret_cast<const char*>(&element), sizeof(T));
    bytes += big_endian ? std::string(one.rbegin(), one.rend()) : one;
  }
  return bytes;
}

}  // namespace oarlock::data
