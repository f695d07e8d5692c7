// A model that decodes its boxes itself: one output of corners, one of scores, and perhaps one of points.
#include "vision/family.hpp"

namespace vision {
namespace {

Table table(const Detector& detector, const Outputs& outputs) {
  if (outputs.count != (detector.extra_count ? 3 : 2)) return {};
  Table found{};
  found.rows = rows_of(outputs.tensors[0], 4, false, found.box);
  if (rows_of(outputs.tensors[1], detector.classes, false, found.scores) != found.rows) return {};
  if (!detector.extra_count) return found;
  Tensor points = outputs.tensors[2];
  if (points.rank != 4 || int64_t(points.shape[2]) * points.shape[3] != detector.extra_count) return {};
  points.rank = 3, points.shape[2] = detector.extra_count;
  return rows_of(points, detector.extra_count, false, found.extra) == found.rows ? found : Table{};
}

}  // namespace

const Family decoded{0, Suppression::kOverlap, nullptr, table, as_given};

}  // namespace vision
