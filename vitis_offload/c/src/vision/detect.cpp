// The objects that survive, in the frame's pixels.
#include "vision/suppression.hpp"

namespace vision {
namespace {

// Index 0 is x, and 1 is y.
class Frame {
 public:
  explicit Frame(const Placement down_and_across[2]) : axes_{down_and_across[1], down_and_across[0]} {}

  float length(int axis, float value) const { return value * axes_[axis].before / axes_[axis].size; }
  float place(int axis, float value) const { return length(axis, value - axes_[axis].shift); }
  float inside(int axis, float place) const { return std::clamp(place, 0.0f, float(axes_[axis].before)); }

 private:
  Placement axes_[2];
};

// Writes the angle and the corners, which are not clipped. `half` gets half the size of the upright box around them.
void write_rotated(const Shape& shape, const Frame& frame, float* values, float half[2]) {
  float cosine = std::cos(shape.angle), sine = std::sin(shape.angle);
  float width = frame.length(0, shape.size[0]) / 2, height = frame.length(1, shape.size[1]) / 2;
  const float along[2] = {width * cosine, width * sine}, across[2] = {-height * sine, height * cosine};
  *values++ = shape.angle;
  for (int corner = 0; corner < 4; corner++) {
    for (int axis : {0, 1}) {
      float offset = (corner < 2 ? along[axis] : -along[axis]) + (corner % 3 ? -across[axis] : across[axis]);
      *values++ = frame.place(axis, shape.centre[axis]) + offset;
    }
  }
  for (int axis : {0, 1}) half[axis] = std::abs(along[axis]) + std::abs(across[axis]);
}

void write_extras(const Detector& detector, const Proposals& proposals, const Candidate& row, const Frame& frame,
                  float* values) {
  for (int index = 0; index < detector.extra_count; index++) {
    float value = proposals.extra(row.table, row.row, index);
    int axis = detector.extra == kKeypoints ? index % detector.point_size : 2;
    *values++ = axis < 2 ? frame.inside(axis, frame.place(axis, value)) : value;
    if (axis == 1 && detector.point_size == 2) *values++ = 1;  // such a model takes every point for visible
  }
}

}  // namespace
}  // namespace vision

int32_t vision_extra_values(const vision::Detector* detector) {
  if (detector->extra == vision::kAngle) return vision::kRotatedValues;
  bool lacks_visibility = detector->extra == vision::kKeypoints && detector->point_size == 2;
  return lacks_visibility ? detector->extra_count / 2 * 3 : detector->extra_count;
}

int32_t vision_detect(const vision::Detector* detector, const vision::Outputs* outputs,
                      const vision::Selection* selection, const vision::Placement down_and_across[2],
                      offload_box* boxes, float* extras) {
  using namespace vision;
  Proposals proposals(*detector, *outputs, selection->confidence);
  if (proposals.failure) return proposals.failure;
  List<Candidate> candidates;
  List<Object> kept;
  proposals.passing(*selection, candidates);
  suppress(proposals, *selection, detector->extra == kAngle, candidates, kept);
  if (candidates.failed || kept.failed) return kOutOfMemory;

  Frame frame(down_and_across);
  int32_t count = 0;
  for (const auto& [row, shape] : kept) {
    float* values = extras + size_t(count) * vision_extra_values(detector);
    float half[2] = {frame.length(0, shape.size[0]) / 2, frame.length(1, shape.size[1]) / 2};
    if (detector->extra == kAngle) write_rotated(shape, frame, values, half);
    else write_extras(*detector, proposals, row, frame, values);
    const float centre[2] = {frame.place(0, shape.centre[0]), frame.place(1, shape.centre[1])};
    auto side = [&](int axis, float sign) { return frame.inside(axis, centre[axis] + sign * half[axis]); };
    offload_box box{side(0, -1), side(1, -1), side(0, 1), side(1, 1), row.score, row.class_id};
    if (box.x1 > box.x0 && box.y1 > box.y0) boxes[count++] = box;  // or else it lies on a letterbox's bar
  }
  return count;
}
