// A prediction for a part of a frame, in the frame's pixels, as in tasks/regions.py.
#pragma once

#include "detector.hpp"
#include "vision/regions.hpp"

namespace offload {

offload_region region_of(const offload_prediction& found, size_t box, float margin);

class Regional {
 public:
  explicit Regional(const Manifest& manifest) : manifest_(manifest) {}

  // What the model is to see. It has no pixels if the region is empty, and lasts until the next call.
  offload_frame cut(const offload_frame& frame, const offload_region& given);
  // `found` is for that cut.
  offload_prediction placed(offload_prediction found);
  void mask(const Detector& detector, size_t box, offload_buffer mask) const;

 private:
  size_t frame_pixels() const { return size_t(region_.frame_rows) * region_.frame_columns; }
  void place_classes(offload_prediction& found);
  void place_depth(offload_prediction& found);

  const Manifest& manifest_;
  vision::Region region_{};
  offload_frame cut_{};
  std::vector<uint8_t> pixels_, classes_;
  std::vector<float> depth_;
  std::vector<offload_box> boxes_;
  std::vector<offload_keypoint> keypoints_;
  std::vector<offload_rotated> rotated_;
};

}  // namespace offload
