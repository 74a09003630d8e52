#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace oarlock::kernels {

// An op's settings, by name. Asking for one that is absent is a broken invariant, except that an
// absent flag is false.
class Attributes {
 public:
  struct Value {
    std::vector<int64_t> integers;
    double number = 0;
    std::string text;
  };

  void Set(const std::string& name, Value value) { values_[name] = std::move(value); }

  bool Flag(std::string_view name) const { return Has(name) && Integer(name) != 0; }
  int64_t Integer(std::string_view name) const { return Integers(name).at(0); }
  const std::vector<int64_t>& Integers(std::string_view name) const { return Get(name).integers; }
  double Number(std::string_view name) const { return Get(name).number; }
  const std::string& Text(std::string_view name) const { return Get(name).text; }

 private:
  bool Has(std::string_view name) const { return values_.find(name) != values_.end(); }  // NOLINT

  const Value& Get(std::string_view name) const {
    OARLOCK_CHECK(Has(name));
    return values_.find(name)->second;
  }

  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace oarlock::kernels
