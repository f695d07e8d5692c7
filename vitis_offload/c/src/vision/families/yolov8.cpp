// YOLOv8 and YOLO11: no anchors and no objectness. Each side of a box is a distribution over bins.
#include "vision/family.hpp"

namespace vision {
namespace {

float distance(const Values& box, int side) {
  Values bins = box.part(side * (box.count / 4), box.count / 4);
  if (bins.count == 1) return bins[0];
  float largest = bins[0], total = 0, weighted = 0;
  for (int bin = 1; bin < bins.count; bin++) largest = std::max(largest, bins[bin]);
  for (int bin = 0; bin < bins.count; bin++) {
    float share = std::exp(bins[bin] - largest);
    total += share, weighted += share * bin;
  }
  return weighted / total;
}

Shape of_cell(const Cell& cell) {
  Shape shape;
  for (int axis : {0, 1}) {
    float before = distance(cell.box, axis), after = distance(cell.box, 2 + axis);
    shape.centre[axis] = (cell.place[axis] + 0.5f + (after - before) / 2) * cell.stride[axis];
    shape.size[axis] = (before + after) * cell.anchor[axis];
  }
  return shape;
}

Table table(const Detector& detector, const Outputs& outputs) {
  Values all;
  int rows = rows_of(outputs.tensors[0], int64_t(4) + detector.classes, true, all);
  return rows ? Table{rows, all.part(0, 4), {}, all.part(4, detector.classes), nullptr} : Table{};
}

}  // namespace

const Family yolov8{0, Suppression::kOverlap, of_cell, table, centre_and_size};

}  // namespace vision
