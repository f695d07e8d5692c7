// Calls into VART, made so that its abort does not end the process. runtime/board/vart_calls.py says how.
#pragma once

#include <functional>
#include <string>

namespace offload::board {

// VART aborted, or does not return. From then on every call fails so.
struct Stopped {
  std::string log;
  bool timed_out;
  unsigned culprit;  // the owner of the call that did it
};

// The work must own all that it uses, since it may never end. `abandon` takes the caller's memory away from it, and
// marks a run on the DPU, which has a time limit.
void protect(unsigned owner, std::function<void()> work, const std::function<void()>& abandon = nullptr);

}  // namespace offload::board
