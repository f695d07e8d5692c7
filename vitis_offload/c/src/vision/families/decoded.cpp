// A model that decodes its boxes itself: one output of corners, one of scores, and perhaps one of points.
#include "vision/family.hpp"

namespace vision {
namespace {

// Of four axes, the last two count as one.
int flat_rows_of(Tensor output, int64_t width, Values& all) {
  if (output.rank == 4 && int64_t(output.shape[2]) * output.shape[3] == width)
    output.rank = 3, output.shape[2] = int32_t(width);
  return rows_of(output, width, false, all);
}

Table table(const Detector& detector, const Outputs& outputs) {
  if (outputs.count != (detector.extra_count ? 3 : 2)) return {};
  Table found{};
  found.rows = flat_rows_of(outputs.tensors[0], 4, found.box);
  if (rows_of(outputs.tensors[1], detector.classes, false, found.scores) != found.rows) return {};
  if (!detector.extra_count) return found;
  return flat_rows_of(outputs.tensors[2], detector.extra_count, found.extra) == found.rows ? found : Table{};
}

}  // namespace

const Family decoded{0, Suppression::kOverlap, nullptr, table, as_given};

}  // namespace vision
