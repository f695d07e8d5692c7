// A table that only scales, shifts, rounds and saturates a level is a line, which vectors compute sooner than look up.
#pragma once

#include <algorithm>
#include <cstdint>

namespace vision {

constexpr int kLineBits = 20;             // of the fractions of a slope and a start
constexpr int kPixelsForLines = 1 << 17;  // from so many on, they repay the search for them

struct Line {
  int32_t slope, start;
};

// One that gives all 256 signed bytes exactly, if there is one. A slope that fails shows which way a better one lies.
inline bool find_line(const uint8_t* table, Line& line) {
  constexpr int32_t kOne = 1 << kLineBits, kFar = 700 * kOne;
  for (int32_t least = -4 * kOne, most = 4 * kOne; least <= most;) {
    const int32_t slope = least + (most - least) / 2;
    int32_t low = -kFar, high = kFar;  // what the start must lie between
    int low_at = 0, high_at = 0;
    for (int level = 0; level < 256; level++) {
      const int32_t wanted = int8_t(table[level]), start = wanted * kOne - slope * level;
      if (wanted > -128 && start > low) low = start, low_at = level;
      if (wanted < 127 && start + kOne - 1 < high) high = start + kOne - 1, high_at = level;
    }
    if (low <= high) return line = {slope, low}, true;
    if (low_at > high_at) least = slope + 1;
    else most = slope - 1;
  }
  return false;
}

}  // namespace vision
