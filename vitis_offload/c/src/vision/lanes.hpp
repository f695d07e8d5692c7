// The few vector operations that compilers do not find by themselves: in NEON, in SSSE3, and plainly for the rest.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>

#if defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__SSSE3__)
#include <tmmintrin.h>
#endif

// A loop that scripts/frame_cost.py finds by its name.
#define VISION_LOOP extern "C" __attribute__((noinline))

namespace vision {

using Bytes = uint8_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(16)));
using SignedShorts = int16_t __attribute__((vector_size(16)));
using FourShorts = uint16_t __attribute__((vector_size(8)));
using Ints = int32_t __attribute__((vector_size(16)));
using Longs = uint64_t __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

constexpr int kOverrun = 64;  // bytes past its end that a row of our own has, for whole vectors

template <typename Value>
inline Value loaded(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename Value>
inline void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

// Lane i is values[places[i]], or 0 where the place is 128 or more. x86 takes any other modulo 16.
inline Bytes shuffled(Bytes values, Bytes places) {
#if defined(__aarch64__)
  return Bytes(vqtbl1q_u8(uint8x16_t(values), uint8x16_t(places)));
#elif defined(__SSSE3__)
  return Bytes(_mm_shuffle_epi8(__m128i(values), __m128i(places)));
#else
  Bytes result;
  for (int lane = 0; lane < 16; lane++) result[lane] = places[lane] < 16 ? values[places[lane]] : 0;
  return result;
#endif
}

// The same from two or three vectors, one after the other in memory.
template <int kVectors>
inline Bytes picked(const uint8_t* from, Bytes places) {
#if defined(__aarch64__)
  const uint8x16_t first = vld1q_u8(from), second = vld1q_u8(from + 16);
  if constexpr (kVectors == 2) return Bytes(vqtbl2q_u8({first, second}, uint8x16_t(places)));
  return Bytes(vqtbl3q_u8({first, second, vld1q_u8(from + 32)}, uint8x16_t(places)));
#else
  Bytes result = {};
  for (int at = 0; at < kVectors; at++, places -= 16)
    result |= shuffled(loaded<Bytes>(from + 16 * at), places | Bytes(places > 15));
  return result;
#endif
}

// Packs pixels that lie `apart` bytes from one another, with channels `step` apart.
inline Bytes packing(int pixels, int apart, int step, bool swaps) {
  Bytes places;
  for (int at = 0; at < 16; at++)
    places[at] = at < 3 * pixels ? at / 3 * apart + (swaps ? 2 - at % 3 : at % 3) * step : 255;
  return places;
}

// (one * other) >> 16, of values under 32768.
inline Shorts high_product(Shorts one, Shorts other) {
#if defined(__aarch64__)
  return Shorts(vqdmulhq_s16(int16x8_t(one), int16x8_t(other))) >> 1;
#elif defined(__SSSE3__)
  return Shorts(_mm_mulhi_epu16(__m128i(one), __m128i(other)));
#else
  for (int lane = 0; lane < 8; lane++) one[lane] = uint16_t(uint32_t(one[lane]) * other[lane] >> 16);
  return one;
#endif
}

// (values * share) / 32768, rounded, of values under 32768.
inline FourShorts rounded_product(FourShorts values, int16_t share) {
#if defined(__aarch64__)
  return FourShorts(vqrdmulh_n_s16(int16x4_t(values), share));
#elif defined(__SSSE3__)
  const __m128i low = _mm_cvtsi64_si128(loaded<int64_t>(&values));
  return FourShorts(_mm_cvtsi128_si64(_mm_mulhrs_epi16(low, _mm_set1_epi16(share))));
#else
  for (int lane = 0; lane < 4; lane++) values[lane] = uint16_t((values[lane] * share + 16384) >> 15);
  return values;
#endif
}

inline Shorts rounded_product(Shorts values, int16_t share) {
#if defined(__aarch64__)
  return Shorts(vqrdmulhq_n_s16(int16x8_t(values), share));
#elif defined(__SSSE3__)
  return Shorts(_mm_mulhrs_epi16(__m128i(values), _mm_set1_epi16(share)));
#else
  for (int lane = 0; lane < 8; lane++) values[lane] = uint16_t((values[lane] * share + 16384) >> 15);
  return values;
#endif
}

// To four vectors.
inline void widen(Bytes bytes, Ints* ints) {
#if defined(__aarch64__)
  const uint8x16_t all = uint8x16_t(bytes), none = vdupq_n_u8(0);
  const uint8x16_t halves[2] = {vzip1q_u8(all, none), vzip2q_u8(all, none)};
  for (int at = 0; at < 2; at++) {
    ints[2 * at] = Ints(vzip1q_u16(uint16x8_t(halves[at]), uint16x8_t(none)));
    ints[2 * at + 1] = Ints(vzip2q_u16(uint16x8_t(halves[at]), uint16x8_t(none)));
  }
#else
  using Wide = int32_t __attribute__((vector_size(64)));
  const Wide wide = __builtin_convertvector(bytes, Wide);
  std::memcpy(ints, &wide, sizeof wide);
#endif
}

// Each value >> 16.
inline SignedShorts high_halves(Ints low, Ints high) {
  const SignedShorts a = SignedShorts(low), b = SignedShorts(high);
  return SignedShorts{a[1], a[3], a[5], a[7], b[1], b[3], b[5], b[7]};
}

// Signed values, shifted right and then held to a signed byte's range.
template <int kShift>
inline Bytes narrowed(SignedShorts low, SignedShorts high) {
#if defined(__aarch64__)
  return Bytes(vqshrn_high_n_s16(vqshrn_n_s16(int16x8_t(low), kShift), int16x8_t(high), kShift));
#elif defined(__SSSE3__)
  return Bytes(_mm_packs_epi16(__m128i(low >> kShift), __m128i(high >> kShift)));
#else
  const auto held = [](int value) { return uint8_t(value < -128 ? -128 : value > 127 ? 127 : value); };
  Bytes result;
  for (int lane = 0; lane < 8; lane++)
    result[lane] = held(low[lane] >> kShift), result[8 + lane] = held(high[lane] >> kShift);
  return result;
#endif
}

// Room for plain data, zeroed, with an overrun. It is null if there was no memory.
template <typename Item>
class Buffer {
 public:
  explicit Buffer(size_t count) : items_(static_cast<Item*>(std::calloc(count * sizeof(Item) + kOverrun, 1))) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { std::free(items_); }
  operator Item*() const { return items_; }

 private:
  Item* items_;
};

}  // namespace vision
