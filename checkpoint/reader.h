// Restoring: any range of any tensor, by name, from a checkpoint or any safetensors file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/saved_tensor.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

struct Listed {
  int64_t step;
  std::string path;
};

// The published checkpoints under an output folder, oldest first. A step that is there in both
// layouts is listed twice, and its folder counts as the newer: the file may be a conversion of it.
StatusOr<std::vector<Listed>> List(Storage& storage, const std::string& output_folder);

// A slot's name as a tensor: "fc1.weight/exp_avg".
std::string SlotTensorName(const std::string& variable, const std::string& slot);

// How a tensor's elements are stored.
struct Encoding {
  // As safetensors names it: "F32", "I64".
  std::string type;
  int64_t bytes = 0;
};

// Safe to use from several threads. It must not outlive its storage.
class Reader {
 public:
  virtual ~Reader() = default;

  // Of the checkpoint or the file itself.
  virtual const std::string& path() const = 0;
  // Null for a safetensors file that is not a checkpoint.
  virtual const proto::Manifest* manifest() const = 0;
  virtual const std::map<std::string, Shape>& tensors() const = 0;
  // Of one of tensors().
  virtual const Encoding& encoding(const std::string& tensor) const = 0;

  // Elements from `begin` on, as float32. It reads little more than that, and checks them against
  // their checksums and for being finite. Damage is kDataLoss, and names the file and the tensor.
  // A tensor that is absent, too short or not of a floating type is bad input.
  Status Read(const std::string& tensor, int64_t begin, std::span<float> values) const;

  // Bytes from `offset` on, as they are stored, checked against their checksums. They must lie
  // within one of tensors().
  virtual Status ReadStored(const std::string& tensor, int64_t offset,
                            std::span<std::byte> bytes) const = 0;

  // The checksum of each chunk of one of tensors() as Oarlock saves it, if they are known without
  // reading it.
  virtual std::optional<std::string> RecordedChecksums(const std::string& /*tensor*/) const {
    return std::nullopt;
  }

  // How many of a table's ids each bucket has. Empty for any other of tensors(), and in a plain
  // file, whose ids may be in any order.
  virtual std::span<const int64_t> BucketSizes(const std::string& /*tensor*/) const { return {}; }

  // kDataLoss unless the file of the manifest's shard of this number is there, with the size and
  // the header that were recorded for it.
  virtual Status CheckShard(int /*number*/) const { return OkStatus(); }
};

// `path` is a checkpoint in either layout, an output folder (which means its newest) or a
// safetensors file. One that is none of these is bad input, and so is a newer format; a damaged
// manifest is kDataLoss. Shard files are not opened, and so not missed, until they are read.
StatusOr<std::unique_ptr<Reader>> Open(Storage& storage, const std::string& path);

// A table's ids go with its values, and its steps and sightings with its slots.
enum class Wanted { kValues, kValuesAndSlots };

// The tensors that the reader has to give to this variable, with their shapes there. Bad input
// unless it has them all, by name and shape, though it may lack a table's steps and sightings. The
// message names the variable and both shapes, or the nearest name.
StatusOr<std::vector<SavedTensor>> FindTensors(const Reader& reader,
                                               const proto::Variable& variable, Wanted wanted);

// The same check, for every saved one of these variables.
Status CheckHolds(const Reader& reader,
                  const google::protobuf::RepeatedPtrField<proto::Variable>& variables,
                  Wanted wanted);

}  // namespace oarlock::checkpoint
