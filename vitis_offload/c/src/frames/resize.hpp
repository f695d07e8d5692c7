// Resizing of 8-bit pictures, to the same bytes as Python gets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace offload {

// Three bytes for each pixel, in memory that is not its own.
struct Picture {
  const uint8_t* pixels;
  int rows, columns;
  size_t row_bytes;

  const uint8_t* row(int index) const { return pixels + index * row_bytes; }
};

// Along one axis: resize to `size`, and keep `count` pixels from `first` on.
struct Cut {
  int size, first, count;
};

// With a filter that widens when shrinking, as Pillow's does. The result has no gaps between its rows.
std::vector<uint8_t> resized_smoothly(const Picture& picture, Cut rows, Cut columns, bool cubic);

// As OpenCV's INTER_LINEAR does, in its fixed-point arithmetic.
std::vector<uint8_t> resized_like_opencv(const Picture& picture, Cut rows, Cut columns);

}  // namespace offload
