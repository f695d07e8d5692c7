// What a board tells about its DPU without VART being started here, as in runtime/board/dpu_facts.py.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace offload::board {

// One of the board's own files. A stand-in board keeps them under OFFLOAD_SYSTEM_ROOT.
std::string system_path(const std::string& name);
bool has(const std::string& name);

// From the environment; empty if it is not there.
std::string setting(const char* name);

// Empty if it cannot be read.
std::string text_of(const std::string& path);

// Of each match of the form, whatever its case, the last group.
std::vector<std::string> matches(const std::string& form, const std::string& text);

// What the work prints in a forked child, which is ended after those seconds, unless they are 0.
std::string output_of(const std::function<void()>& work, unsigned seconds);
std::string tool_output(const char* tool, const char* argument = nullptr);

struct Cores {
  std::vector<uint64_t> fingerprints;  // one for each core; none if the board does not tell
  int clock_mhz = 0;
};

// By xdputil or show_dpu. Both wait while any process holds the DPU.
Cores query_cores();

bool is_zynq();
bool is_pynq();
bool is_vivado_flow();

// The xclbin that VART loads.
std::string firmware();

// PYNQ boots with a driver for the FPGA and no DPU in it. There VART, and its tools, could freeze the board.
bool lacks_its_overlay();

// It is new after each start of the board. Empty if the kernel does not tell.
std::string boot_id();

// How long VART, or the Vivado flow's driver, waits for the DPU.
double timeout_seconds();

// The process that has VART's lock, or 0.
pid_t holder();

// The kernel's contiguous pool, from which VART takes every buffer, in bytes.
struct Memory {
  uint64_t total, free;
  uint64_t reachable;  // cached files borrow from the pool, and the kernel can often move them out
};
std::optional<Memory> memory();

}  // namespace offload::board
