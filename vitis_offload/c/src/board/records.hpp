// What a board remembers of a bundle, in the same files as runtime/board/records.py.
#pragma once

#include "bundle/bundle.hpp"

namespace offload::board {

struct Verdict {
  std::string program = "open";  // until the proof is done; then tuned, serial or refused
  int cores = 0, clock_mhz = 0;
  std::string reason;  // of a refusal; otherwise what speaks against the tuned program

  static Verdict parse(const std::string& text);
  std::string text() const;
  Verdict with(const std::string& program, const std::string& reason) const {
    return {program, cores, clock_mhz, reason};
  }
};

// For this bundle on this DPU and runtime. While it exists, other processes and threads wait for it.
class Record {
 public:
  explicit Record(const Bundle& bundle);
  Record(const Record&) = delete;
  ~Record();

  Verdict read() const;
  // Whole or not at all. Returns whether it will outlast a power cut.
  bool write(const Verdict& verdict) const;

 private:
  std::string name_, own_;  // the folder that is written, if any can be
  bool lasts_ = false;
  std::vector<std::string> folders_;
  std::vector<int> locks_;
};

}  // namespace offload::board
