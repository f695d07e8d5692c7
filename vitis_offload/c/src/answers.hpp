// A session's depth map, points or text for the last frame, as in the package tasks.
#pragma once

#include "frames/preprocess.hpp"
#include "vision/answers.hpp"

namespace offload {

class Answers {
 public:
  explicit Answers(const Manifest& manifest) : manifest_(manifest) {}

  // Each takes the model's first output.
  offload_prediction depth(const float* output, const Shape& shape, const FittedFrame& frame);
  offload_prediction points(const float* output, const Shape& shape, const FittedFrame& frame);
  offload_prediction text(const float* output, const Shape& shape);
  // From the last subgraph's outputs.
  offload_prediction text(const std::vector<vision::Tensor>& ports);

 private:
  offload_prediction spelled(vision::Steps steps);
  vision::Steps steps_of(const void* data, const Shape& shape) const;

  const Manifest& manifest_;
  std::vector<float> depth_;
  std::vector<offload_keypoint> points_;
  std::vector<offload_class> characters_;
  std::string text_;
};

}  // namespace offload
