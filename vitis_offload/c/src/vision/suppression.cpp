// From many overlapping candidates to one box for each object.
#include "vision/proposals.hpp"

namespace vision {
namespace {

// Int8 scores often tie, and then the earlier row wins.
bool is_worse(const Candidate& a, const Candidate& b) {
  if (a.score != b.score) return a.score < b.score;
  return a.order != b.order ? a.order > b.order : a.class_id > b.class_id;
}

offload_box box_of(const Shape& shape, const Candidate& candidate) {
  auto side = [&](int axis, float sign) { return shape.centre[axis] + sign * shape.size[axis] / 2; };
  return {side(0, -1), side(1, -1), side(0, 1), side(1, 1), candidate.score, candidate.class_id};
}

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
}  // namespace vision

int32_t vision_detect(const vision::Detector* detector, const vision::Outputs* outputs,
                      const vision::Selection* selection, const vision::Placement down_and_across[2],
                      offload_box* boxes) {
  using namespace vision;
  Proposals proposals(*detector, *outputs);
  if (proposals.failure) return proposals.failure;
  List<Candidate> candidates;
  proposals.passing(*selection, candidates);
  if (candidates.failed) return kOutOfMemory;

  // A heap, since most candidates are never reached.
  std::make_heap(candidates.begin(), candidates.end(), is_worse);
  int32_t kept = 0, inside = 0;
  for (Candidate* end = candidates.end(); end != candidates.begin() && kept < selection->most; end--) {
    std::pop_heap(candidates.begin(), end, is_worse);
    offload_box box = box_of(proposals.shape(end[-1].table, end[-1].row), end[-1]);
    auto hides = [&](const offload_box& better) {
      return better.class_id == box.class_id && overlap(better, box, selection->iou);
    };
    if (proposals.family->suppression == Suppression::kNone || std::none_of(boxes, boxes + kept, hides))
      boxes[kept++] = box;
  }
  for (int32_t at = 0; at < kept; at++) {
    offload_box box = boxes[at];
    for (float* y : {&box.y0, &box.y1}) *y = in_frame(*y, down_and_across[0]);
    for (float* x : {&box.x0, &box.x1}) *x = in_frame(*x, down_and_across[1]);
    if (box.x1 > box.x0 && box.y1 > box.y0) boxes[inside++] = box;
  }
  return inside;
}
