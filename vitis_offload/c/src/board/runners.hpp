// Subgraphs on VART's runners, as in runtime/board/runners.py.
#pragma once

#include "board/dpu.hpp"

namespace xir {
class Graph;
}

namespace offload::board {

class Runners {
 public:
  // `code` names a file of machine code for each subgraph, to run in place of its xmodel's.
  Runners(const Bundle& bundle, const std::vector<Subgraph>& subgraphs, int cores,
          const std::vector<std::string>& code = {});

  // On the core after that of the subgraph's last. Any thread may call it.
  DpuRunner open(size_t index);

  static bool has_started_vart();

 private:
  struct Program {
    std::shared_ptr<xir::Graph> graph;  // a runner points into its graph without owning it
    int opened = 0;
    unsigned next_turn = 0;
  };
  DpuRunner new_runner(size_t index);

  const Manifest& manifest_;
  const std::vector<Subgraph>& subgraphs_;
  int cores_;
  unsigned identity_;
  std::vector<Program> programs_;
};

}  // namespace offload::board
