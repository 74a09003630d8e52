#include "base/status.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace oarlock {

Status SystemError(std::string_view what) {
  const int number = errno;
  return Error(number == ENOENT ? StatusCode::kNotFound : StatusCode::kUnknown, "{}: {}", what,
               std::generic_category().message(number));
}

std::string MessageOf(const Status& status) { return std::string(status.message()); }

Status WithContext(const Status& status, std::string_view context) {
  return status.ok() ? status : Error(status.code(), "{}: {}", context, MessageOf(status));
}

void CheckFailed(const char* file, int line, const char* condition) {
  fmt::print(stderr, "{}:{}: broken invariant: {}\n", file, line, condition);
  std::abort();
}

}  // namespace oarlock
