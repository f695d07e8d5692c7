#include "vision/boxes.hpp"

#include <algorithm>

namespace offload {
namespace {

constexpr size_t kMostBoxes = 300;

float area(const offload_box& box) { return (box.x1 - box.x0) * (box.y1 - box.y0); }

bool overlap(const offload_box& a, const offload_box& b, float iou) {
  float width = std::min(a.x1, b.x1) - std::max(a.x0, b.x0), height = std::min(a.y1, b.y1) - std::max(a.y0, b.y0);
  float shared = std::max(width, 0.0f) * std::max(height, 0.0f);
  return shared > iou * (area(a) + area(b) - shared);
}

float in_frame(float place, Placement axis) {
  return std::clamp((place - axis.shift) * axis.before / axis.size, 0.0f, float(axis.before));
}

}  // namespace

std::vector<offload_box> final_boxes(std::vector<Candidate> candidates, float iou, const FittedFrame& frame) {
  std::sort(candidates.begin(), candidates.end(), [](const Candidate& a, const Candidate& b) {
    return a.box.score != b.box.score ? a.box.score > b.box.score : a.row < b.row;
  });
  std::vector<offload_box> kept, boxes;
  for (auto next = candidates.begin(); next != candidates.end() && kept.size() < kMostBoxes; ++next) {
    auto hides = [&](const offload_box& better) {
      return better.class_id == next->box.class_id && overlap(better, next->box, iou);
    };
    if (std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(next->box);
  }
  for (offload_box box : kept) {
    for (float* x : {&box.x0, &box.x1}) *x = in_frame(*x, frame.across);
    for (float* y : {&box.y0, &box.y1}) *y = in_frame(*y, frame.down);
    if (box.x1 > box.x0 && box.y1 > box.y0) boxes.push_back(box);
  }
  return boxes;
}

}  // namespace offload
