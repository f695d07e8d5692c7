#include "board/faults.hpp"

#include <unistd.h>

#include <algorithm>

#include "board/board.hpp"

namespace offload::board {
namespace {

constexpr char kLoadTheDpu[] =
    "On PYNQ, load the overlay after each boot, in bash, as root:\n"
    "  source /etc/profile.d/pynq_venv.sh\n"
    "  python3 -c 'from pynq_dpu import DpuOverlay; DpuOverlay(\"dpu.bit\")'\n"
    "  echo 'firmware: /usr/lib/dpu.xclbin' > /etc/vart.conf\n"
    "On a Kria, `xmutil loadapp` can load a DPU app instead.";
constexpr char kHung[] = "cannot execute buffer|resource deadlock|KDS is in bad state";

std::string memory_advice(const Manifest& manifest) {
  uint64_t bytes = 0;
  for (const Subgraph& subgraph : manifest.subgraphs) {
    bytes += subgraph.shared_bytes + subgraph.core_bytes + subgraph.runner_bytes;
  }
  return "There is too little contiguous memory for the DPU. This bundle needs " + std::to_string(bytes / 1024) +
         " kB for its first session, and CmaFree is " + std::to_string(memory().value_or(Memory{}).free / 1024) +
         " kB. Close other models, start fewer sessions, or raise the kernel's cma= size.";
}

std::string for_a_shell(const std::string& word) {
  if (!word.empty() && matches(R"([^\w@%+=:,./-])", word).empty()) return word;
  std::string text = "'";
  for (char letter : word) text += letter == '\'' ? std::string(R"('"'"')") : std::string(1, letter);
  return text + "'";
}

std::string ending(const std::string& text, size_t size) {
  return text.substr(text.size() - std::min(size, text.size()));
}

}  // namespace

TooLittleMemory::TooLittleMemory(const Manifest& manifest) : Error(OFFLOAD_OUT_OF_MEMORY, memory_advice(manifest)) {}

std::string recovery() {
  const char* way = is_vivado_flow()
                        ? "write the DPU's name to `unbind` and then to `bind`, in /sys/bus/platform/drivers/xlnx-dpu"
                    : is_pynq()              ? "run `rmmod zocl; modprobe zocl`, and then load the overlay"
                    : has("/usr/bin/xmutil") ? "run `xmutil unloadapp`, and then `xmutil loadapp`"
                                             : nullptr;
  std::string reload =
      is_pynq() || has("/usr/bin/xmutil") ? " After the reboot, load the DPU's overlay or app before anything else." : "";
  return "Reboot the board: a hang locks every core, for every process, and loading the overlay again does not clear "
         "it." +
         reload + (way ? " Without a reboot, it may be enough to " + std::string(way) + "." : "");
}

std::string build_command(const Manifest& manifest, uint64_t fingerprint) {
  std::ostringstream command;
  command << (manifest.command.empty() ? "offload build MODEL" : "offload");
  for (const std::string& word : manifest.command) command << " " << for_a_shell(word);
  command << " --target 0x" << std::hex << fingerprint;
  return command.str();
}

bool is_held_by_us() {
  pid_t process = holder();
  if (!process || process == getpid()) return process;
  std::string command = text_of("/proc/" + std::to_string(process) + "/cmdline").substr(0, 120);
  std::replace(command.begin(), command.end(), '\0', ' ');
  fail(OFFLOAD_DPU_BUSY, "Another process holds the DPU: process ", process, " (", command,
       "). VART serves one process at a time, for as long as that has a model loaded.");
}

void wrong_fingerprint(const Manifest& manifest, uint64_t board) {
  fail(OFFLOAD_WRONG_FINGERPRINT, std::hex, std::showbase, "Wrong fingerprint: the bundle is for ",
       manifest.fingerprint, ", and this board's DPU is ", board, ". Build for this board with:\n  ",
       build_command(manifest, board));
}

void no_overlay() {
  fail(OFFLOAD_DPU_FAILED, "No DPU is loaded in the FPGA, and starting VART now could freeze the board. ", kLoadTheDpu,
       "\nIf you loaded one in another way, set OFFLOAD_DPU_IS_LOADED=1.");
}

void hung(const std::string& sign) {
  fail(OFFLOAD_DPU_HUNG, "The DPU is still hung from an earlier run. ", sign, "\n", recovery());
}

void explain(const std::string& log, const Manifest& manifest, bool timed_out) {
  const std::string said = ending(log.substr(0, log.rfind("*** Check failure")), 2000);
  auto says = [&](const char* form) { return !matches(form, said).empty(); };
  for (auto& code : matches(R"(dpu_fingerprint 0x([0-9a-f]{1,16})\b)", said)) {
    wrong_fingerprint(manifest, std::stoull(code, nullptr, 16));
  }
  if (says("time.?out|timed out|run dpu failed") || (timed_out && !says(kHung))) {
    auto counters = matches("LSTART .*", said);
    throw Timeout("The DPU timed out: it did not finish the program.\n" +
                  (counters.empty() ? "" : "Its counters: " + counters.back() + "\n") + recovery());
  }
  if (!matches(kHung, said.empty() ? ending(tool_output("dmesg"), 1000) : said).empty()) {
    hung("Its driver refuses all work.");
  }
  if (says("permission denied|cannot open (/dev/|file: /tmp/DPU)")) {
    fail(OFFLOAD_DPU_FAILED, "VART may not open the DPU. Run as root. It said:\n", said);
  }
  if (says("alloc|out of memory")) fail(OFFLOAD_OUT_OF_MEMORY, memory_advice(manifest));
  if (said.empty()) {
    fail(OFFLOAD_DPU_FAILED,
         "VART failed, and said why on stderr. Start the program again: it will examine the board.");
  }
  fail(OFFLOAD_DPU_FAILED, "VART failed, and said: ", said, "\nIs the DPU loaded, and are you root? ", kLoadTheDpu);
}

}  // namespace offload::board
