// What to say when the DPU or VART fails, as in runtime/board/vart_faults.py.
#pragma once

#include "bundle/manifest.hpp"
#include "error.hpp"

namespace offload::board {

// The program that was running hung the DPU.
struct Timeout : Error {
  explicit Timeout(const std::string& message) : Error(OFFLOAD_DPU_HUNG, message) {}
};

// VART answered a job with a status other than 0. That is no hang, and VART can go on.
struct BadStatus : Error {
  explicit BadStatus(const std::string& message) : Error(OFFLOAD_DPU_FAILED, message) {}
};

// Found before VART was asked, which can therefore go on.
struct TooLittleMemory : Error {
  explicit TooLittleMemory(const Manifest& manifest);
};

std::string recovery();
std::string build_command(const Manifest& manifest, uint64_t fingerprint);

// Fails if another process holds the DPU.
bool is_held_by_us();

[[noreturn]] void wrong_fingerprint(const Manifest& manifest, uint64_t board);
[[noreturn]] void no_overlay();
[[noreturn]] void hung(const std::string& sign);

// From what VART printed or threw as it failed, if that is known.
[[noreturn]] void explain(const std::string& log, const Manifest& manifest, bool timed_out = false);

}  // namespace offload::board
