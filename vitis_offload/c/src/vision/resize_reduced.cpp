// Pillow's filters for a camera's frame, in 16 bits. Boxes of a whole number of pixels are averaged first, as Pillow's
// own `reducing_gap` does, which leaves the filter a scale under 2 and so only a few taps.
#include <algorithm>
#include <cmath>
#include <utility>

#include "vision/filters.hpp"

namespace vision {
namespace {

using Pixel = FourShorts;  // three levels, and a lane that counts for nothing

constexpr int kBits = 7;  // of a weight's fraction
// The filters work on levels less 128, so that a cubic's overshoot either way fits a signed sum.
constexpr uint16_t kHalf = 1 << (kBits - 1), kLessMiddle = uint16_t(-(128 << kBits));
constexpr int kPixelsAtOnce = 8, kValuesAtOnce = 64;
constexpr int kFivesAtOnce = 4, kTwenty = 5 * kFivesAtOnce;  // five pixels fill a vector of bytes

// One axis of the reduced frame, and its filters with whole weights. A filter's weights add up to exactly 1.
struct Axis {
  Axis(const Cut& cut, bool cubic)
      : factor(std::clamp(cut.before / cut.size, 1, SourceRows::kHeld)),
        filters(cut, cubic, factor),
        weights(size_t(cut.count + kPixelsAtOnce) * filters.taps) {
    for (int kept = 0; kept < cut.count && !failed(); kept++) {
      double total = 0;
      for (int tap = 0, given = 0; tap < filters.taps; tap++) {
        total += filters.weights[size_t(kept) * filters.taps + tap];
        const int due = int(std::lrint(total * (1 << kBits)));
        weights_of(kept)[tap * kPixelsAtOnce] = uint16_t(due - std::exchange(given, due));
      }
    }
  }

  bool failed() const { return filters.failed() || !weights; }
  // Those of eight pixels lie together, tap by tap.
  uint16_t* weights_of(int kept) const {
    return weights + size_t(kept - kept % kPixelsAtOnce) * filters.taps + kept % kPixelsAtOnce;
  }

  const int factor;
  const Filters filters;
  const Buffer<uint16_t> weights;
};

template <int kRows>
inline void sum_down(const uint8_t* const* rows, ptrdiff_t count, uint16_t* __restrict sums) {
  const uint8_t* from[kRows];
  std::copy_n(rows, kRows, from);
  ptrdiff_t at = 0;
#pragma GCC unroll 1
  for (; at + 32 <= count; at += 32) {
    using Wide = uint16_t __attribute__((vector_size(32)));
    Wide halves[2] = {};
#pragma GCC unroll 16
    for (int part = 0; part < 2 * kRows; part++)
      halves[part % 2] += __builtin_convertvector(loaded<Bytes>(from[part / 2] + at + part % 2 * 16), Wide);
    std::memcpy(sums + at, halves, sizeof halves);
  }
  std::fill(sums + at, sums + count, 0);
  for (int row = 0; row < kRows; row++)
    for (ptrdiff_t last = at; last < count; last++) sums[last] += rows[row][last];
}

// `share` is of 32768. It makes up to three pixels too many.
template <int kColumns>
inline void average_across(const uint16_t* sums, int pixels, int16_t share, uint16_t* __restrict levels) {
#pragma GCC unroll 1
  for (const uint16_t* end = levels + 3 * pixels; levels < end; sums += 12 * kColumns, levels += 12) {
    Pixel boxes[4] = {};
#pragma GCC unroll 32
    for (int at = 0; at < 4 * kColumns; at++) boxes[at % 4] += loaded<Pixel>(sums + 3 * (at % 4 * kColumns + at / 4));
#pragma GCC unroll 4
    for (int at = 0; at < 4; at++) store(levels + 3 * at, rounded_product(boxes[at], share));
  }
}

// Both of those at once, for boxes of one row. `pixels` is a multiple of twenty. It reads and writes a little too far.
template <int kColumns>
inline void average_row(const uint8_t* __restrict row, int pixels, int16_t share, uint16_t* __restrict levels) {
  using Wide = uint16_t __attribute__((vector_size(32)));
  const Bytes firsts = {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0};
  const Bytes places = firsts + Bytes{0, 0, 0, 3, 3, 3, 6, 6, 6, 9, 9, 9, 12, 12, 12, 0} * uint8_t(kColumns);
#pragma GCC unroll 1
  for (const uint16_t* end = levels + 3 * pixels; levels < end; row += 3 * kTwenty * kColumns, levels += 3 * kTwenty) {
    Wide sums[kFivesAtOnce] = {};
#pragma GCC unroll 16
    for (int at = 0; at < kFivesAtOnce * kColumns; at++) {
      const int five = at % kFivesAtOnce, column = at / kFivesAtOnce;
      sums[five] += __builtin_convertvector(picked<kColumns>(row + 15 * kColumns * five, places + uint8_t(3 * column)), Wide);
    }
#pragma GCC unroll 8
    for (int half = 0; half < 2 * kFivesAtOnce; half++) {
      const Shorts sum = loaded<Shorts>(reinterpret_cast<const uint16_t*>(sums) + 8 * half);
      store(levels + half / 2 * 15 + half % 2 * 8, rounded_product(sum, share));
    }
  }
}

}  // namespace

VISION_LOOP void vision_average_row_2(const uint8_t* row, int pixels, int16_t share, uint16_t* levels) {
  average_row<2>(row, pixels, share, levels);
}

VISION_LOOP void vision_average_row_3(const uint8_t* row, int pixels, int16_t share, uint16_t* levels) {
  average_row<3>(row, pixels, share, levels);
}

#define VISION_REDUCING_BY(factor)                                                                                  \
  VISION_LOOP void vision_sum_down_##factor(const uint8_t* const* rows, int count, uint16_t* sums) {                \
    sum_down<factor>(rows, count, sums);                                                                            \
  }                                                                                                                 \
  VISION_LOOP void vision_average_across_##factor(const uint16_t* sums, int pixels, int16_t share, uint16_t* to) { \
    average_across<factor>(sums, pixels, share, to);                                                                \
  }
