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

  // The checksum of each chunk of one of tensors() as float32, if they are known without reading
  // it.
  virtual std::optional<std::string> RecordedChecksums(const std::string& /*tensor*/) const {
    return std::nullopt;
  }
};

// `path` is a checkpoint in either layout, an output folder (which means its newest) or a
// safetensors file. One that is none of these is bad input, and so is a newer format; a damaged
// manifest is kDataLoss. Shard files are not opened, and so not missed, until they are read.
StatusOr<std::unique_ptr<Reader>> Open(Storage& storage, const std::string& path);

enum class Wanted { kValues, kValuesAndSlots };

// Bad input unless the reader has every saved one of these variables, by name and shape. The
// message names the variable and both shapes, or the nearest name.
Status CheckHolds(const Reader& reader,
                  const google::protobuf::RepeatedPtrField<proto::Variable>& variables,
                  Wanted wanted);

}  // namespace oarlock::checkpoint
