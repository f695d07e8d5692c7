// A model's own decoding, run for only those cells whose int8 values could give a score that passes.
#pragma once

#include "vision/family.hpp"
#include "vision/list.hpp"

namespace vision {

// The rows that the detector's programs make of those cells.
class Decoded {
 public:
  // Checks all that it will index by. Returns 0 or a Failure.
  int fill(const Detector& detector, const Outputs& outputs, float confidence);

  Table table{};

 private:
  int add_rows(const Program& program, const Outputs& outputs, float confidence);

  List<float> values_;
  List<int32_t> orders_;
};

}  // namespace vision
