// CTC's best path. A score is worked out only for the steps that give a character.
#include <algorithm>
#include <cmath>

#include "vision/answers.hpp"

namespace vision {
namespace {

// One step's values.
template <typename Value>
struct Step {
  const Value* values;
  size_t stride;
  int classes;

  Value operator[](int id) const { return values[id * stride]; }
  // The first of the largest. The loop that reads them all has no branch, so it is vectorised.
  int best() const {
    Value largest = values[0];
    if (stride == 1) {
      for (int id = 1; id < classes; id++) largest = std::max(largest, values[id]);
    } else {
      for (int id = 1; id < classes; id++) largest = std::max(largest, (*this)[id]);
    }
    int id = 0;
    while (id < classes - 1 && (*this)[id] != largest) id++;
    return id;
  }
};

float probability(const Steps& steps, const Step<float>& step, int best) {
  if (steps.probabilities) return step[best];
  float total = 0;
  for (int id = 0; id < step.classes; id++) total += std::exp(step[id] - step[best]);
  return 1 / total;
}

// The classes are counted by level, so there are at most 256 exponentials.
float probability(const Steps& steps, const Step<int8_t>& step, int best) {
  int32_t below[256] = {};
  for (int id = 0; id < step.classes; id++) below[step[best] - step[id]]++;
  float total = 0;
  for (int gap = 0; gap < 256; gap++) total += below[gap] ? below[gap] * std::exp(-gap * steps.step) : 0;
  return 1 / total;
}

template <typename Value>
int32_t best_path(const Steps& steps, offload_class* characters) {
  int32_t count = 0, previous = steps.blank;
  for (int at = 0; at < steps.count; at++) {
    const Value* first = static_cast<const Value*>(steps.data) + size_t(at) * (steps.classes_first ? 1 : steps.classes);
    Step<Value> step{first, size_t(steps.classes_first ? steps.count : 1), steps.classes};
    int best = step.best();
    if (best != steps.blank && best != previous) characters[count++] = {best, probability(steps, step, best)};
    previous = best;
  }
  return count;
}

}  // namespace
}  // namespace vision

int32_t vision_text(const vision::Steps* steps, offload_class* characters) {
  return steps->step ? vision::best_path<int8_t>(*steps, characters) : vision::best_path<float>(*steps, characters);
}
