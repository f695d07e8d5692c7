// From a frame to a model's input, as in media/preprocess.py.
#pragma once

#include "bundle/manifest.hpp"

namespace offload {

using vision::Placement;

// A frame at the size of the model's input, still in bytes.
class FittedFrame {
 public:
  FittedFrame(const offload_frame& frame, const Manifest& manifest);

  // The model's first input. A batch is filled with copies.
  void write_floats(void* input) const;
  // The DPU's own input, through a table for each channel.
  void write_bytes(const std::vector<std::vector<int8_t>>& tables, int8_t* input) const;

  int rows, columns;
  Placement down, across;

 private:
  // Of a pixel's three bytes, the one for a channel of the model.
  int source_of(int channel) const { return swapped_ ? 2 - channel : channel; }

  const Manifest& manifest_;
  bool channels_first_, frame_is_bgr_, swapped_;
  std::vector<uint8_t> pixels_;
};

}  // namespace offload
