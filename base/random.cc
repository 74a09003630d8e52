#include "base/random.h"

#include <xxhash.h>

#include <array>
#include <cmath>
#include <numbers>

namespace oarlock {
namespace {

template <typename Transform>
void Fill(uint64_t key, int64_t first, int64_t count, float* values, Transform transform) {
  for (int64_t position = first; position < first + count;) {
    const std::array<float, 4> four = transform(Random(key, 0, position / 4));
    do {
      *values++ = four[position++ % 4];
    } while (position % 4 != 0 && position < first + count);
  }
}

}  // namespace

uint64_t StreamKey(uint64_t seed, std::string_view purpose) {
  return XXH3_64bits_withSeed(purpose.data(), purpose.size(), seed);
}

void FillUniform(uint64_t key, int64_t first, int64_t count, float scale, float* values) {
  Fill(key, first, count, values, [scale](const RandomWords& words) {
    std::array<float, 4> four{};
    for (int i = 0; i < 4; ++i) four[i] = (2 * UnitFloat(words[i]) - 1) * scale;
    return four;
  });
}

void FillNormal(uint64_t key, int64_t first, int64_t count, float scale, float* values) {
  Fill(key, first, count, values, [scale](const RandomWords& words) {
    std::array<float, 4> four{};
    for (int i = 0; i < 4; i += 2) {  // Box and Muller's transform.
      const float radius = scale * std::sqrt(-2 * std::log(1 - UnitFloat(words[i])));
      const float angle = 2 * std::numbers::pi_v<float> * UnitFloat(words[i + 1]);
      four[i] = radius * std::cos(angle);
      four[i + 1] = radius * std::sin(angle);
    }
    return four;
  });
}

}  // namespace oarlock
