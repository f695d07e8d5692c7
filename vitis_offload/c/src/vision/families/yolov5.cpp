// YOLOv5: several anchors for each cell, and an objectness.
#include "vision/family.hpp"

namespace vision {
namespace {

Shape of_cell(const Cell& cell) {
  Shape shape;
  for (int axis : {0, 1}) {
    float growth = 2 * sigmoid(cell.box[2 + axis]);
    shape.centre[axis] = (cell.place[axis] + 2 * sigmoid(cell.box[axis]) - 0.5f) * cell.stride[axis];
    shape.size[axis] = growth * growth * cell.anchor[axis];
  }
  return shape;
}

Table table(const Detector& detector, const Outputs& outputs) {
  Values all;
  int rows = rows_of(outputs.tensors[0], int64_t(5) + detector.classes, false, all);
  return rows ? Table{rows, all.part(0, 4), all.part(4, 1), all.part(5, detector.classes), {}, {}, nullptr} : Table{};
}

}  // namespace

const Family yolov5{0, Suppression::kOverlap, of_cell, table, as_given};

}  // namespace vision
