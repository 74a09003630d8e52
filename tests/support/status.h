// Assertions on Status and StatusOr.
#pragma once

#include <gmock/gmock.h>

#include "base/status.h"

namespace oarlock::testing {

inline Status StatusOf(const Status& status) { return status; }

template <typename T>
Status StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// Succeeds if `result` failed with this code and its message holds every fragment.
template <typename Result, typename... Fragments>
::testing::AssertionResult Fails(const Result& result, StatusCode code,
                                 const Fragments&... fragments) {
  const Status status = StatusOf(result);
  const std::string message = MessageOf(status);
  if (status.code() == code && ((message.find(fragments) != std::string::npos) && ...)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "got " << status;
}

template <typename Result, typename... Fragments>
::testing::AssertionResult IsBadInput(const Result& result, const Fragments&... fragments) {
  return Fails(result, StatusCode::kInvalidArgument, fragments...);
}

// The value; the test fails, by an exception, if there is none.
template <typename T>
T Unwrap(StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

}  // namespace oarlock::testing

#define EXPECT_OK(expression) \
  EXPECT_EQ(::oarlock::testing::StatusOf(expression), ::absl::OkStatus())
#define ASSERT_OK(expression) \
  ASSERT_EQ(::oarlock::testing::StatusOf(expression), ::absl::OkStatus())
