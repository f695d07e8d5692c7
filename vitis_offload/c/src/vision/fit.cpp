#include <algorithm>

#include "vision/rows.hpp"

namespace vision {

VISION_LOOP void vision_gather_yuv(const uint8_t* luma, const uint8_t* chroma, int shift, const int32_t* columns,
                                   int count, uint8_t* __restrict planes) {
#pragma GCC unroll 1
  for (ptrdiff_t at = 0; at < count; at++) {
    const size_t column = uint32_t(columns[at]) << shift, pair = column & ~size_t(1 << shift);
    const uint8_t y = luma[column], u = chroma[pair], v = chroma[pair + (1 << shift)];
    planes[at] = y, planes[count + at] = u, planes[2 * ptrdiff_t(count) + at] = v;
  }
}

// The same for a whole row.
template <int kShift>
void unpack_yuv(const uint8_t* luma, const uint8_t* chroma, int count, uint8_t* __restrict y, uint8_t* __restrict u,
                uint8_t* __restrict v) {
  for (ptrdiff_t at = 0; at < count; at += 2) {
    y[at] = luma[at << kShift], y[at + 1] = luma[(at + 1) << kShift];
    u[at] = u[at + 1] = chroma[at << kShift], v[at] = v[at + 1] = chroma[(at + 1) << kShift];
  }
}

// BT.601 from 16 to 235, in the 20-bit fixed point that gives cv2.cvtColor's bytes.
VISION_LOOP void vision_convert_yuv(const uint8_t* planes, int count, uint8_t* __restrict bgr) {
  const auto level = [](int sum) { return uint8_t(std::min(std::max(sum >> 20, 0), 255)); };
  for (ptrdiff_t at = 0; at < count; at++) {
    const int y = std::max(planes[at] - 16, 0) * 1220542 + (1 << 19);
    const int u = planes[count + at] - 128, v = planes[2 * ptrdiff_t(count) + at] - 128;
    bgr[3 * at] = level(y + 2116026 * u);
    bgr[3 * at + 1] = level(y - 409993 * u - 852492 * v);
    bgr[3 * at + 2] = level(y + 1673527 * v);
  }
}

// Four pixels, with all their loads first: a Cortex-A53 runs in order, and would wait for each. NEON's own look-up is
// slower there, for a table this large.
template <typename Level>
inline void look_up_four(Level level, const uint8_t* const (&tables)[3], volatile uint8_t* const (&out)[3]) {
  uint8_t values[12];
#pragma GCC unroll 12
  for (int at = 0; at < 12; at++) values[at] = tables[at % 3][level(at / 3, at % 3)];
#pragma GCC unroll 12
  for (int at = 0; at < 12; at++) out[at % 3][at / 3 * 3] = values[at];  // volatile, or they would go by a vector
}

VISION_LOOP void vision_look_up(const uint8_t* levels, int pixels, const uint8_t* table, uint8_t* out) {
#pragma GCC unroll 1
  for (const uint8_t* end = levels + 3 * (pixels & ~3); levels < end; levels += 12, out += 12) {
    const auto level = [&](int pixel, int channel) { return levels[3 * pixel + channel]; };
    look_up_four(level, {table, table + 256, table + 512}, {out, out + 1, out + 2});
  }
  for (int at = 0; at < 3 * (pixels & 3); at++) out[at] = table[at % 3 * 256 + levels[at]];
}

// `pixels` is a multiple of 16.
VISION_LOOP void vision_apply_lines(const uint8_t* levels, int pixels, const Line* lines, uint8_t* __restrict out) {
  Ints slopes[3], starts[3];
  for (int at = 0; at < 12; at++)
    slopes[at / 4][at % 4] = lines[at % 3].slope, starts[at / 4][at % 4] = lines[at % 3].start;
#pragma GCC unroll 1
  for (const uint8_t* end = levels + 3 * pixels; levels < end; levels += 48, out += 48) {
    Ints values[12];
#pragma GCC unroll 3
    for (int at = 0; at < 3; at++) widen(loaded<Bytes>(levels + 16 * at), values + 4 * at);
#pragma GCC unroll 12
    for (int at = 0; at < 12; at++) values[at] = values[at] * slopes[at % 3] + starts[at % 3];
#pragma GCC unroll 3
    for (int at = 0; at < 12; at += 4) {
      const SignedShorts low = high_halves(values[at], values[at + 1]);
      store(out + 4 * at, narrowed<kLineBits - 16>(low, high_halves(values[at + 2], values[at + 3])));
    }
  }
}

// From a row of the frame itself, whose first byte is for the model's channel `first`. `pixels` is a multiple of 4.
VISION_LOOP void vision_pick_and_look_up(const uint8_t* row, const int32_t* offsets, int pixels, ptrdiff_t first,
                                         const uint8_t* table, uint8_t* out) {
  const uint8_t* const tables[3] = {table + 256 * first, table + 256, table + 256 * (2 - first)};
#pragma GCC unroll 1
  for (const int32_t* end = offsets + pixels; offsets < end; offsets += 4, out += 12) {
    const auto pixel = [&](int at) { return loaded<uint32_t>(row + uint32_t(offsets[at])); };
    const uint32_t four[] = {pixel(0), pixel(1), pixel(2), pixel(3)};
    const auto level = [&](int at, int byte) { return four[at] >> 8 * byte & 255; };
    look_up_four(level, tables, {out + first, out + 1, out + 2 - first});
  }
}

#if defined(__SSSE3__)
// For one table, and 16 bytes or more. A vector indexes 16 entries, so each sixteenth is tried in turn. With an entry's
// difference from the sixteenth before, those that lie below a level add up to its own.
VISION_LOOP void vision_look_up_all(const uint8_t* levels, int bytes, const uint8_t* table, uint8_t* out) {
  Bytes parts[16];
  for (int at = 0; at < 16; at++)
    parts[at] = loaded<Bytes>(table + 16 * at) ^ (at % 8 ? loaded<Bytes>(table + 16 * at - 16) : Bytes{});
  for (ptrdiff_t next = 0; next < bytes; next += 16) {
    const ptrdiff_t at = std::min<ptrdiff_t>(next, bytes - 16);
    const Bytes x = loaded<Bytes>(levels + at);
    Bytes places = x & 127, low = {}, high = {};
    for (int part = 0; part < 8; part++, places -= 16)
      low ^= shuffled(parts[part], places), high ^= shuffled(parts[8 + part], places);
    store(out + at, x < 128 ? low : high);
  }
}
#endif

Cut::Cut(Placement place, int room)
    : before(place.before), size(place.size), first(std::max(0, -place.shift)), start(std::max(0, place.shift)) {
  count = std::min(size - first, room - start);
}

SourceRows::SourceRows(const Frame& frame, int columns)
    : frame_(frame),
      width_(columns),
      columns_(is_yuv() ? columns : 0),
      planes_(is_yuv() ? 3 * columns : 0),
      converted_(is_yuv() ? size_t(3 * kHeld) * columns : 0) {}

int SourceRows::place_of(int column) {
  if (!is_yuv()) return column;
  if (!count_ || column > columns_[count_ - 1]) columns_[count_++] = column;
  return count_ - 1 - (columns_[count_ - 1] - column);
}

const uint8_t* SourceRows::row(int index) {
  const uint8_t* pixels = frame_.pixels + index * frame_.row_bytes;
  if (!is_yuv()) return pixels;
  uint8_t* converted = converted_ + size_t(index % kHeld) * 3 * width_;
  if (held_[index % kHeld] != index + 1) {
    const bool is_packed = frame_.order == OFFLOAD_YUYV;
    const uint8_t* chroma = is_packed ? pixels + 1 : frame_.chroma + index / 2 * frame_.row_bytes;
    const auto unpack = is_packed ? unpack_yuv<1> : unpack_yuv<0>;
    if (count_ == width_) unpack(pixels, chroma, count_, planes_, planes_ + count_, planes_ + 2 * count_);
    else vision_gather_yuv(pixels, chroma, is_packed, columns_, count_, planes_);
    vision_convert_yuv(planes_, count_, converted);
    held_[index % kHeld] = index + 1;
  }
  return converted;
}

InputRows::InputRows(const Fitting& fitting, uint8_t* input)
    : down(fitting.down, fitting.rows), across(fitting.across, fitting.columns), fitting_(fitting), input_(input) {
  by_lines_ = fitting.table && int64_t(down.count) * across.count >= kPixelsForLines;
  for (int at = 0; at < 3; at++) by_lines_ = by_lines_ && find_line(fitting.table + 256 * at, lines_[at]);
#if defined(__SSSE3__)
  by_vectors_ = fitting.table && across.count > 5 && !std::memcmp(fitting.table, fitting.table + 256, 512);
#endif
}

void InputRows::paint(size_t first_pixel, size_t count) const {
  const uint8_t grey = uint8_t(fitting_.padding);
  uint8_t sixteen[48], *next = input_ + 3 * first_pixel;
  for (int at = 0; at < 48; at++) sixteen[at] = fitting_.table ? fitting_.table[at % 3 * 256 + grey] : grey;
  for (; count >= 16; count -= 16, next += 48) std::memcpy(next, sixteen, 48);
  std::memcpy(next, sixteen, 3 * count);
}

void InputRows::paint_bars() const {
  const size_t columns = fitting_.columns, first = down.start * columns + across.start;
  const size_t end = first + (down.count - 1) * columns + across.count;
  paint(0, first);
  for (size_t gap = first + across.count; gap < end && size_t(across.count) < columns; gap += columns) {
    paint(gap, columns - across.count);
  }
  paint(end, fitting_.rows * columns - end);
}

uint8_t* InputRows::start_of(int row) const {
  return input_ + 3 * (size_t(down.start + row) * fitting_.columns + across.start);
}

void InputRows::write(int row, const uint8_t* levels) const {
  const uint8_t* table = fitting_.table;
  if (!table) return void(std::memcpy(start_of(row), levels, 3 * across.count));
  if (by_lines_) {
    const int most = across.count & ~15;
    vision_apply_lines(levels, most, lines_, start_of(row));
    return vision_look_up(levels + 3 * most, across.count - most, table, start_of(row) + 3 * most);
  }
#if defined(__SSSE3__)
  if (by_vectors_) return vision_look_up_all(levels, 3 * across.count, table, start_of(row));
#endif
  vision_look_up(levels, across.count, table, start_of(row));
}

bool InputRows::write_picked(int row, const uint8_t* from, const int32_t* offsets, int quick, bool swaps) const {
  const uint8_t* table = fitting_.table;
  if (!table || by_vectors_) return false;
  uint8_t* out = start_of(row);
  vision_pick_and_look_up(from, offsets, quick, 2 * swaps, table, out);
  for (int at = 3 * quick; at < 3 * across.count; at++) {
    out[at] = table[at % 3 * 256 + from[offsets[at / 3] + (swaps ? 2 - at % 3 : at % 3)]];
  }
  return true;
}

}  // namespace vision

int32_t vision_fit(const vision::Frame* frame, const vision::Fitting* fitting, uint8_t* input) {
  using namespace vision;
  SourceRows source(*frame, fitting->across.before);
  const InputRows rows(*fitting, input);
  if (std::min({rows.down.count, rows.across.count, rows.down.before, rows.across.before}) < 1) return kDoesNotFit;
  if (source.failed()) return kOutOfMemory;
  if (fitting->paints_bars) rows.paint_bars();
  const bool swaps = source.is_bgr() != bool(fitting->bgr);
  const bool is_same_size = rows.down.before == rows.down.size && rows.across.before == rows.across.size;
  const bool is_large = int64_t(rows.down.before) * rows.across.before >= kLargeFrame;
  const auto smoothly = is_large ? resize_reduced : resize_like_pillow;
  const bool done = fitting->interpolation == kOpenCv || is_same_size
                        ? resize_like_opencv(source, rows, swaps)
                        : smoothly(source, rows, swaps, fitting->interpolation == kBicubic);
  return done ? 0 : kOutOfMemory;
}
