// YOLOv8 to YOLO26: no anchors and no objectness. Each side of a box is a distribution over bins, or one distance.
// Variant 1 is YOLO26's, whose angles and keypoints are plain numbers.
#include "vision/family.hpp"

namespace vision {
namespace {

constexpr float kPi = 3.14159265f;

float distance(const Cell& cell, int side) {
  const Values& box = cell.box;
  Values bins = box.part(side * (box.count / 4), box.count / 4);
  if (bins.count == 1) return bins[0];
  float largest = bins[0], total = 0, weighted = 0;
  for (int bin = 1; bin < bins.count; bin++) largest = std::max(largest, bins[bin]);
  for (int bin = 0; bin < bins.count; bin++) {
    float share = std::exp(bins[bin] - largest);
    total += share, weighted += share * (cell.bins ? cell.bins[bin] : bin);
  }
  return weighted / total;
}

Shape of_cell(const Cell& cell) {
  Shape shape;
  float shift[2];
  for (int axis : {0, 1}) {
    float before = distance(cell, axis), after = distance(cell, 2 + axis);
    shift[axis] = (after - before) / 2;
    shape.size[axis] = (before + after) * cell.anchor[axis];
  }
  if (cell.angle.count) {  // the sides were measured along the box's own axes
    shape.angle = cell.variant ? cell.angle[0] : (sigmoid(cell.angle[0]) - 0.25f) * kPi;
    float cosine = std::cos(shape.angle), sine = std::sin(shape.angle), along = shift[0];
    shift[0] = along * cosine - shift[1] * sine, shift[1] = along * sine + shift[1] * cosine;
  }
  for (int axis : {0, 1}) shape.centre[axis] = (cell.place[axis] + 0.5f + shift[axis]) * cell.stride[axis];
  return shape;
}

float point(const Cell& cell, int axis, float value) {
  return (cell.place[axis] + (cell.variant ? value + 0.5f : 2 * value)) * cell.stride[axis];
}

Table table(const Detector& detector, const Outputs& outputs) {
  Values all;
  int64_t width = int64_t(4) + detector.classes + detector.extra_count;
  int rows = rows_of(outputs.tensors[0], width, true, all);
  if (!rows && !(rows = rows_of(outputs.tensors[0], width, false, all))) return {};
  Values scores = all.part(4, detector.classes), extra = all.part(4 + detector.classes, detector.extra_count);
  return {rows, all.part(0, 4), {}, scores, extra, {}, nullptr};
}

}  // namespace

const Family yolov8{0, Suppression::kOverlap, of_cell, table, as_given, point};

}  // namespace vision