#define VISION_LOOPS_FOR(factor) {vision_sum_down_##factor, vision_average_across_##factor},
#define VISION_FACTORS(each) each(1) each(2) each(3) each(4) each(5) each(6) each(7) each(8)

VISION_FACTORS(VISION_REDUCING_BY)

constexpr struct {
  decltype(&vision_sum_down_1) sum_down;
  decltype(&vision_average_across_1) average_across;
} kReducing[SourceRows::kHeld] = {VISION_FACTORS(VISION_LOOPS_FOR)};

// 64 values, from `start` on in each row.
VISION_LOOP void vision_weigh_down(const uint16_t* const* rows, ptrdiff_t start, const uint16_t* weights, int taps,
                                   uint16_t* __restrict filtered) {
  Shorts sums[8];
  std::fill_n(sums, 8, Shorts{} + uint16_t(kLessMiddle + kHalf));
#pragma GCC unroll 1
  do {
#pragma GCC unroll 8
    for (int at = 0; at < 8; at++) sums[at] += loaded<Shorts>(*rows + start + 8 * at) * *weights;
    rows++, weights += kPixelsAtOnce;
  } while (--taps);
#pragma GCC unroll 8
  for (int at = 0; at < 8; at++) store(filtered + start + 8 * at, SignedShorts(sums[at]) >> kBits);
}

// Eight pixels.
VISION_LOOP void vision_weigh_across(const uint16_t* row, const int32_t* first, const uint16_t* weights, int taps,
                                     Bytes order, uint8_t* __restrict levels) {
  Pixel sums[kPixelsAtOnce];
  std::fill_n(sums, kPixelsAtOnce, Pixel{} + kHalf);
#pragma GCC unroll 1
  do {
    const Shorts each = loaded<Shorts>(weights);
#pragma GCC unroll 8
    for (int at = 0; at < kPixelsAtOnce; at++) sums[at] += loaded<Pixel>(row + uint32_t(first[at])) * each[at];
    row += 3, weights += kPixelsAtOnce;
  } while (--taps);
  const auto two = [&](int at) {
    const Pixel a = sums[at], b = sums[at + 1];
    return SignedShorts(Shorts{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]});
  };
  store(levels, shuffled(narrowed<kBits>(two(0), two(2)) ^ 128, order));
  store(levels + 12, shuffled(narrowed<kBits>(two(4), two(6)) ^ 128, order));
}

