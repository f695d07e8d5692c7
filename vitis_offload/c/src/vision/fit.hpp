// From a frame to a model's input in one pass: converted, resized, padded, reordered and looked up, a row at a time.
#pragma once

#include <cstddef>

#include "vision/core.hpp"

namespace vision {

enum Interpolation { kBilinear, kBicubic, kOpenCv };  // the first two are Pillow's

constexpr int kLargeFrame = 640 * 480;  // from so many pixels on, those two are approximated, which is far quicker

struct Frame {
  const uint8_t* pixels;
  const uint8_t* chroma;  // NV12's second plane, whose rows are as far apart
  ptrdiff_t row_bytes;
  int32_t order;  // an offload_order
};

struct Fitting {
  int32_t rows, columns;  // the input's
  Placement down, across;
  int32_t interpolation;
  int32_t bgr;           // the model takes blue first
  int32_t paints_bars;   // or else the input has them from the last frame
  int32_t padding;       // their grey
  const uint8_t* table;  // for each of the model's channels, a byte for each of 256 levels; null to keep the levels
};

}  // namespace vision

// Writes rows * columns * 3 bytes, and never reads them, so `input` may be the DPU's own buffer. Returns 0 or a
// Failure.
VISION_API int32_t vision_fit(const vision::Frame* frame, const vision::Fitting* fitting, uint8_t* input);
