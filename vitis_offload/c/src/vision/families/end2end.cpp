// YOLOv10 and YOLO26 end to end: YOLOv8's grids, of which the model itself picks the best pairs of a cell and a class.
#include "vision/family.hpp"

namespace vision {
namespace {

Shape of_cell(const Cell& cell) { return yolov8.of_cell(cell); }

float point(const Cell& cell, int axis, float value) { return yolov8.point(cell, axis, value); }

Table table(const Detector& detector, const Outputs& outputs) {
  Values all;
  int rows = rows_of(outputs.tensors[0], int64_t(6) + detector.extra_count, false, all);
  if (!rows) return {};
  return {rows, all.part(0, 4), {}, all.part(4, 1), all.part(6, detector.extra_count), all.part(5, 1), nullptr};
}

}  // namespace

const Family end2end{0, Suppression::kNone, of_cell, table, as_given, point};

}  // namespace vision
