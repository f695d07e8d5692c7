// YuNet: YOLOX's boxes and SCRFD's points. A score is the root of the product of a class's and the objectness.
#include "vision/family.hpp"

namespace vision {
namespace {

Shape of_cell(const Cell& cell) { return yolox.of_cell(cell); }

float point(const Cell& cell, int axis, float value) { return scrfd.point(cell, axis, value); }

}  // namespace

const Family yunet{0, Suppression::kOverlap, of_cell, nullptr, nullptr, point, true};

}  // namespace vision
