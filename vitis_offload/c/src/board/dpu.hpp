// The DPU, through VART. VART aborts the process on most faults, so this looks for them first.
#pragma once

#include <memory>

#include "bundle/bundle.hpp"

namespace vart {
class Runner;
}
namespace xir {
class Graph;
}

namespace offload {

// One subgraph on one core, for one thread at a time. It must not outlive its Dpu.
class DpuRunner {
 public:
  DpuRunner(std::unique_ptr<vart::Runner> runner, const Subgraph& subgraph);
  DpuRunner(DpuRunner&&) noexcept;
  ~DpuRunner();

  // The subgraph's inputs and then its outputs, each of its port's size.
  void run(const std::vector<int8_t*>& tensors);

 private:
  class Buffer;
  std::unique_ptr<vart::Runner> runner_;
  const Subgraph& subgraph_;
  std::vector<std::unique_ptr<Buffer>> inputs_, outputs_;  // in VART's order
};

// Any number of threads may share it. It must not outlive its bundle.
class Dpu {
 public:
  explicit Dpu(const Bundle& bundle);
  ~Dpu();

  // One for each subgraph, on the cores after those of the last call.
  std::vector<DpuRunner> new_runners();
  int cores() const { return cores_; }

 private:
  void read_graphs();
  void check_the_board();
  void try_in_a_child();
  std::vector<DpuRunner> runners_in_turn();
  DpuRunner new_runner(size_t index);
  size_t smallest() const;

  const Bundle& bundle_;
  const Manifest& manifest_;
  int cores_;
  std::vector<std::unique_ptr<xir::Graph>> graphs_;  // a runner points into its graph without owning it
  std::vector<std::optional<unsigned>> next_turn_;   // for each subgraph that has a runner
};

}  // namespace offload
