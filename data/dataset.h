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

  // It holds ids, not numbers. Its shape is [slots], and each slot of an example has any number of
  // ids: one, or none for an empty cell, unless the field is a list.
  bool is_ids = false;
  bool is_list = false;
  // Each id comes with a number.
  bool has_values = false;

  // The model is to standardize it, with statistics that it saves. Only the training set has them:
  // one for each element of an example, over the training rows, after any other transform.
  bool standardize = false;
  std::vector<float> mean;
  std::vector<float> variance;
};

// A field of ids for some examples. Slot s of row r has [offsets[i], offsets[i + 1]) of the ids and
// of the values, if there are any, where i is r * slots + s.
struct IdBatch {
  std::vector<int32_t> offsets;
  std::vector<uint64_t> ids;
  std::vector<float> values;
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
  // A field of ids goes instead to its entry of `ids`, which is empty or as long as `tensors`.
  virtual Status Read(const Range& range, std::span<float* const> tensors,
                      std::span<IdBatch* const> ids = {}) = 0;
};

// Every fault in the files is bad input, with the file, the place and the cause. A first open
// parses them in parallel into the cache; later ones, in any process, are quick.

// Shuffled and augmented as the job says. Never empty.
StatusOr<std::unique_ptr<Dataset>> OpenTraining(const proto::Data& data, uint64_t seed);

// In file order, not augmented. Null if the job has no evaluation data.
StatusOr<std::unique_ptr<Dataset>> OpenEvaluation(const proto::Data& data, uint64_t seed);

// `path` (a file or a glob) in the job's format, in file order, not augmented, with every field
// but the labels, which the files may lack. It can do without the job's own files.
StatusOr<std::unique_ptr<Dataset>> OpenUnlabelled(const proto::Data& data, const std::string& path);

// Some columns of the files that OpenUnlabelled reads, as the text that they hold, row for row.
class CarriedColumns {
 public:
  virtual ~CarriedColumns() = default;
  // From the header, or else as they were asked for.
  virtual const std::vector<std::string>& names() const = 0;
  // The next example's cells, without their quoting.
  virtual Status Next(std::vector<std::string>& cells) = 0;
};

// `columns` are names or numbers, as an input's are.
StatusOr<std::unique_ptr<CarriedColumns>> OpenCarried(const proto::Data& data,
                                                      const std::string& path,
                                                      const std::vector<std::string>& columns);

// Empty if the two hold the same examples in the same order; otherwise the first difference.
std::string DescribeChange(const proto::DataIdentity& before, const proto::DataIdentity& after);

}  // namespace oarlock::data
