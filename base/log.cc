#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <memory>

namespace oarlock {
namespace {

spdlog::logger& Logger() {
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    // On a terminal, a log line first wipes the progress line.
    made->set_pattern(isatty(STDERR_FILENO) != 0 ? "\r\033[K%v" : "%Y-%m-%d %T.%e %v");
    made->flush_on(spdlog::level::info);
    return made;
  }();
  return *logger;
}

}  // namespace

void WriteLog(Severity severity, std::string_view text) {
  switch (severity) {
    case Severity::kInfo:
      return Logger().info("{}", text);
    case Severity::kWarning:
      return Logger().warn("warning: {}", text);
    case Severity::kError:
      return Logger().error("error: {}", text);
  }
}

void AlsoLogTo(const std::string& path) {
  try {
    auto sink = std::make_shared<spdlog::sinks::basic_file_sink_mt>(path);
    sink->set_pattern("%Y-%m-%d %T.%e %v");
    Logger().sinks().push_back(std::move(sink));
  } catch (const spdlog::spdlog_ex& error) {
    LogWarning("{}", error.what());
  }
}

}  // namespace oarlock
