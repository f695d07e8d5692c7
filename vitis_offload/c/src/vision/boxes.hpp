// From a detector's candidates to the boxes that a user gets.
#pragma once

#include "vision/heads.hpp"
#include "frames/preprocess.hpp"

namespace offload {

// Best first, without those that a better box of their class overlaps, and in the frame's pixels.
std::vector<offload_box> final_boxes(std::vector<Candidate> candidates, float iou, const FittedFrame& frame);

}  // namespace offload
