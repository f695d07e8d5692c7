// DETR and its kin: each query has class logits, and a box's centre and size as fractions of the input. One logit more
// than there are classes stands for nothing, in a softmax. Ultralytics joins the boxes and their scores in one output.
#include "vision/family.hpp"

namespace vision {
namespace {

Shape of_cell(const Cell&) { return {}; }  // it has no grids

float lowest(const Values& all, int rows) {
  return *std::min_element(all.floats(), all.floats() + size_t(rows) * all.count);
}

// With two classes, a row of scores is as wide as one with a score and a class's number.
bool has_labels(const Values& all, int rows) {
  for (int row = 0; row < rows; row++) {
    if (float last = all.row(row)[5]; last != std::floor(last)) return false;
  }
  return true;
}

Table joined(const Detector& detector, const Tensor& output) {
  Table found{};
  Values all;
  found.best_class_only = true;
  if ((found.rows = rows_of(output, 6, false, all)) && has_labels(all, found.rows)) {
    found.scores = all.part(4, 1), found.label = all.part(5, 1);
  } else if ((found.rows = rows_of(output, int64_t(4) + detector.classes, false, all))) {
    found.scores = all.part(4, detector.classes);
  }
  if (found.rows) found.box = all.part(0, 4);
  return found;
}

Table apart(const Detector& detector, const Tensor& logits, const Tensor& boxes) {
  Table found{};
  found.squash = Squash::kSigmoid;
  found.rows = rows_of(logits, detector.classes, false, found.scores);
  if (!found.rows) {
    found.squash = Squash::kSoftmaxWithNothing, found.best_class_only = true;
    found.rows = rows_of(logits, int64_t(1) + detector.classes, false, found.scores);
  }
  return rows_of(boxes, 4, false, found.box) == found.rows ? found : Table{};
}

Table table(const Detector& detector, const Outputs& outputs) {
  if (outputs.count == 1) return joined(detector, outputs.tensors[0]);
  Table one = apart(detector, outputs.tensors[0], outputs.tensors[1]);
  Table other = apart(detector, outputs.tensors[1], outputs.tensors[0]);
  if (!one.rows || !other.rows) return one.rows ? one : other;
  // Both are four wide, and the logits are those that reach lower.
  return lowest(one.scores, one.rows) <= lowest(other.scores, other.rows) ? one : other;
}

}  // namespace

const Family detr{0, Suppression::kNone, of_cell, table, as_given};

}  // namespace vision
