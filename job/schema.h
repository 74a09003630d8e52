// How the messages of proto/job.proto are written in YAML. Keys are the names of fields, and an
// enum's values are its lower-cased names.
#pragma once

#include <optional>
#include <string>

#include "base/status.h"
#include "job/yaml.h"
#include "proto/job.pb.h"

namespace oarlock::job {

using Field = google::protobuf::FieldDescriptor;

// Writes out every short form in a job's tree, drops its null entries and refuses unknown keys.
// After it, each message is a map and each repeated field a list, but for `inputs`, a map.
Status Canonicalize(Node& job);

// Checks the type and the range of every value in a canonical tree. The paths of a file are
// relative to `folder`.
StatusOr<proto::Job> Bind(const Node& job, const std::string& folder);

std::optional<bool> ParseFlag(const std::string& text);

// Whether a file may give this field under its own name.
bool IsKey(const Field& field);

// Whether a file may set this number to zero. If not, zero means that it was left out.
bool AllowsZero(const Field& field);

std::string EnumText(const google::protobuf::EnumValueDescriptor& value);

}  // namespace oarlock::job
