// From a classifier's or a segmenter's output to its result, as in the package tasks.
#pragma once

#include "frames/preprocess.hpp"

namespace offload {

// Best first, and the lower class first on a tie.
std::vector<offload_class> ranked_classes(const TensorSpec& spec, const void* output);

struct Mask {
  int rows, columns;
  std::vector<uint8_t> classes;
};

Mask predicted_mask(const TensorSpec& spec, const Manifest& manifest, const void* output);
// At the frame's size, without a letterbox's bars.
Mask over_the_frame(const Mask& mask, const FittedFrame& frame);

// The output, if it is of the one type of float that predictions are made from.
const float* floats_of(const TensorSpec& spec, const void* output);

}  // namespace offload
