// cv2.INTER_LINEAR, to the byte: two neighbours along each axis, with shares out of 2048.
#include <algorithm>
#include <cmath>

#include "vision/rows.hpp"

namespace vision {
namespace {

constexpr int kWhole = 2048;

struct Pair {
  int low, high, low_share, high_share;

  bool is_one() const { return low_share == kWhole && !high_share; }
  bool is_even() const { return low_share == kWhole / 2 && high_share == kWhole / 2; }
};

// Past an edge, OpenCV gives one column all of the share, but keeps the shares of two equal rows.
Pair pair_at(const Cut& cut, int kept, bool is_column) {
  const float place = float((cut.first + kept + 0.5) * (1 / (double(cut.size) / cut.before)) - 0.5);
  const int low = int(std::floor(place)), last = cut.before - 1;
  const float share = is_column && (low < 0 || low >= last) ? 0 : place - low;
  const int high_share = int(std::lrint(share * kWhole));
  return {std::clamp(low, 0, last), std::clamp(low + (high_share > 0), 0, last), int(std::lrint((1 - share) * kWhole)),
          high_share};
}

// Two pixels of the result, with four lanes for each. A share is in two parts, so that its products fit 16 bits.
struct Shares {
  Shorts low_sixteenths, low_rest, high_sixteenths, high_rest;
};

// The eight bytes from each of two places: a pixel and its neighbour, twice.
inline Bytes neighbours(const uint8_t* row, const int32_t* offsets) {
  return Bytes(Longs{loaded<uint64_t>(row + uint32_t(offsets[0])), loaded<uint64_t>(row + uint32_t(offsets[1]))});
}

// One of each pixel's two neighbours, with 16 bits for a channel.
template <uint8_t kFrom>
inline Shorts widened(Bytes pixels) {
  constexpr uint8_t z = 255, a = kFrom, b = kFrom + 8;
  return Shorts(shuffled(pixels, Bytes{a, z, a + 1, z, a + 2, z, z, z, b, z, b + 1, z, b + 2, z, z, z}));
}

inline Shorts mixed_across(Bytes pixels, const Shares& shares) {
  const Shorts low = widened<0>(pixels), high = widened<3>(pixels);
  const Shorts rests = low * shares.low_rest + high * shares.high_rest;
  return low * shares.low_sixteenths + high * shares.high_sixteenths + (rests >> 4);
}

}  // namespace

// Four pixels at a time, where each of the result is one of the frame: as from 1080p to 640.
VISION_LOOP void vision_pick(const uint8_t* row, const int32_t* offsets, int count, Bytes order, uint8_t* out) {
  using Words = uint32_t __attribute__((vector_size(16)));
#pragma GCC unroll 1
  for (const int32_t* end = offsets + count; offsets < end; offsets += 4, out += 12) {
    const auto pixel = [&](int at) { return loaded<uint32_t>(row + uint32_t(offsets[at])); };
    store(out, shuffled(Bytes(Words{pixel(0), pixel(1), pixel(2), pixel(3)}), order));
  }
}

// Where each is the mean of four: as from 1080p to 320, or from 720p to 640.
VISION_LOOP void vision_average(const uint8_t* upper, const uint8_t* lower, const int32_t* offsets, int count,
                                Bytes order, uint8_t* __restrict out) {
  const auto two = [&](int at) {
    const Bytes above = neighbours(upper, offsets + at), below = neighbours(lower, offsets + at);
    const Shorts sum = widened<0>(above) + widened<3>(above) + widened<0>(below) + widened<3>(below);
    return shuffled(Bytes((sum + 2) >> 2), order);
  };
#pragma GCC unroll 1
  for (const int32_t* end = offsets + count; offsets < end; offsets += 4, out += 12) {
    const Bytes first = two(0), second = two(2);
    store(out, Longs(first)[0]), store(out + 6, Longs(second)[0]);
  }
}

VISION_LOOP void vision_mix(const uint8_t* upper, const uint8_t* lower, const Pair& down, const int32_t* offsets,
                            const Shares* shares, int count, Bytes order, uint8_t* __restrict out) {
  const Shorts above = Shorts{} + uint16_t(down.low_share), below = Shorts{} + uint16_t(down.high_share);
  const auto two = [&](int at) {
    const Shares across = loaded<Shares>(shares + at);
    const Shorts sum = high_product(mixed_across(neighbours(upper, offsets + 2 * at), across), above) +
                       high_product(mixed_across(neighbours(lower, offsets + 2 * at), across), below);
    return shuffled(Bytes((sum + 2) >> 2), order);
  };
#pragma GCC unroll 1
  for (const int32_t* end = offsets + count; offsets < end; offsets += 4, shares += 2, out += 12) {
    const Bytes first = two(0), second = two(1);
    store(out, Longs(first)[0]), store(out + 6, Longs(second)[0]);
  }
}

bool resize_like_opencv(SourceRows& source, const InputRows& input, bool swaps) {
  const int count = input.across.count;
  const Buffer<Pair> pairs(count);
  const Buffer<int32_t> offsets(count);
  const Buffer<Shares> shares(count / 2 + 1);
  const Buffer<uint8_t> levels(3 * count);
  if (!pairs || !offsets || !shares || !levels) return false;
  bool all_one = true, all_even = true;
  for (int x = 0; x < count; x++) {
    Pair& pair = pairs[x] = pair_at(input.across, x, true);
    offsets[x] = pair.low = 3 * source.place_of(pair.low), pair.high = 3 * source.place_of(pair.high);
    all_one &= pair.is_one(), all_even &= pair.is_even();
    Shares& own = shares[x / 2];
    for (int lane = x % 2 * 4; lane < x % 2 * 4 + 3; lane++) {
      own.low_sixteenths[lane] = pair.low_share >> 4, own.low_rest[lane] = pair.low_share & 15;
      own.high_sixteenths[lane] = pair.high_share >> 4, own.high_rest[lane] = pair.high_share & 15;
    }
  }
  int quick = count / 4 * 4;  // the rest would read past the end of the frame's row
  while (quick && offsets[quick - 1] + 8 > source.bytes()) quick -= 4;
  const Bytes picked = packing(4, 4, 1, swaps), mixed = packing(2, 8, 2, swaps);
  for (int y = 0; y < input.down.count; y++) {
    const Pair down = pair_at(input.down, y, false);
    const uint8_t *upper = source.row(down.low), *lower = source.row(down.high);
    if (all_one && down.is_one() && input.write_picked(y, upper, offsets, quick, swaps)) continue;
    if (all_one && down.is_one()) vision_pick(upper, offsets, quick, picked, levels);
    else if (all_even && down.is_even()) vision_average(upper, lower, offsets, quick, mixed, levels);
    else vision_mix(upper, lower, down, offsets, shares, quick, mixed, levels);
    for (int at = 3 * quick; at < 3 * count; at++) {
      const Pair& x = pairs[at / 3];
      const int channel = swaps ? 2 - at % 3 : at % 3;
      const auto part = [&](const uint8_t* row, int share) {
        return ((row[x.low + channel] * x.low_share + row[x.high + channel] * x.high_share) >> 4) * share >> 16;
      };
      levels[at] = uint8_t((part(upper, down.low_share) + part(lower, down.high_share) + 2) >> 2);
    }
    input.write(y, levels);
  }
  return true;
}

}  // namespace vision
