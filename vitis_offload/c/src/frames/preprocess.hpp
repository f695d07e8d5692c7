// From a frame to a model's input, as in media/preprocess.py.
#pragma once

#include "bundle/manifest.hpp"
#include "vision/fit.hpp"

namespace offload {

using vision::Placement;

// A frame, and how it goes into the model's input. The frame's pixels must outlast it.
class FittedFrame {
 public:
  FittedFrame(const offload_frame& frame, const Manifest& manifest);

  // The model's first input. A batch is filled with copies.
  void write_input(void* input) const;
  // The DPU's own input, through a table for each channel.
  void write_bytes(const std::vector<std::vector<int8_t>>& tables, int8_t* input) const;

  const vision::Frame& source() const { return frame_; }

  int rows, columns;
  Placement down, across;

 private:
  void fit(const uint8_t* table, uint8_t* input) const;

  const Manifest& manifest_;
  bool channels_first_;
  vision::Frame frame_;
};

}  // namespace offload
