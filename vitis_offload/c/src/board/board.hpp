// What a board tells about its DPU without VART being started here, as in runtime/board/dpu_facts.py.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace offload::board {

// One for each core; none if neither xdputil nor show_dpu tells. Both wait while any process holds the DPU.
std::vector<uint64_t> fingerprints();

// Each hex number that follows the word in the text, but for zeros.
std::vector<uint64_t> numbers_after(const std::string& word, const std::string& text);

bool is_zynq();

// The process that has VART's lock, or 0.
pid_t holder();

// The kernel's contiguous pool, from which VART takes every buffer, in bytes.
struct Memory {
  uint64_t total, free;
  uint64_t reachable;  // cached files borrow from the pool, and the kernel can often move them out
};
std::optional<Memory> memory();

// Empty if it cannot be read.
std::string text_of(const std::string& path);

// Runs the work in a forked child. Unless the work returns within those seconds, gives what it printed.
std::optional<std::string> crash_of(const std::function<void()>& work, unsigned seconds = 120);

}  // namespace offload::board
