// From a detector's outputs to the boxes that score enough, in the pixels of its input, as in runtime/detection.
#pragma once

#include "bundle/manifest.hpp"

namespace offload {

struct Candidate {
  offload_box box;
  size_t row;  // of the model's own output, which breaks ties
};

// From the int8 outputs of the last subgraph. Only the cells that pass are decoded.
std::vector<Candidate> candidates_in_grids(const Manifest& manifest, const std::vector<const void*>& outputs,
                                           float confidence);

// From the model's own outputs, for an input of that size.
std::vector<Candidate> candidates_in_outputs(const Manifest& manifest, const std::vector<const void*>& outputs,
                                             int rows, int columns, float confidence);

}  // namespace offload
