#pragma once

#include <cstdint>
#include <string>

namespace oarlock::telemetry {

struct Progress {
  int64_t step;
  int64_t last_step;
  int64_t epoch;
  double loss;
  double samples_per_second;
  double seconds_left;
};

// "step 300/938  epoch 1  loss 0.3512  21.4k samples/s  0:04 left".
std::string ProgressText(const Progress& progress);

bool ErrorStreamIsTerminal();

// Redraws the terminal's last line, cut to its width. Empty text clears it.
void DrawStatusLine(const std::string& text);

}  // namespace oarlock::telemetry
