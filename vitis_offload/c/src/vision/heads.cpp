#include "vision/heads.hpp"

#include <algorithm>
#include <cmath>

#include "error.hpp"
#include "vision/tasks.hpp"

namespace offload {
namespace {

constexpr float kLargestLogSize = 20, kLargestSsdGrowth = 1000 / 16.0f;  // the second is torchvision's

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// The class with the largest value from `first` on, and the lowest of them on a tie.
template <typename Values>
std::pair<int, float> best_of(const Values& value, size_t first, size_t count) {
  std::pair<int, float> best{int(first), -INFINITY};
  for (size_t id = first; id < count; id++) {
    if (float found = value(id); found > best.second) best = {int(id), found};
  }
  return best;
}

offload_box box_around(const float centre[2], const float size[2], std::pair<int, float> best) {
  return {centre[0] - size[0] / 2,
          centre[1] - size[1] / 2,
          centre[0] + size[0] / 2,
          centre[1] + size[1] / 2,
          best.second,
          best.first};
}

// One field of one cell, as real numbers.
class CellValues {
 public:
  CellValues(const Field& field, size_t cell, const std::vector<Port>& ports, const std::vector<const void*>& outputs)
      : count(field.count),
        bytes_(static_cast<const int8_t*>(outputs[field.output]) +
               (field.pixel + cell) * ports[field.output].shape.back() + field.channel),
        step_(&ports[field.output].step[field.channel]),
        offset_(&ports[field.output].offset[field.channel]) {}

  float operator()(size_t index) const { return bytes_[index] * step_[index] + offset_[index]; }
  const size_t count;

 private:
  const int8_t* bytes_;
  const float *step_, *offset_;
};

// A side's distance is the mean of a distribution over its bins.
float distance(const CellValues& box, size_t side) {
  size_t bins = box.count / 4, first = side * bins;
  if (bins == 1) return box(side);
  float largest = best_of(box, first, first + bins).second, total = 0, weighted = 0;
  for (size_t bin = 0; bin < bins; bin++) {
    float share = std::exp(box(first + bin) - largest);
    total += share, weighted += share * bin;
  }
  return weighted / total;
}

// Along one axis: the centre and the size of the box of the cell at that place.
std::pair<float, float> extent(const std::string& head, const Grid& grid, const CellValues& box, int axis, float cell) {
  float stride = grid.stride[axis], anchor = grid.anchor[axis];
  if (head == "yolov8") {
    float before = distance(box, axis), after = distance(box, 2 + axis);
    return {(cell + 0.5f + (after - before) / 2) * stride, (before + after) * anchor};
  }
  float shift = box(axis), growth = box(2 + axis);
  if (head == "yolov5")
    return {(cell + 2 * sigmoid(shift) - 0.5f) * stride, std::pow(2 * sigmoid(growth), 2.0f) * anchor};
  if (head == "yolox") return {(cell + shift) * stride, std::exp(std::min(growth, kLargestLogSize)) * anchor};
  return {(cell + 0.5f) * stride + shift / 10 * anchor, std::min(std::exp(growth / 5), kLargestSsdGrowth) * anchor};
}

// Class 0 is the background. Its share alone rules most cells out, and spares their exponentials.
std::pair<int, float> best_by_softmax(const CellValues& scores, float confidence) {
  auto [id, logit] = best_of(scores, 1, scores.count);
  if (sigmoid(logit - scores(0)) <= confidence) return {id, 0};
  float largest = std::max(logit, scores(0)), total = 0;
  for (size_t other = 0; other < scores.count; other++) total += std::exp(scores(other) - largest);
  return {id, std::exp(logit - largest) / total};
}

std::pair<int, float> best_by_sigmoid(const CellValues& scores, float objectness) {
  auto [id, logit] = best_of(scores, 0, scores.count);
  return {id, objectness * sigmoid(logit)};
}

// A float output of the model, as rows of values.
struct Table {
  const float* values;
  size_t rows, row_step, value_step;

