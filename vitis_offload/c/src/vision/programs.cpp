#include "vision/programs.hpp"

#include <iterator>

#include "vision/lanes.hpp"

namespace vision {
namespace {

// These three are as in bundle/cell_programs.py.
// clang-format off
enum Operation : int32_t {
  kRead, kNumber, kExp, kLog, kSqrt, kSigmoid, kTanh,
  kAdd, kSubtract, kMultiply, kDivide, kPower, kMaximum, kMinimum, kGreater, kWhere, kOperations
};
// clang-format on
constexpr float kLevels[] = {0.001f, 0.01f, 0.05f, 0.1f, 0.25f, 0.4f, 0.6f};
constexpr int kStepValues = 4, kGateValues = 1 + sizeof kLevels / sizeof *kLevels;

constexpr int kAtOnce = 16;  // cells, so that choosing the operation costs little
using Lanes = float[kAtOnce];

struct Gate {
  const int8_t* integers;
  size_t cell_step;
  int32_t least;
};

// The one channel that a step reads; it is empty if the step is another, or reaches outside the outputs.
Values channel_of(const int32_t* step, const Program& program, const Outputs& outputs) {
  Values values{};
  if (step[0] == kRead) read({step[1], step[2], step[3], 1, 0, 0}, program.cells, outputs, values);
  return values;
}

bool is_sound(const Program& program, const Outputs& outputs) {
  const int count = program.step_values / kStepValues;
  if (program.cells < 1 || program.step_values % kStepValues || program.gate_values % kGateValues) return false;
  for (int at = 0; at < count; at++) {
    const int32_t* step = program.steps + kStepValues * at;
    auto [least, most] = std::minmax({step[1], step[2], step[3]});
    if (step[0] < 0 || step[0] >= kOperations || least < 0) return false;
    if (step[0] == kRead && !channel_of(step, program, outputs).count) return false;
    if (step[0] == kNumber && (!step[2] || !step[3] || step[1] > program.number_count - step[3])) return false;
    if (step[0] > kNumber && most >= at) return false;
  }
  for (int at = 0; at < program.gate_values; at += kGateValues) {
    if (int32_t step = program.gates[at]; step < 0 || step >= count || program.steps[kStepValues * step] != kRead)
      return false;
  }
  return std::all_of(program.results, program.results + program.result_count,
                     [&](int32_t step) { return step >= 0 && step < count; });
}

void run(const Program& program, const Outputs& outputs, const int32_t* cells, int count, Lanes* values) {
  for (int at = 0; at < program.step_values / kStepValues; at++) {
    const int32_t* step = program.steps + kStepValues * at;
    auto each = [&](auto function) {
      for (int lane = 0; lane < count; lane++) values[at][lane] = function(lane);
    };
    if (step[0] == kRead) {
      Values channel = channel_of(step, program, outputs);
      each([&](int i) { return channel.row(cells[i])[0]; });
      continue;
    }
    if (step[0] == kNumber) {
      each([&](int i) { return program.numbers[step[1] + (step[3] > 1 ? cells[i] / step[2] % step[3] : 0)]; });
      continue;
    }
    const float *a = values[step[1]], *b = values[step[2]], *c = values[step[3]];
    // clang-format off
    switch (step[0]) {
      case kExp:      each([&](int i) { return std::exp(a[i]); }); break;
      case kLog:      each([&](int i) { return std::log(a[i]); }); break;
      case kSqrt:     each([&](int i) { return std::sqrt(a[i]); }); break;
      case kSigmoid:  each([&](int i) { return sigmoid(a[i]); }); break;
      case kTanh:     each([&](int i) { return std::tanh(a[i]); }); break;
      case kAdd:      each([&](int i) { return a[i] + b[i]; }); break;
      case kSubtract: each([&](int i) { return a[i] - b[i]; }); break;
      case kMultiply: each([&](int i) { return a[i] * b[i]; }); break;
      case kDivide:   each([&](int i) { return a[i] / b[i]; }); break;
      case kPower:    each([&](int i) { return std::pow(a[i], b[i]); }); break;
      case kMaximum:  each([&](int i) { return std::max(a[i], b[i]); }); break;
      case kMinimum:  each([&](int i) { return std::min(a[i], b[i]); }); break;
      case kGreater:  each([&](int i) { return float(a[i] > b[i]); }); break;
      default:        each([&](int i) { return a[i] ? b[i] : c[i]; });
    }
    // clang-format on
  }
}

// Under the lowest level, every cell passes.
void add_passing(const Program& program, const Outputs& outputs, float confidence, List<int32_t>& cells) {
  const auto level = std::upper_bound(std::begin(kLevels), std::end(kLevels), confidence) - kLevels;
  List<Gate> gates;
  for (int at = 0; level && at < program.gate_values; at += kGateValues) {
    Values channel = channel_of(program.steps + kStepValues * program.gates[at], program, outputs);
    gates.add({channel.integers(), channel.row_step, program.gates[at + level]});
  }
  for (int32_t cell = 0; cell < program.cells; cell++) {
    auto is_open = [&](const Gate& gate) { return gate.integers[cell * gate.cell_step] >= gate.least; };
    if (!gates.size() || std::any_of(gates.begin(), gates.end(), is_open)) cells.add(cell);
  }
  cells.failed |= gates.failed;
}

}  // namespace

int Decoded::add_rows(const Program& program, const Outputs& outputs, float confidence) {
  List<int32_t> cells;
  add_passing(program, outputs, confidence, cells);
  Buffer<Lanes> values(program.step_values / kStepValues);
  if (cells.failed || !values) return kOutOfMemory;
  for (size_t first = 0; first < cells.size(); first += kAtOnce) {
    int count = int(std::min<size_t>(kAtOnce, cells.size() - first));
    run(program, outputs, &cells[first], count, values);
    for (int lane = 0; lane < count; lane++) {
      orders_.add(int32_t(program.first_row + int64_t(cells[first + lane]) * program.row_step));
      for (int at = 0; at < program.result_count; at++) values_.add(values[program.results[at]][lane]);
    }
  }
  return values_.failed || orders_.failed ? kOutOfMemory : 0;
}

int Decoded::fill(const Detector& detector, const Outputs& outputs, float confidence) {
  const int width = 4 + detector.classes + detector.extra_count;
  for (int at = 0; at < detector.program_count; at++) {
    const Program& program = detector.programs[at];
    if (program.result_count != width || !is_sound(program, outputs)) return kDoesNotFit;
    if (int failure = add_rows(program, outputs, confidence)) return failure;
  }
  if (!(table.rows = int(orders_.size()))) return 0;
  Values all{values_.begin(), nullptr, nullptr, size_t(width), 1, width};
  table.box = all.part(0, 4), table.scores = all.part(4, detector.classes);
  table.extra = all.part(4 + detector.classes, detector.extra_count), table.orders = orders_.begin();
  return 0;
}

}  // namespace vision
