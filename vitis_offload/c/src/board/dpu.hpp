// What answers for the subgraphs: VART in dpu.cpp or, where OFFLOAD_DESK is defined, a Python process in desk.cpp.
#pragma once

#include <functional>
#include <memory>

#include "bundle/bundle.hpp"

namespace offload {

// One subgraph on one core, for one thread at a time. It must not outlive its Dpu.
struct DpuRunner {
  // Takes the subgraph's inputs and then its outputs, each of its port's size.
  std::function<void(const std::vector<int8_t*>&)> run;
  int8_t* input = nullptr;  // the DPU's own buffer for the first input, if it can be written in place
};

// Any number of threads may share it. It must not outlive its bundle.
class Dpu {
 public:
  explicit Dpu(const Bundle& bundle);
  ~Dpu();

  // One for each subgraph, on the cores after those of the last call.
  std::vector<DpuRunner> new_runners();
  int cores() const;
  const char* program() const;  // tuned or serial; empty if none runs on a DPU
  static bool is_hardware();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace offload
