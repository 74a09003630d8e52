// Builds a program op by op, checking shapes as it goes.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "kernels/attributes.h"
#include "proto/program.pb.h"

namespace oarlock::graph {

// Variables are known by name.
using Names = std::vector<std::string>;

// An op's attribute, written as {"axis", 1} or {"function", "relu"}.
class Setting {
 public:
  Setting(const std::string& name, const std::vector<int64_t>& integers);
  Setting(const std::string& name, std::integral auto integer)
      : Setting(name, std::vector<int64_t>{static_cast<int64_t>(integer)}) {}
  Setting(const std::string& name, double number);
  Setting(const std::string& name, const std::string& text);
  explicit Setting(proto::Attribute attribute) : attribute_(std::move(attribute)) {}

  const proto::Attribute& attribute() const { return attribute_; }

 private:
  proto::Attribute attribute_;
};

using Settings = std::vector<Setting>;

kernels::Attributes AttributesOf(const proto::Op& op);

class Builder {
 public:
  // Goes on from the end of `program`.
  explicit Builder(proto::Program program = {});

  // Temporaries are named "<scope>:<number>", for people to read; nothing parses a name.
  void SetScope(std::string scope) { scope_ = std::move(scope); }

  // The result is valid until the program is taken.
  StatusOr<proto::Variable*> Declare(const std::string& name, proto::Variable::Kind kind,
                                     const Shape& shape);

  // Returns the op's outputs, or its first. A mismatch is bad input that gives the shapes.
  StatusOr<Names> ApplyForAll(const std::string& type, const Names& inputs,
                              const Settings& settings = {});
  StatusOr<std::string> Apply(const std::string& type, const Names& inputs,
                              const Settings& settings = {});

  // For an op that is right by construction.
  std::string Emit(const std::string& type, const Names& inputs, const Settings& settings = {});
  // Adds no op if `input` already has that shape.
  std::string Reshape(const std::string& input, const Shape& shape);

  // Null if there is none.
  const proto::Variable* Find(const std::string& name) const;
  Shape shape(const std::string& name) const;

  const proto::Program& program() const& { return program_; }
  proto::Program program() && { return std::move(program_); }

 private:
  std::string FreshName();

  proto::Program program_;
  std::unordered_map<std::string, int> indices_;
  std::unordered_map<std::string, int> scope_sizes_;
  std::string scope_;
};

}  // namespace oarlock::graph
