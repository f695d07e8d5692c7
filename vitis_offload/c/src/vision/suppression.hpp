// From many overlapping candidates to one for each object.
#pragma once

#include "vision/proposals.hpp"

namespace vision {

struct Object {
  Candidate candidate;
  Shape shape;
};

// Adds the survivors to `kept`, best first. It reorders the candidates.
void suppress(const Proposals& proposals, const Selection& selection, bool rotated, List<Candidate>& candidates,
              List<Object>& kept);

}  // namespace vision