// In place of that, for a row that its boxes have already made as wide as it should be.
VISION_LOOP void vision_as_bytes(const uint16_t* row, int pixels, Bytes order, uint8_t* __restrict levels) {
#pragma GCC unroll 1
  for (const uint8_t* end = levels + 3 * pixels; levels < end; row += 3 * kTwenty, levels += 3 * kTwenty) {
#pragma GCC unroll 4
    for (int at = 0; at < 3 * kTwenty; at += 15) {
      const Bytes five = narrowed<1>(loaded<SignedShorts>(row + at) * 2, loaded<SignedShorts>(row + at + 8) * 2);
      store(levels + at, shuffled(five ^ 128, order));
    }
  }
}

bool resize_reduced(SourceRows& source, const InputRows& input, bool swaps, bool cubic) {
  const Axis across(input.across, cubic), down(input.down, cubic);
  if (across.failed() || down.failed()) return false;
  const Buffer<int32_t>&lefts = across.filters.first, &tops = down.filters.first;
  const int count = input.across.count, left = lefts[0], span = lefts[count - 1] + across.filters.taps - left;
  const int taps = down.filters.taps, pitch = 3 * span + kValuesAtOnce, columns = span * across.factor;
  const int start = source.place_of(left * across.factor);
  const Buffer<uint16_t> sums(3 * (span + 4) * across.factor), ring(size_t(taps) * pitch), filtered(pitch);
  const Buffer<const uint16_t*> reached(taps);
  const Buffer<uint8_t> levels(3 * count);
  if (!sums || !ring || !filtered || !reached || !levels) return false;
  for (int x = 1; x < columns; x++) source.place_of(left * across.factor + x);
  for (int x = 0; x < count; x++) lefts[x] = 3 * (lefts[x] - left);
  const auto share = int16_t(std::min(std::lrint(32768.0 / (across.factor * down.factor)), 32767L));
  const bool is_wide_enough = input.across.before == input.across.size * across.factor;
  const Bytes order = is_wide_enough ? packing(5, 3, 1, swaps) : packing(4, 4, 1, swaps);
  // A row's last pixel goes the usual way, so that nothing past the row is read.
  const bool has_flat_boxes = down.factor == 1 && (across.factor == 2 || across.factor == 3);
  const int quick = has_flat_boxes ? (span - 1) / kTwenty * kTwenty : 0;
  const auto average_row = across.factor == 2 ? vision_average_row_2 : vision_average_row_3;
  const auto reduced = [&](int row) { return ring + size_t(row % taps) * pitch; };
  for (int y = 0, next = 0; y < input.down.count; y++) {
    for (next = std::max(next, tops[y]); next < tops[y] + taps; next++) {
      const uint8_t* rows[SourceRows::kHeld];
      for (int at = 0; at < down.factor; at++) rows[at] = source.row(next * down.factor + at) + 3 * start;
      average_row(rows[0], quick, share, reduced(next));
      rows[0] += 3 * quick * across.factor;
      kReducing[down.factor - 1].sum_down(rows, 3 * (columns - quick * across.factor), sums);
      kReducing[across.factor - 1].average_across(sums, span - quick, share, reduced(next) + 3 * quick);
    }
    for (int tap = 0; tap < taps; tap++) reached[tap] = reduced(tops[y] + tap);
    for (int at = 0; at < 3 * span; at += kValuesAtOnce)
      vision_weigh_down(reached, at, down.weights_of(y), taps, filtered);
    if (is_wide_enough) vision_as_bytes(filtered + 3 * (input.across.first - left), count, order, levels);
    for (int x = 0; x < count && !is_wide_enough; x += kPixelsAtOnce)
      vision_weigh_across(filtered, lefts + x, across.weights_of(x), across.filters.taps, order, levels + 3 * x);
    input.write(y, levels);
  }
  return true;
}

}  // namespace vision
