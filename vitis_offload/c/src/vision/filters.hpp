// The weights of Pillow's bilinear and bicubic filters, which widen when shrinking.
#pragma once

#include <algorithm>
#include <cmath>

#include "vision/rows.hpp"

namespace vision {

inline double cubic_weight(double x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// For each kept pixel, `taps` weights from its `first` source pixel on. There is room for a whole group of eight.
// The source is the frame with every `reduction` pixels made into one.
struct Filters {
  Filters(const Cut& cut, bool cubic, int reduction = 1)
      : scale(double(cut.before) / cut.size / reduction),
        width(std::max(scale, 1.0)),
        reach(width * (cubic ? 2 : 1)),
        taps(std::min(cut.before / reduction, int(std::ceil(2 * reach)))),
        first(cut.count + 7),
        weights(size_t(cut.count + 7) * taps) {
    for (int kept = 0; kept < cut.count && !failed(); kept++) {
      const double centre = (cut.first + kept + 0.5) * scale;
      first[kept] = std::clamp(int(std::floor(centre - reach + 0.5)), 0, cut.before / reduction - taps);
      const auto weight = [&](int tap) {
        const double x = std::abs(first[kept] + tap + 0.5 - centre) / width;
        return cubic ? cubic_weight(x) : std::max(0.0, 1 - x);
      };
      double total = 0;
      for (int tap = 0; tap < taps; tap++) total += weight(tap);
      for (int tap = 0; tap < taps; tap++) weights[size_t(kept) * taps + tap] = float(weight(tap) / total);
    }
  }

  bool failed() const { return !first || !weights; }

  const double scale, width, reach;
  const int taps;
  const Buffer<int32_t> first;
  const Buffer<float> weights;
};

}  // namespace vision
