// SSD: one output of corners, as fractions of the input, and one of softmax scores, with the background first.
#include "vision/family.hpp"

namespace vision {
namespace {

constexpr float kCentreVariance = 0.1f, kSizeVariance = 0.2f, kLargestGrowth = 1000 / 16.0f;  // torchvision's

Shape of_cell(const Cell& cell) {
  Shape shape;
  for (int axis : {0, 1}) {
    float shift = cell.box[axis] * kCentreVariance * cell.anchor[axis];
    shape.centre[axis] = (cell.place[axis] + 0.5f) * cell.stride[axis] + shift;
    shape.size[axis] = std::min(std::exp(cell.box[2 + axis] * kSizeVariance), kLargestGrowth) * cell.anchor[axis];
  }
  return shape;
}

// With three classes both outputs are four wide, and only their sums tell them apart.
bool holds_scores(const Tensor& output, int classes) {
  Values all;
  int rows = rows_of(output, classes, false, all);
  for (int row = 0; classes == 4 && row < rows; row++) {
    if (Values at = all.row(row); std::abs(at[0] + at[1] + at[2] + at[3] - 1) > 1e-3f) return false;
  }
  return rows > 0;
}

Table table(const Detector& detector, const Outputs& outputs) {
  if (outputs.count != 2) return {};
  Table found{};
  int box = holds_scores(outputs.tensors[0], detector.classes);
  found.rows = rows_of(outputs.tensors[box], 4, false, found.box);
  return rows_of(outputs.tensors[1 - box], detector.classes, false, found.scores) == found.rows ? found : Table{};
}

Shape of_row(const Detector& detector, const Table& table, int row) {
  Values box = table.box.row(row);
  return between(box[0] * detector.columns, box[1] * detector.rows, box[2] * detector.columns, box[3] * detector.rows);
}

}  // namespace

const Family ssd{1, Suppression::kOverlap, of_cell, table, of_row};

}  // namespace vision