  auto row(size_t index, size_t first = 0) const {
    return [*this, index, first](size_t value) { return values[index * row_step + (first + value) * value_step]; };
  }
};

Table table_of(const TensorSpec& spec, const void* output, size_t width, bool transposed = false) {
  if (spec.shape.size() != 3 || size_t(spec.shape[transposed ? 1 : 2]) != width) {
    fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: the output ", spec.name, " does not fit its head.");
  }
  size_t rows = spec.shape[transposed ? 2 : 1];
  return {floats_of(spec, output), rows, transposed ? 1 : width, transposed ? rows : 1};
}

size_t cells_along(int size, int stride) { return (size + stride - 1) / stride; }

// YOLOX leaves its grids to the caller: a run of strides that double, whose cells add up to the output's rows.
int finest_stride(size_t cells, int rows, int columns) {
  for (int finest = 4; finest <= 128; finest *= 2) {
    size_t total = 0;
    for (int stride = finest; stride <= 128; stride *= 2) {
      if ((total += cells_along(rows, stride) * cells_along(columns, stride)) == cells) return finest;
    }
  }
  fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: no grids of YOLOX have as many cells as the output has rows.");
}

void place_yolox(size_t row, int stride, int rows, int columns, float centre[2], float size[2]) {
  for (size_t cells; row >= (cells = cells_along(rows, stride) * cells_along(columns, stride)); stride *= 2)
    row -= cells;
  size_t across = cells_along(columns, stride), cell[2] = {row % across, row / across};
  for (int axis : {0, 1}) {
    centre[axis] = (centre[axis] + cell[axis]) * stride;
    size[axis] = std::exp(std::min(size[axis], kLargestLogSize)) * stride;
  }
}

// Of an SSD's two outputs. With three classes both are four wide, and only their sums tell them apart.
bool are_scores(const TensorSpec& spec, const void* output, size_t classes) {
  if (classes != 4) return spec.shape.empty() || spec.shape.back() != 4;
  Table table = table_of(spec, output, 4);
  for (size_t row = 0; row < table.rows; row++) {
    auto at = table.row(row);
    if (std::abs(at(0) + at(1) + at(2) + at(3) - 1) > 1e-3f) return false;
  }
  return true;
}

std::vector<Candidate> ssd_candidates(const Manifest& manifest, const std::vector<const void*>& outputs, int rows,
                                      int columns, float confidence) {
  size_t classes = manifest.detection->classes;
  if (outputs.size() != 2) fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: an SSD has two outputs.");
  size_t first = are_scores(manifest.outputs[0], outputs[0], classes);
  Table corners = table_of(manifest.outputs[first], outputs[first], 4);
  Table scores = table_of(manifest.outputs[1 - first], outputs[1 - first], classes);
  std::vector<Candidate> found;
  for (size_t row = 0; row < std::min(corners.rows, scores.rows); row++) {
    auto [id, score] = best_of(scores.row(row), 1, classes);
    auto at = corners.row(row);
    if (score > confidence)
      found.push_back({{at(0) * columns, at(1) * rows, at(2) * columns, at(3) * rows, score, id}, row});
  }
  return found;
}

}  // namespace

std::vector<Candidate> candidates_in_grids(const Manifest& manifest, const std::vector<const void*>& outputs,
                                           float confidence) {
  const std::string& head = manifest.detection->head;
  const bool has_background = head == "ssd";
  std::vector<Candidate> found;
  for (const Grid& grid : manifest.detection->grids) {
    for (size_t cell = 0; cell < grid.rows * grid.columns; cell++) {
      auto values = [&](const Field& field) {
        return CellValues(field, cell, manifest.subgraphs.back().outputs, outputs);
      };
      float objectness = grid.objectness ? sigmoid(values(*grid.objectness)(0)) : 1;
      if (objectness <= confidence) continue;
      auto best = has_background ? best_by_softmax(values(grid.scores), confidence)
                                 : best_by_sigmoid(values(grid.scores), objectness);
      if (!(best.second > confidence)) continue;
      float centre[2], size[2];
      std::tie(centre[0], size[0]) = extent(head, grid, values(grid.box), 0, float(cell % grid.columns));
      std::tie(centre[1], size[1]) = extent(head, grid, values(grid.box), 1, float(cell / grid.columns));
      found.push_back({box_around(centre, size, best), grid.first_row + cell * grid.row_step});
    }
  }
  return found;
}

std::vector<Candidate> candidates_in_outputs(const Manifest& manifest, const std::vector<const void*>& outputs,
                                             int rows, int columns, float confidence) {
  const Detection& detection = *manifest.detection;
  if (detection.head == "ssd") return ssd_candidates(manifest, outputs, rows, columns, confidence);
  bool has_objectness = detection.head != "yolov8";
  size_t first_class = 4 + has_objectness;
  Table table = table_of(manifest.outputs[0], outputs[0], first_class + detection.classes, !has_objectness);
  int finest = detection.head == "yolox" ? finest_stride(table.rows, rows, columns) : 0;
  std::vector<Candidate> found;
  for (size_t row = 0; row < table.rows; row++) {
    auto at = table.row(row);
    auto best = best_of(table.row(row, first_class), 0, detection.classes);
    best.second *= has_objectness ? at(4) : 1;
    if (!(best.second > confidence)) continue;
    float centre[2] = {at(0), at(1)}, size[2] = {at(2), at(3)};
    if (finest) place_yolox(row, finest, rows, columns, centre, size);
    found.push_back({box_around(centre, size, best), row});
  }
  return found;
}

}  // namespace offload
