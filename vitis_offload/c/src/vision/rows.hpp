// The two ends of fitting a frame: its rows as three bytes for each pixel, and the input's rows as the model takes
// them.
#pragma once

#include "vision/fit.hpp"
#include "vision/lanes.hpp"
#include "vision/lines.hpp"

namespace vision {

// Along one axis: of the resized frame's `size` pixels, `count` from `first` on go into the input from `start` on.
struct Cut {
  Cut(Placement place, int room);
  int before, size, first, count, start;
};

class SourceRows {
 public:
  static constexpr int kHeld = 8;

  SourceRows(const Frame& frame, int columns);

  bool failed() const { return !columns_ || !planes_ || !converted_; }
  bool is_bgr() const { return frame_.order != OFFLOAD_RGB; }
  // Says that a column is needed, and returns its place in a row. Only the needed ones are converted from YUV.
  // Each must be beyond the last new one, or among an unbroken run that ends there.
  int place_of(int column);
  // Of a row, that may be read.
  int bytes() const { return is_yuv() ? 3 * count_ + kOverrun / 2 : 3 * width_; }
  // A row lasts until one that is kHeld or more from it is asked for.
  const uint8_t* row(int index);

 private:
  bool is_yuv() const { return frame_.order == OFFLOAD_NV12 || frame_.order == OFFLOAD_YUYV; }

  const Frame& frame_;
  int width_, count_ = 0, held_[kHeld] = {};  // each row's index, plus 1
  Buffer<int32_t> columns_;
  Buffer<uint8_t> planes_, converted_;
};

class InputRows {
 public:
  InputRows(const Fitting& fitting, uint8_t* input);

  void paint_bars() const;
  // `levels` has the kept pixels of that kept row, in the model's order.
  void write(int row, const uint8_t* levels) const;
  // The same from the pixels at those offsets, unless picking them first would be quicker. Returns whether it did.
  // The first `quick` of them may be read past.
  bool write_picked(int row, const uint8_t* from, const int32_t* offsets, int quick, bool swaps) const;

  const Cut down, across;

 private:
  uint8_t* start_of(int row) const;
  void paint(size_t first_pixel, size_t count) const;

  const Fitting& fitting_;
  uint8_t* input_;
  Line lines_[3] = {};
  bool by_lines_ = false, by_vectors_ = false;  // how the table is looked up
};

// Each returns false if it had no memory. `swaps` exchanges the first and third channels.
bool resize_like_opencv(SourceRows& source, const InputRows& input, bool swaps);
bool resize_like_pillow(SourceRows& source, const InputRows& input, bool swaps, bool cubic);
bool resize_reduced(SourceRows& source, const InputRows& input, bool swaps, bool cubic);

}  // namespace vision
