// RetinaFace: an SSD's boxes, and points that move from the prior's centre as a box's own centre does.
#include "vision/family.hpp"

namespace vision {
namespace {

constexpr float kVariance = 0.1f;

Shape of_cell(const Cell& cell) { return ssd.of_cell(cell); }

float point(const Cell& cell, int axis, float value) {
  return (cell.place[axis] + 0.5f) * cell.stride[axis] + value * kVariance * cell.anchor[axis];
}

}  // namespace

const Family retinaface{1, Suppression::kOverlap, of_cell, nullptr, nullptr, point};

}  // namespace vision
