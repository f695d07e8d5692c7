// Pillow's bilinear and bicubic filters, which widen when shrinking: along each row, and then down the columns.
#include <algorithm>
#include <cmath>

#include "vision/rows.hpp"

namespace vision {
namespace {

double cubic_weight(double x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// For each kept pixel, `taps` weights from its `first` source pixel on. There is room for a whole group of four.
struct Filters {
  Filters(const Cut& cut, bool cubic)
      : scale(double(cut.before) / cut.size),
        width(std::max(scale, 1.0)),
        reach(width * (cubic ? 2 : 1)),
        taps(std::min(cut.before, int(2 * reach) + 1)),
        first(cut.count + 3),
        weights(size_t(cut.count + 3) * taps) {
    for (int kept = 0; kept < cut.count && first && weights; kept++) {
      const double centre = (cut.first + kept + 0.5) * scale;
      first[kept] = std::clamp(int(std::floor(centre - reach + 0.5)), 0, cut.before - taps);
      const auto weight = [&](int tap) {
        const double x = std::abs(first[kept] + tap + 0.5 - centre) / width;
        return cubic ? cubic_weight(x) : std::max(0.0, 1 - x);
      };
      double total = 0;
      for (int tap = 0; tap < taps; tap++) total += weight(tap);
      for (int tap = 0; tap < taps; tap++) weights[size_t(kept) * taps + tap] = float(weight(tap) / total);
    }
  }

  const double scale, width, reach;
  const int taps;
  const Buffer<int32_t> first;
  const Buffer<float> weights;
};

}  // namespace

VISION_LOOP void vision_widen(const uint8_t* levels, int count, float* __restrict values) {
  for (int at = 0; at < count; at++) values[at] = levels[at];
}

VISION_LOOP void vision_narrow(const float* values, int count, uint8_t* __restrict levels) {
  for (int at = 0; at < count; at++) levels[at] = uint8_t(std::min(std::max(int(values[at]), 0), 255));
}

// Four pixels at once, because each sum must wait for its last term.
VISION_LOOP void vision_filter_across(const float* row, const int32_t* first, const float* weights, int taps,
                                      float* out) {
  const float* from[4] = {row + first[0], row + first[1], row + first[2], row + first[3]};
  Floats sums[4] = {Floats{} + 0.5f, Floats{} + 0.5f, Floats{} + 0.5f, Floats{} + 0.5f};
#pragma GCC unroll 1
  for (ptrdiff_t tap = 0; tap < taps; tap++) {
#pragma GCC unroll 4
    for (int at = 0; at < 4; at++) sums[at] += loaded<Floats>(from[at] + 3 * tap) * weights[at * ptrdiff_t(taps) + tap];
  }
  for (int at = 0; at < 4; at++) store(out + 3 * at, sums[at]);
}

VISION_LOOP void vision_filter_down(const uint8_t* levels, float weight, int count, float* __restrict sums) {
  for (int at = 0; at < count; at++) sums[at] += levels[at] * weight;
}

bool resize_like_pillow(SourceRows& source, const InputRows& input, bool swaps, bool cubic) {
  const Filters across(input.across, cubic), down(input.down, cubic);
  if (!across.first || !across.weights || !down.first || !down.weights) return false;
  const int count = input.across.count, bytes = 3 * count, left = across.first[0];
  const int span = across.first[count - 1] + across.taps - left, start = source.place_of(left);
  const Buffer<float> wide(3 * span), sums(bytes);
  const Buffer<uint8_t> ring(size_t(down.taps) * bytes), levels(bytes);  // the rows that one filter reaches
  if (!wide || !sums || !ring || !levels) return false;
  for (int x = 1; x < span; x++) source.place_of(left + x);
  for (int x = 0; x < count; x++) across.first[x] = 3 * (across.first[x] - left);
  const auto narrowed = [&](int row) { return ring + size_t(row % down.taps) * bytes; };
  for (int y = 0, next = 0; y < input.down.count; y++) {
    for (next = std::max(next, down.first[y]); next < down.first[y] + down.taps; next++) {
      vision_widen(source.row(next) + 3 * start, 3 * span, wide);
      for (int x = 0; x < count; x += 4) {
        vision_filter_across(wide, across.first + x, across.weights + size_t(x) * across.taps, across.taps,
                             sums + 3 * x);
      }
      vision_narrow(sums, bytes, narrowed(next));
    }
    std::fill_n(+sums, bytes, 0.5f);
    for (int tap = 0; tap < down.taps; tap++) {
      vision_filter_down(narrowed(down.first[y] + tap), down.weights[size_t(y) * down.taps + tap], bytes, sums);
    }
    vision_narrow(sums, bytes, levels);
    for (int at = 0; swaps && at < bytes; at += 3) std::swap(levels[at], levels[at + 2]);
    input.write(y, levels);
  }
  return true;
}

}  // namespace vision
