// What a board remembers of a bundle, in the same files as runtime/board/records.py.
#pragma once

#include "bundle/bundle.hpp"

namespace offload::board {

// One text, for this bundle on this DPU and runtime. While it exists, other processes and threads wait for it.
class Record {
 public:
  explicit Record(const Bundle& bundle);
  Record(const Record&) = delete;
  ~Record();

  std::string read() const;
  // Whole or not at all. Returns whether it will outlast a power cut.
  bool write(const std::string& text) const;
  void forget() const;

 private:
  std::string name_, own_;  // the folder that is written, if any can be
  bool lasts_ = false;
  std::vector<std::string> folders_;
  std::vector<int> locks_;
};

}  // namespace offload::board
