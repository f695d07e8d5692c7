#include "bundle/sha256.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

namespace offload {
namespace {

using State = std::array<uint32_t, 8>;
constexpr size_t kBlock = 64, kChunk = 1024 * kBlock;

// The standard's constants are the first 32 bits of the fractions of the roots of the first primes.
template <size_t count>
std::array<uint32_t, count> root_fractions(double (*root)(double)) {
  std::array<uint32_t, count> fractions{};
  for (size_t found = 0, number = 2; found < count; number++) {
    size_t divisor = 2;
    while (number % divisor) divisor++;
    if (divisor == number) fractions[found++] = uint32_t(std::ldexp(std::fmod(root(double(number)), 1), 32));
  }
  return fractions;
}

uint32_t rotated(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

void absorb(State& state, const uint8_t* block) {
  static const auto constants = root_fractions<64>(std::cbrt);
  uint32_t words[64];
  for (int i = 0; i < 16; i++, block += 4)
    words[i] = uint32_t(block[0]) << 24 | block[1] << 16 | block[2] << 8 | block[3];
  for (int i = 16; i < 64; i++) {
    uint32_t early = words[i - 15], late = words[i - 2];
    words[i] = words[i - 16] + (rotated(early, 7) ^ rotated(early, 18) ^ early >> 3) + words[i - 7] +
               (rotated(late, 17) ^ rotated(late, 19) ^ late >> 10);
  }
  auto [a, b, c, d, e, f, g, h] = state;
  for (int i = 0; i < 64; i++) {
    uint32_t choice = (e & f) ^ (~e & g), majority = (a & b) ^ (a & c) ^ (b & c);
    uint32_t first = h + (rotated(e, 6) ^ rotated(e, 11) ^ rotated(e, 25)) + choice + constants[i] + words[i];
    uint32_t second = (rotated(a, 2) ^ rotated(a, 13) ^ rotated(a, 22)) + majority;
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  const State added{a, b, c, d, e, f, g, h};
  for (size_t i = 0; i < state.size(); i++) state[i] += added[i];
}

void pad(std::vector<uint8_t>& tail, uint64_t total_bytes) {
  tail.push_back(0x80);
  while (tail.size() % kBlock != kBlock - 8) tail.push_back(0);
  for (int shift = 56; shift >= 0; shift -= 8) tail.push_back(uint8_t(8 * total_bytes >> shift));
}

}  // namespace

std::string sha256(std::istream& stream) {
  State state = root_fractions<8>(std::sqrt);
  std::vector<uint8_t> chunk(kChunk);
  uint64_t total = 0;
  for (bool last = false; !last;) {
    size_t size = stream.read(reinterpret_cast<char*>(chunk.data()), kChunk).gcount();
    total += size;
    last = size < kChunk;
    chunk.resize(size);
    if (last) pad(chunk, total);
    for (size_t start = 0; start < chunk.size(); start += kBlock) absorb(state, &chunk[start]);
  }
  char text[65];
  for (size_t i = 0; i < state.size(); i++) std::snprintf(text + 8 * i, 9, "%08x", state[i]);
  return text;
}

}  // namespace offload
