// SCRFD: a face's four sides and its points, in strides from the cell's corner.
#include "vision/family.hpp"

namespace vision {
namespace {

float point(const Cell& cell, int axis, float value) { return (cell.place[axis] + value) * cell.stride[axis]; }

Shape of_cell(const Cell& cell) {
  const Values& box = cell.box;
  return between(point(cell, 0, -box[0]), point(cell, 1, -box[1]), point(cell, 0, box[2]), point(cell, 1, box[3]));
}

}  // namespace

const Family scrfd{0, Suppression::kOverlap, of_cell, nullptr, nullptr, point};

}  // namespace vision
