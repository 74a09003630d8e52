// Log lines, which go to standard error. A thin front for spdlog, whose headers are heavy.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

namespace oarlock {

enum class Severity { kInfo, kWarning, kError };

void WriteLog(Severity severity, std::string_view text);

// Appends later lines to this file as well. Call it before other threads log.
void AlsoLogTo(const std::string& path);

template <typename... Args>
void LogInfo(fmt::format_string<Args...> format, Args&&... args) {
  WriteLog(Severity::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void LogWarning(fmt::format_string<Args...> format, Args&&... args) {
  WriteLog(Severity::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace oarlock
