// YOLOX: rows as YOLOv5 has them, but one for each cell, and with the grids and the strides left to the caller.
#include "vision/family.hpp"

namespace vision {
namespace {

constexpr float kLargestLogSize = 20;
constexpr int kFinest = 4, kCoarsest = 128;

Shape of_cell(const Cell& cell) {
  Shape shape;
  for (int axis : {0, 1}) {
    shape.centre[axis] = (cell.place[axis] + cell.box[axis]) * cell.stride[axis];
    shape.size[axis] = std::exp(std::min(cell.box[2 + axis], kLargestLogSize)) * cell.anchor[axis];
  }
  return shape;
}

int64_t cells_along(int64_t size, int stride) { return (size + stride - 1) / stride; }

int64_t cells(const Detector& detector, int stride) {
  return cells_along(detector.rows, stride) * cells_along(detector.columns, stride);
}

// The first of a run of strides that double, whose cells add up to the rows; or 0.
int finest_stride(const Detector& detector, int rows) {
  for (int finest = kFinest; finest <= kCoarsest; finest *= 2) {
    int64_t total = 0;
    for (int stride = finest; stride <= kCoarsest; stride *= 2) {
      if ((total += cells(detector, stride)) == rows) return finest;
    }
  }
  return 0;
}

Table table(const Detector& detector, const Outputs& outputs) {
  Table found = yolov5.table(detector, outputs);
  return finest_stride(detector, found.rows) ? found : Table{};
}

Shape of_row(const Detector& detector, const Table& table, int row) {
  int stride = finest_stride(detector, table.rows);
  int64_t cell = row;
  for (; cell >= cells(detector, stride); stride *= 2) cell -= cells(detector, stride);
  int64_t across = cells_along(detector.columns, stride);
  const float both[2] = {float(stride), float(stride)};
  return of_cell({{float(cell % across), float(cell / across)}, both, both, table.box.row(row)});
}

}  // namespace

const Family yolox{0, Suppression::kOverlap, of_cell, table, of_row};

}  // namespace vision
