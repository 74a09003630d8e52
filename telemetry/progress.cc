#include "telemetry/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>

namespace oarlock::telemetry {
namespace {

std::string RateText(double rate) {
  if (rate >= 1e6) return fmt::format("{:.2f}M", rate / 1e6);
  if (rate >= 1e4) return fmt::format("{:.1f}k", rate / 1e3);
  return fmt::format("{:.{}f}", rate, rate < 10 ? 1 : 0);
}

std::string ClockText(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

std::string ProgressText(const Progress& progress) {
  return fmt::format("step {}/{}  epoch {}  loss {:#.4g}  {} samples/s  {} left", progress.step,
                     progress.last_step, progress.epoch, progress.loss,
                     RateText(progress.samples_per_second), ClockText(progress.seconds_left));
}

bool ErrorStreamIsTerminal() { return isatty(STDERR_FILENO) != 0; }

void DrawStatusLine(const std::string& text) {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  const size_t width = size.ws_col > 1 ? size.ws_col - 1 : text.size();
  std::fputs(fmt::format("\r{}\033[K", text.substr(0, width)).c_str(), stderr);
}

}  // namespace oarlock::telemetry
