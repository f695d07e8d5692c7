// YOLOv5: several anchors for each cell, and an objectness. Variant 1 is Darknet's, whose sizes are logarithms.
#include "vision/family.hpp"

namespace vision {
namespace {

constexpr float kLargestLogSize = 20;

Shape of_cell(const Cell& cell) {
  auto squashed = [&](int index) { return cell.squashed ? cell.box[index] : sigmoid(cell.box[index]); };
  Shape shape;
  for (int axis : {0, 1}) {
    float root = 2 * squashed(2 + axis);
    float growth = cell.variant ? std::exp(std::min(cell.box[2 + axis], kLargestLogSize)) : root * root;
    shape.centre[axis] = (cell.place[axis] + cell.reach * squashed(axis) - (cell.reach - 1) / 2) * cell.stride[axis];
    shape.size[axis] = growth * cell.anchor[axis];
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
