// Examples, parsed once into indexed blocks so that any trainer can produce any batch at once.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "proto/data.pb.h"
#include "proto/run.pb.h"

namespace oarlock::data {

// One of the model's inputs.
struct Field {
  std::string name;
  // Of one example, as a user sees it: an image is [C, H, W], a single number [1].
  Shape shape;
  bool is_label = false;
};

// Positions [begin, begin + rows) in an epoch's order.
struct Range {
  int64_t epoch = 0;
  int64_t begin = 0;
  int64_t rows = 0;
};

// Serves one thread.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t rows() const = 0;
  virtual const std::vector<Field>& fields() const = 0;
  virtual const proto::DataIdentity& identity() const = 0;

  // Checks that a field holds only class numbers below `classes`, or names the file, the place and
  // the value of the first that is not.
  virtual Status RequireClasses(const std::string& field, int64_t classes) = 0;
  // Likewise for targets in [0, 1]. Labels that are all -1 or +1 pass, and read as 0 and 1 after.
  virtual Status RequireBinary(const std::string& field) = 0;

  // Writes the examples as float32, transformed, to one [rows, ...] tensor for each field; a null
  // one is skipped. A pure function of (data, seed, range): of nothing that was read before.
  virtual Status Read(const Range& range, std::span<float* const> tensors) = 0;
};

// Every fault in the files is bad input, with the file, the place and the cause. A first open
// parses them in parallel into the cache; later ones, in any process, are quick.

// Shuffled and augmented as the job says. Never empty.
StatusOr<std::unique_ptr<Dataset>> OpenTraining(const proto::Data& data, uint64_t seed);

// In file order, not augmented. Null if the job has no evaluation data.
StatusOr<std::unique_ptr<Dataset>> OpenEvaluation(const proto::Data& data, uint64_t seed);

// `path` (a file or a glob) in the job's format, in file order, not augmented, with every field
// but the labels, which the files may lack. It reads nothing of the job's own files.
StatusOr<std::unique_ptr<Dataset>> OpenUnlabelled(const proto::Data& data, const std::string& path);

// Empty if the two hold the same examples in the same order; otherwise the first difference.
std::string DescribeChange(const proto::DataIdentity& before, const proto::DataIdentity& after);

}  // namespace oarlock::data
