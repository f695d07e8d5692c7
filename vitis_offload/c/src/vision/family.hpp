// What a family of detectors must say for its outputs to be read. Each is a file in families, and a line in
// families.def.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "vision/core.hpp"

namespace vision {

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// One field of a run of rows, as real numbers.
struct Values {
  const void* data;
  const float *step, *offset;  // null for floats
  size_t row_step, value_step;
  int count;

  const int8_t* integers() const { return static_cast<const int8_t*>(data); }
  const float* floats() const { return static_cast<const float*>(data); }
  // Of the first row.
  float operator[](int index) const {
    return step ? integers()[index] * step[index] + offset[index] : floats()[index * value_step];
  }
  Values row(size_t index) const { return moved(index * row_step, 0, count); }
  Values part(int first, int length) const { return moved(first * value_step, first, length); }

 private:
  Values moved(size_t elements, int channels, int length) const {
    if (!step) return {floats() + elements, nullptr, nullptr, row_step, value_step, length};
    return {integers() + elements, step + channels, offset + channels, row_step, value_step, length};
  }
};

// What makes scores of the logits in a model's own output. The softmax's last class is no class.
enum class Squash { kNone, kSigmoid, kSoftmaxWithNothing };

// The boxes that a model proposes, one in each row: a grid's cells, which hold logits, or else its own output.
struct Table {
  int rows;
  Values box, objectness, scores, extra;
  Values label;  // if the model has chosen a class for each row, which then has one score
  const Grid* grid;
  const float* shifts = nullptr;
  Squash squash = Squash::kNone;
  bool best_class_only = false;  // though nothing is suppressed
  const int32_t* orders = nullptr;  // if it has only some of the model's rows: which
};

// In the input's pixels. Index 0 is x, and 1 is y.
struct Shape {
  float centre[2], size[2];
  float angle = 0;
};

struct Cell {
  float place[2];  // its column and its row
  const float *stride, *anchor;
  Values box;  // the last convolution's
  Values angle = {};
  int variant = 0;
  const float* bins = nullptr;
  bool squashed = false;
  float reach = 2;
};

enum class Suppression { kNone, kOverlap };  // the first is for a model that was trained to give each object once

struct Family {
  int background;  // 1 if the first class stands for no object, and the classes share a softmax
  Suppression suppression;
  Shape (*of_cell)(const Cell& cell);
  // These two are for the model's own outputs, if it has no maps. The table has no rows if they do not fit.
  Table (*table)(const Detector& detector, const Outputs& outputs);
  Shape (*of_row)(const Detector& detector, const Table& table, int row);
  // Along one axis, a keypoint's place from the last convolution's value.
  float (*point)(const Cell& cell, int axis, float value) = nullptr;
  bool takes_root = false;  // of the product of a score and its objectness
};

#define FAMILY(name) extern const Family name;
#include "vision/families.def"
#undef FAMILY

// A float output of shape (1, rows, width) or, if transposed, (1, width, rows). Returns the rows, or 0 for any other.
inline int rows_of(const Tensor& output, int64_t width, bool transposed, Values& all) {
  if (output.step || output.rank != 3 || output.shape[transposed ? 1 : 2] != width) return 0;
  size_t rows = output.shape[transposed ? 2 : 1];
  all = {output.data, nullptr, nullptr, transposed ? 1 : size_t(width), transposed ? rows : 1, int(width)};
  return int(rows);
}

inline Shape between(float x0, float y0, float x1, float y1) {
  return {{(x0 + x1) / 2, (y0 + y1) / 2}, {x1 - x0, y1 - y0}};
}

// For a model that decodes its boxes itself.
inline Shape as_given(const Detector& detector, const Table& table, int row) {
  Values box = table.box.row(row);
  float x = detector.boxes_in_fractions ? detector.columns : 1, y = detector.boxes_in_fractions ? detector.rows : 1;
  if (detector.corners) return between(box[0] * x, box[1] * y, box[2] * x, box[3] * y);
  return {{box[0] * x, box[1] * y}, {box[2] * x, box[3] * y}, detector.extra == kAngle ? table.extra.row(row)[0] : 0};
}

// Checks that the field lies in the outputs. One that is absent does.
bool read(const Field& field, int64_t cells, const Outputs& outputs, Values& values);

}  // namespace vision
