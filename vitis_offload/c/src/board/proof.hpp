// A bundle proves itself on a board, by the same steps as in runtime/board/proof.py.
#pragma once

#include "board/faults.hpp"
#include "board/verdicts.hpp"

namespace offload::board {

// proof/plan.json, as bundle/proof_plan.py describes it.
struct Plan {
  struct Trial {
    bool always;
    std::string finding;
    std::vector<std::string> flags;
  };
  std::vector<std::string> serial;
  std::vector<Trial> trials;
  std::map<std::string, std::string> makers;
  std::string cost, command, otherwise;
};

// A bundle of an earlier release has none, nor has one from AMD's compiler.
std::optional<Plan> read_plan(const Bundle& bundle);

// Throws what says nothing of the bundle, such as a DPU that is absent, or hung already.
Verdict prove(const Bundle& bundle, const std::optional<Plan>& plan, const Record& record, const Verdict& known);

// Of a tuned program that has a serial one beside it.
[[noreturn]] void after_a_hang(const Record& record, const Verdict& known, const Timeout& error);

}  // namespace offload::board
