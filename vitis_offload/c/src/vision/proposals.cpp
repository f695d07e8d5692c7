#include "vision/proposals.hpp"

#include <cstring>

namespace vision {
namespace {

constexpr float kSlack = 1e-3f;  // in logits, so that no rounding keeps out a cell whose score passes

const Family* family_named(const char* wanted) {
#define FAMILY(name) \
  if (!std::strcmp(wanted, #name)) return &name;
#include "vision/families.def"
#undef FAMILY
  return nullptr;
}

Table table_of(const Grid& grid, int classes, const Outputs& outputs) {
  int64_t cells = int64_t(grid.rows) * grid.columns;
  Table table{int(cells), {}, {}, {}, {}, {}, &grid};
  bool fits = std::min(grid.rows, grid.columns) > 0 && grid.box.count >= 4 && grid.scores.count == classes &&
              read(grid.box, cells, outputs, table.box) && read(grid.objectness, cells, outputs, table.objectness) &&
              read(grid.scores, cells, outputs, table.scores) && read(grid.extra, cells, outputs, table.extra);
  return fits ? table : Table{};
}

bool extra_is_sound(const Detector& detector, const Family& family) {
  int count = detector.extra_count, size = detector.point_size;
  bool places_points = family.point || !(detector.grid_count || detector.map_count);
  if (detector.extra == kKeypoints) return places_points && (size == 2 || size == 3) && count > 0 && count % size == 0;
  return detector.extra == kMask ? count > 0 : count == (detector.extra == kAngle);
}

enum Shift { kOfCentre, kOfSize, kOfPoint, kShifts };

float shift_of(const Table& table, int row, int axis, Shift kind) {
  if (!table.shifts) return 0;
  int columns = table.grid->columns;
  return table.shifts[kShifts * (axis ? columns + row / columns : row % columns) + kind];
}

int64_t order_of(const Table& table, int row) {
  if (table.orders) return table.orders[row];
  return table.grid ? table.grid->first_row + int64_t(row) * table.grid->row_step : row;
}

// One row's scores, objectness included.
class Scores {
 public:
  Scores(const Table& table, int row, const Family& family)
      : values_(table.scores.row(row)),
        logits_(table.grid ? !table.grid->squashed : table.squash != Squash::kNone),
        softmax_((family.background && logits_) || table.squash == Squash::kSoftmaxWithNothing),
        root_(family.takes_root) {
    if (table.objectness.count)
      factor_ = logits_ ? sigmoid(table.objectness.row(row)[0]) : table.objectness.row(row)[0];
    if (!softmax_) return;
    float total = 0;
    for (int id = 0; id < values_.count; id++) largest_ = std::max(largest_, values_[id]);
    for (int id = 0; id < values_.count; id++) total += std::exp(values_[id] - largest_);
    factor_ /= total;
  }
  float operator[](int id) const {
    float own = softmax_ ? std::exp(values_[id] - largest_) : logits_ ? sigmoid(values_[id]) : values_[id];
    return root_ ? std::sqrt(factor_ * own) : factor_ * own;
  }

 private:
  Values values_;
  bool logits_, softmax_, root_;
  float factor_ = 1, largest_ = -INFINITY;
};

// Lets through every cell and class of an int8 grid that has a score over sigmoid(logit), and perhaps a few more.
class Gate {
 public:
  Gate(const Table& table, float logit, bool softmax) : table_(table), logit_(logit), softmax_(softmax) {
    const Values& scores = table.scores;
    for (int id = 0; scores.step && id < scores.count; id++) {
      least.add(softmax ? -128 : least_integer(scores, id));
      finest_ = std::min(finest_, scores.step[id]), coarsest_ = std::max(coarsest_, scores.step[id]);
      offset_ = std::max(offset_, scores.offset[id]);
    }
    if (scores.step && table.objectness.count) least_objectness_ = least_integer(table.objectness, 0);
  }

  bool passes(int row) const {
    if (!table_.scores.step) return true;
    if (table_.objectness.count && *table_.objectness.row(row).integers() < least_objectness_) return false;
    Values scores = table_.scores.row(row);
    const int8_t *integers = scores.integers(), *wanted = least.begin();
    // Neither loop has a branch, so both are vectorised.
    if (softmax_) {  // a class must lead the background by at least the logit
      int8_t highest = -128;
      for (int id = 1; id < scores.count; id++) highest = std::max(highest, integers[id]);
      return highest * (highest < 0 ? finest_ : coarsest_) + offset_ - scores[0] >= logit_;
    }
    uint8_t any = 0;
    for (int id = 0; id < scores.count; id++) any |= integers[id] >= wanted[id];
    return any;
  }
  bool passes(int row, int id) const {
    return !table_.scores.step || table_.scores.row(row).integers()[id] >= least[id];
  }

  List<int8_t> least;

 private:
  int8_t least_integer(const Values& values, int index) const {
    float integer = std::ceil((logit_ - values.offset[index]) / values.step[index]);
    return integer > -128 ? int8_t(std::min(integer, 127.0f)) : -128;
  }

  const Table& table_;
  float logit_, finest_ = INFINITY, coarsest_ = 0, offset_ = -INFINITY;
  bool softmax_;
  int8_t least_objectness_ = -128;
};

bool read_floats(const Field& field, int64_t cells, const Tensor& output, Values& values) {
  double size = output.rank < 1 ? 0 : 1;
  for (int axis = 0; axis < std::min(output.rank, 4); axis++) size *= output.shape[axis];
  double last = (double(field.pixel) + cells - 1) * field.cell_step +
                (double(field.channel) + field.count - 1) * field.value_step;
  if (std::min(field.cell_step, field.value_step) < 1 || last >= size) return false;
  Values all{output.data, nullptr, nullptr, size_t(field.cell_step), size_t(field.value_step), 0};
  values = all.row(field.pixel).part(field.channel, field.count);
  return true;
}

}  // namespace

bool read(const Field& field, int64_t cells, const Outputs& outputs, Values& values) {
  if (!field.count) return true;
  if (std::min({field.output, field.pixel, field.channel, field.count}) < 0 || field.output >= outputs.count)
    return false;
  const Tensor& port = outputs.tensors[field.output];
  if (!port.step) return read_floats(field, cells, port, values);
  int64_t pixels = int64_t(port.shape[1]) * port.shape[2], width = port.shape[3];
  int64_t apart = std::max(field.cell_step, 1), last = field.pixel + (std::min(cells, pixels) - 1) * apart;
  if (port.rank != 4 || cells > pixels || last >= pixels || field.channel > width - field.count) return false;
  Values all{port.data, port.step, port.offset, size_t(width), 1, int(width)};
  values = all.row(field.pixel).part(field.channel, field.count);
  values.row_step *= apart;
  return true;
}

void Proposals::add_tables(const Outputs& outputs, float confidence) {
  bool integers = outputs.tensors[0].step;
  const Grid* grids = integers ? detector_.grids : detector_.maps;
  int count = integers ? detector_.grid_count : detector_.map_count;
  if (integers && detector_.program_count) {
    failure = family->of_row ? decoded_.fill(detector_, outputs, confidence) : kDoesNotFit;
    if (!failure && decoded_.table.rows) tables.add(decoded_.table);
  } else if (count ? !family->of_cell : !integers && !family->table) {
    failure = kDoesNotFit;
  } else if (!integers && !count) {
    tables.add(family->table(detector_, outputs));
  } else {
    for (int at = 0; at < count; at++) tables.add(table_of(grids[at], detector_.classes, outputs));
  }
}

Proposals::Proposals(const Detector& detector, const Outputs& outputs, float confidence)
    : family(family_named(detector.family)), detector_(detector) {
  if (!family || outputs.count < 1 || detector.classes < 1 || !extra_is_sound(detector, *family)) {
    failure = family ? kDoesNotFit : kUnknownFamily;
    return;
  }
  add_tables(outputs, confidence);
  for (const Table& table : tables)
    failure = table.rows && table.extra.count == detector.extra_count ? failure : kDoesNotFit;
  int64_t used = 0;
  for (Table& table : tables) {
    if (!table.grid || !detector.shift_count || failure) break;
    table.shifts = detector.shifts + used;
    if ((used += kShifts * (int64_t(table.grid->columns) + table.grid->rows)) > detector.shift_count)
      failure = kDoesNotFit;
  }
  if (tables.failed) failure = kOutOfMemory;
}

void Proposals::passing(const Selection& selection, List<Candidate>& found) const {
  float confidence = selection.confidence;
  float least = family->takes_root ? confidence * confidence : confidence;
  float logit = least > 0 ? std::log(least / std::max(1 - least, 1e-6f)) - kSlack : -INFINITY;
  for (int at = 0; at < int(tables.size()); at++) {
    const Table& table = tables[at];
    bool every_class = selection.every_class || (family->suppression == Suppression::kNone && !table.best_class_only);
    Gate gate(table, logit, family->background);
    if ((found.failed |= gate.least.failed)) return;
    for (int row = 0; row < table.rows; row++) {
      if (!gate.passes(row)) continue;
      Scores scores(table, row, *family);
      auto add = [&](float score, int id) {
        if (!selection.wanted || selection.wanted[id]) found.add({score, id, at, row, order_of(table, row)});
      };
      if (table.label.count) {
        float id = table.label.row(row)[0];
        if (scores[0] > confidence && id >= 0 && id < detector_.classes) add(scores[0], int(id));
        continue;
      }
      float best = confidence;
      int best_id = -1;
      for (int id = family->background; id < detector_.classes; id++) {
        float score = gate.passes(row, id) ? scores[id] : 0;
        if (every_class && score > confidence) add(score, id);
        if (!every_class && score > best) best = score, best_id = id;
      }
      if (best_id >= 0) add(best, best_id);
    }
  }
}

Cell Proposals::cell(const Table& table, int row) const {
  const Grid& grid = *table.grid;
  Values angle = detector_.extra == kAngle ? table.extra.row(row) : Values{};
  return {{float(row % grid.columns), float(row / grid.columns)},
          grid.stride,
          grid.anchor,
          table.box.row(row),
          angle,
          grid.variant,
          4 * detector_.bin_count == grid.box.count ? detector_.bins : nullptr,
          bool(grid.squashed),
          grid.reach};
}

Shape Proposals::shape(int index, int row) const {
  const Table& table = tables[index];
  if (!table.grid) return family->of_row(detector_, table, row);
  Shape shape = family->of_cell(cell(table, row));
  for (int axis : {0, 1}) {
    shape.centre[axis] += shift_of(table, row, axis, kOfCentre),
        shape.size[axis] += shift_of(table, row, axis, kOfSize);
  }
  return shape;
}

float Proposals::extra(int at, int row, int index) const {
  const Table& table = tables[at];
  if (detector_.extra == kAngle) return shape(at, row).angle;
  float value = table.extra.row(row)[index];
  if (detector_.extra != kKeypoints) return value;
  int axis = index % detector_.point_size;
  if (axis == 2) return table.grid ? sigmoid(value) : value;
  if (table.grid) return family->point(cell(table, row), axis, value) + shift_of(table, row, axis, kOfPoint);
  return value * (!detector_.points_in_fractions ? 1 : axis ? detector_.rows : detector_.columns);
}

}  // namespace vision

int32_t vision_rows(const vision::Detector* detector, const vision::Outputs* outputs, float* rows, int32_t room) {
  vision::Proposals proposals(*detector, *outputs, 0);
  if (proposals.failure) return proposals.failure;
  int32_t count = 0;
  for (size_t at = 0; at < proposals.tables.size(); at++) {
    const vision::Table& table = proposals.tables[at];
    for (int row = 0; row < table.rows; row++, count++) {
      int64_t order = vision::order_of(table, row);
      if (order < 0 || order >= room) continue;
      vision::Shape shape = proposals.shape(int(at), row);
      vision::Scores scores(table, row, *proposals.family);
      float* next = rows + order * (4 + detector->classes + detector->extra_count);
      for (float value : {shape.centre[0], shape.centre[1], shape.size[0], shape.size[1]}) *next++ = value;
      for (int id = 0; id < detector->classes; id++) *next++ = id < table.scores.count ? scores[id] : 0;
      for (int index = 0; index < detector->extra_count; index++) *next++ = proposals.extra(int(at), row, index);
    }
  }
  return count;
}
