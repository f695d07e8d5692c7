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
#include <fstream>
#include <map>
#include <regex>

#include "error.hpp"

namespace offload::board {
namespace {

constexpr unsigned kToolSeconds = 60;
constexpr char kSurvived = '\4';  // the child's last byte. A program that ignores SIGCHLD gets no exit status.

// A stand-in board keeps its files under OFFLOAD_SYSTEM_ROOT.
std::string system_path(const std::string& name) {
  const char* root = std::getenv("OFFLOAD_SYSTEM_ROOT");
  return (root ? root : "") + name;
}

[[noreturn]] void be_the_child(const std::function<void()>& work, int output, unsigned seconds) {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int number : {SIGABRT, SIGALRM, SIGSEGV}) std::signal(number, SIG_DFL);
  alarm(seconds);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  try {
    work();
  } catch (...) {  // the parent will meet the same exception, and survive it
  }
  _exit(write(output, &kSurvived, 1) != 1);
}

}  // namespace

std::vector<uint64_t> numbers_after(const std::string& word, const std::string& text) {
  const std::regex form("\\b" + word + R"(["':=\s]{1,64}0x([0-9a-f]{1,16})\b)", std::regex::icase);
  std::vector<uint64_t> numbers;
  for (std::sregex_iterator found(text.begin(), text.end(), form), end; found != end; ++found) {
    if (uint64_t number = std::stoull((*found)[1], nullptr, 16)) numbers.push_back(number);
  }
  return numbers;
}

std::vector<uint64_t> fingerprints() {
  for (auto [tool, verb] : {std::pair<const char*, const char*>{"xdputil", "query"}, {"show_dpu", nullptr}}) {
    auto said = crash_of([tool = tool, verb = verb] { execlp(tool, tool, verb, nullptr); }, kToolSeconds);
    if (auto found = numbers_after("fingerprint", said.value_or("")); !found.empty()) return found;
  }
  return {};
}

bool is_zynq() { return text_of(system_path("/proc/device-tree/compatible")).find("xlnx") != std::string::npos; }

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

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Into a file, since whatever a hung tool has started would keep a pipe open.
std::optional<std::string> crash_of(const std::function<void()>& work, unsigned seconds) {
  int output = memfd_create("output", MFD_CLOEXEC);
  std::fflush(nullptr);
  pid_t child = output < 0 ? -1 : fork();
  if (child == 0) be_the_child(work, output, seconds);
  while (child > 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  std::string said = text_of("/proc/self/fd/" + std::to_string(output));
  close(output);
  if (child < 0) fail(OFFLOAD_FAILED, "Could not start a process in which to try the DPU.");
  if (!said.empty() && said.back() == kSurvived) return std::nullopt;
  return said;
}

}  // namespace offload::board
