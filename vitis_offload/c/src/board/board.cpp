#include "board/board.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>

#include "error.hpp"

namespace offload::board {
namespace {

constexpr unsigned kToolSeconds = 60;

[[noreturn]] void be_the_child(const std::function<void()>& work, int output, unsigned seconds) noexcept {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int number : {SIGALRM, SIGSEGV, SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
  alarm(seconds);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  work();
  _exit(0);
}

}  // namespace

std::string setting(const char* name) { return std::getenv(name) ? std::getenv(name) : ""; }

std::string system_path(const std::string& name) { return setting("OFFLOAD_SYSTEM_ROOT") + name; }

bool has(const std::string& name) { return access(system_path(name).c_str(), F_OK) == 0; }

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::vector<std::string> matches(const std::string& form, const std::string& text) {
  const std::regex pattern(form, std::regex::icase);
  std::vector<std::string> groups;
  for (std::sregex_iterator found(text.begin(), text.end(), pattern), end; found != end; ++found) {
    groups.push_back((*found)[found->size() - 1]);
  }
  return groups;
}

// Into a file, since whatever a hung tool has started would keep a pipe open.
std::string output_of(const std::function<void()>& work, unsigned seconds) {
  int output = memfd_create("output", MFD_CLOEXEC);
  std::fflush(nullptr);
  pid_t child = output < 0 ? -1 : fork();
  if (child == 0) be_the_child(work, output, seconds);
  while (child > 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  std::string said = text_of("/proc/self/fd/" + std::to_string(output));
  close(output);
  if (child < 0) fail(OFFLOAD_FAILED, "Could not start a process in which to try the DPU.");
  return said;
}

std::string tool_output(const char* tool, const char* argument) {
  return output_of([&] { execlp(tool, tool, argument, nullptr); }, kToolSeconds);
}

Cores query_cores() {
  for (auto [tool, argument] : {std::pair<const char*, const char*>{"xdputil", "query"}, {"show_dpu", nullptr}}) {
    std::string said = tool_output(tool, argument);
    Cores cores;
    for (auto& code : matches(R"(\bfingerprint["':=\s]{1,64}0x([0-9a-f]{1,16})\b)", said)) {
      if (uint64_t fingerprint = std::stoull(code, nullptr, 16)) cores.fingerprints.push_back(fingerprint);
    }
    for (auto& mhz : matches(R"(DPU Frequency \(MHz\)["':=\s]{1,64}(1?\d{1,3})\b)", said)) {
      if (!cores.clock_mhz) cores.clock_mhz = std::stoi(mhz);
    }
    if (!cores.fingerprints.empty()) return cores;
  }
  return {};
}

bool is_zynq() { return text_of(system_path("/proc/device-tree/compatible")).find("xlnx") != std::string::npos; }

bool is_pynq() { return has("/etc/profile.d/pynq_venv.sh"); }

bool is_vivado_flow() { return has("/dev/dpu"); }

std::string firmware() {
  if (std::string chosen = setting("XLNX_VART_FIRMWARE"); !chosen.empty()) return chosen;
  auto named = matches(R"(firmware:\s*(\S+))", text_of(system_path("/etc/vart.conf")));
  return named.empty() ? "/usr/lib/dpu.xclbin" : named[0];
}

// PYNQ tells the driver what an overlay holds. `xmutil loadapp` does not, but names its app in the device tree.
bool lacks_its_overlay() {
  if (!is_pynq() || is_vivado_flow() || setting("OFFLOAD_DPU_IS_LOADED") == "1") return false;
  std::error_code ignored;
  for (auto& device : std::filesystem::directory_iterator(system_path("/sys/bus/platform/devices"), ignored)) {
    for (const char* list : {"ip_layout", "kds_custat_raw"}) {
      if (!matches("dpu", text_of(device.path() / list)).empty()) return false;
    }
  }
  auto stem = [](const std::string& path) {
    std::string name = std::filesystem::path(path.c_str()).filename();
    return name.substr(0, name.find('.'));
  };
  return stem(text_of(system_path("/proc/device-tree/fpga-full/firmware-name"))) != stem(firmware());
}

std::string boot_id() {
  std::string id;
  std::ifstream(system_path("/proc/sys/kernel/random/boot_id")) >> id;
  return id;
}

double timeout_seconds() {
  if (is_vivado_flow()) {
    std::string seconds = text_of(system_path("/sys/module/xlnx_dpu/parameters/timeout"));
    return seconds.empty() ? 5 : std::atof(seconds.c_str());
  }
  const char* milliseconds = std::getenv("XLNX_DPU_TIMEOUT");
  return milliseconds && *milliseconds ? std::atof(milliseconds) / 1000 : 10;
}

// To open and close the lock's file here would drop a lock of our own.
pid_t holder() {
  struct stat file;
  if (stat(system_path("/tmp/DPU_0").c_str(), &file)) return 0;
  std::ifstream locks("/proc/locks");
  for (std::string line; std::getline(locks, line);) {
    int process;
    unsigned device_major, device_minor;
    unsigned long long inode;
    if (std::sscanf(line.c_str(), "%*d: POSIX %*s %*s %d %x:%x:%llu", &process, &device_major, &device_minor, &inode) ==
            4 &&
        makedev(device_major, device_minor) == file.st_dev && inode == file.st_ino) {
      return process;
    }
  }
  return 0;
}

std::optional<Memory> memory() {
  std::map<std::string, uint64_t> bytes;
  std::ifstream listing(system_path("/proc/meminfo"));
  for (std::string name, rest; listing >> name && std::getline(listing, rest);) {
    bytes[name] = 1024 * std::strtoull(rest.c_str(), nullptr, 10);
  }
  uint64_t total = bytes["CmaTotal:"], free = bytes["CmaFree:"];
  if (!total) return std::nullopt;
  return Memory{total, free, std::min(total, free + bytes["Cached:"])};
}

}  // namespace offload::board
