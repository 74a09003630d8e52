// Errors. Bad input returns a status; only a broken invariant aborts.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

namespace oarlock {

using absl::OkStatus;
using absl::Status;
using absl::StatusCode;
using absl::StatusOr;

template <typename... Args>
Status Error(StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

// Bad usage, job file or data: what the user must correct. The command exits with status 2.
template <typename... Args>
Status BadInput(fmt::format_string<Args...> format, Args&&... args) {
  return Error(StatusCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

// "<what>: <the system's text for errno>". The code is kNotFound for a missing file, and never
// kInvalidArgument.
Status SystemError(std::string_view what);

std::string MessageOf(const Status& status);

// The same code, with "<context>: " before the message.
Status WithContext(const Status& status, std::string_view context);

[[noreturn]] void CheckFailed(const char* file, int line, const char* condition);

}  // namespace oarlock

#define OARLOCK_CHECK(condition) \
  ((condition) ? void() : ::oarlock::CheckFailed(__FILE__, __LINE__, #condition))

#define RETURN_IF_ERROR(expression)                                        \
  do {                                                                     \
    if (::absl::Status error_ = (expression); !error_.ok()) return error_; \
  } while (false)

#define OARLOCK_JOIN_TOKENS(a, b) a##b
#define OARLOCK_JOIN(a, b) OARLOCK_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, ...) \
  OARLOCK_ASSIGN_OR_RETURN(OARLOCK_JOIN(result_, __LINE__), target, __VA_ARGS__)
#define OARLOCK_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                        \
  if (!result.ok()) return result.status();           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
