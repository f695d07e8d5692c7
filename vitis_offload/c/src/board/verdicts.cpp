#include "board/verdicts.hpp"

#include <set>
#include <sstream>

#include "board/board.hpp"

#define POWER                                                                                                        \
  "A ZCU104's regulator trips under load until AMD's zynqmp_dpu_optimize.sh has raised its limit, so run that after " \
  "each boot; on another board, check the power supply"
#define UNDER_LOAD "the board went down when all its cores were kept busy, which points to its power"
#define UNFINISHED "its last try never finished, so it may have hung the board"

namespace offload::board {

const char kTripped[] = "it ran on one core, but " UNDER_LOAD ". " POWER;

namespace {

// Null for what no marker says.
const char* after_a_restart(const std::string& running) {
  if (running == "serial light") {
    return "The board went down, or was restarted, during the first few runs of the proof. Check that the design in "
           "the FPGA is the one that /etc/vart.conf names, and its clocks. Power is less likely. " POWER ".";
  }
  if (running == "serial full") return "In the proof the bundle ran on one core, but " UNDER_LOAD ". " POWER ".";
  if (running == "tuned light") return UNFINISHED ". Power is less likely, as only one core was at work. " POWER;
  return running == "tuned full" ? kTripped : nullptr;
}

// Replaces a marker. Any end of a tuned try counts against it: who presses Ctrl-C may be looking at a hang.
Verdict concluded(const Record& record, const Verdict& left, bool has_restarted) {
  bool is_tuned = left.running.rfind("tuned", 0) == 0;
  Verdict verdict = has_restarted ? left.with(is_tuned ? "open" : "refused", after_a_restart(left.running))
                                  : left.with("open", is_tuned ? UNFINISHED : left.reason);
  if (verdict.reason.empty()) record.forget();
  else record.write(verdict.text());
  return verdict;
}

}  // namespace

// A damaged one is as none.
Verdict Verdict::parse(const std::string& text) {
  Verdict found;
  size_t end = text.find('\n');
  std::istringstream head(text.substr(0, end));
  if (!(head >> found.program >> found.cores >> found.clock_mhz)) return {};
  if (std::string load; head >> found.running) {
    head >> load >> found.boot;
    if (!after_a_restart(found.running += " " + load)) return {};
  }
  bool known = std::set<std::string>{"open", "tuned", "serial", "refused"}.count(found.program);
  if (!known || found.cores < 1 || found.cores > 64 || found.clock_mhz < 0) return {};
  if (end != std::string::npos) found.reason = text.substr(end + 1);
  return found;
}

std::string Verdict::text() const {
  std::string head = program + " " + std::to_string(cores) + " " + std::to_string(clock_mhz);
  return head + (running.empty() ? "" : " " + running + " " + boot) + "\n" + reason;
}

bool Marker::put(const char* load) const {
  Verdict marked = known;
  marked.running = program + " " + load, marked.boot = boot_id();
  return record.write(marked.text());
}

Verdict recalled(const Record& record) {
  Verdict left = Verdict::parse(record.read());
  return left.running.empty() ? left : concluded(record, left, left.boot.empty() || left.boot != boot_id());
}

Verdict stopping_tidily(const Record& record, const std::function<Verdict()>& work) try {
  return work();
} catch (...) {
  if (Verdict left = Verdict::parse(record.read()); !left.running.empty()) concluded(record, left, false);
  throw;
}

}  // namespace offload::board
