// Pillow's filters in float, for a photo: along each row, and then down the columns.
#include <algorithm>

#include "vision/filters.hpp"

namespace vision {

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
  if (across.failed() || down.failed()) return false;
  const int count = input.across.count, bytes = 3 * count, left = across.first[0];
  const int span = across.first[count - 1] + across.taps - left, start = source.place_of(left);
  const Buffer<float> wide(3 * span), sums(bytes);
  const Buffer<uint8_t> ring(size_t(down.taps) * bytes), levels(bytes);  // the rows that one filter reaches
  if (!wide || !sums || !ring || !levels) return false;
  for (int x = 1; x < span; x++) source.place_of(left + x);
  for (int x = 0; x < count; x++) across.first[x] = 3 * (across.first[x] - left);
  const auto in_ring = [&](int row) { return ring + size_t(row % down.taps) * bytes; };
  for (int y = 0, next = 0; y < input.down.count; y++) {
    for (next = std::max(next, down.first[y]); next < down.first[y] + down.taps; next++) {
      vision_widen(source.row(next) + 3 * start, 3 * span, wide);
      for (int x = 0; x < count; x += 4) {
        vision_filter_across(wide, across.first + x, across.weights + size_t(x) * across.taps, across.taps,
                             sums + 3 * x);
      }
      vision_narrow(sums, bytes, in_ring(next));
    }
    std::fill_n(+sums, bytes, 0.5f);
    for (int tap = 0; tap < down.taps; tap++) {
      vision_filter_down(in_ring(down.first[y] + tap), down.weights[size_t(y) * down.taps + tap], bytes, sums);
    }
    vision_narrow(sums, bytes, levels);
    for (int at = 0; swaps && at < bytes; at += 3) std::swap(levels[at], levels[at + 2]);
    input.write(y, levels);
  }
  return true;
}

}  // namespace vision
