// What a proof found, and what to make of one that never ended, as in runtime/board/verdicts.py.
#pragma once

#include <functional>

#include "board/records.hpp"

namespace offload::board {

// The load: a run or a few on one core, or many on all cores at once.
constexpr char kLight[] = "light", kFull[] = "full";

// The reason against a tuned program under which the board seems to have lost its power.
extern const char kTripped[];

struct Verdict {
  std::string program = "open";  // until the proof is done; then tuned, serial or refused
  int cores = 0, clock_mhz = 0;
  std::string reason;                    // of a refusal; otherwise what speaks against the tuned program
  std::string running = "", boot = "";  // a marker's program and load, and when it was put

  static Verdict parse(const std::string& text);
  std::string text() const;
  Verdict with(const std::string& program, const std::string& reason) const {
    return {program, cores, clock_mhz, reason};
  }
};

// Says on disk what is about to run, in case the board does not live to tell. An only program counts as serial.
struct Marker {
  const Record& record;
  Verdict known;
  std::string program;

  // Returns whether it will outlast a power cut.
  bool put(const char* load) const;
};

// Where boots cannot be told apart, a marker is taken to be from an earlier one.
Verdict recalled(const Record& record);

// An error leaves no marker, which a later reboot would make look like the board's fault.
Verdict stopping_tidily(const Record& record, const std::function<Verdict()>& work);

}  // namespace offload::board
