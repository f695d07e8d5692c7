#include "board/board.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>

#include "error.hpp"

namespace offload::board {
namespace {

constexpr unsigned kChildSeconds = 120;
constexpr char kSurvived = '\4';  // the child's last byte. A program that ignores SIGCHLD gets no exit status.

// A stand-in board keeps its files under OFFLOAD_SYSTEM_ROOT.
std::string system_path(const std::string& name) {
  const char* root = std::getenv("OFFLOAD_SYSTEM_ROOT");
  return (root ? root : "") + name;
}

std::string read_all(int descriptor) {
  std::string text;
  char chunk[4096];
  for (ssize_t size; (size = read(descriptor, chunk, sizeof chunk)) != 0;) {
    if (size > 0) text.append(chunk, size);
    else if (errno != EINTR) break;
  }
  return text;
}

std::string tool_output(const char* command) {
  FILE* pipe = popen(command, "re");
  if (!pipe) return "";
  std::string text = read_all(fileno(pipe));
  pclose(pipe);
  return text;
}

[[noreturn]] void be_the_child(const std::function<void()>& work, int output) {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int number : {SIGABRT, SIGALRM, SIGSEGV}) std::signal(number, SIG_DFL);
  alarm(kChildSeconds);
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
  std::vector<uint64_t> numbers;
  for (size_t at = 0; (at = text.find(word, at)) != std::string::npos;) {
    at = std::min(text.find_first_not_of("\":= ", at + word.size()), text.size());
    uint64_t number = text.compare(at, 2, "0x") == 0 ? std::strtoull(&text[at], nullptr, 16) : 0;
    if (number) numbers.push_back(number);
  }
  return numbers;
}

std::vector<uint64_t> fingerprints() {
  for (const char* command : {"show_dpu 2>/dev/null </dev/null", "xdputil query 2>/dev/null </dev/null"}) {
    if (auto found = numbers_after("fingerprint", tool_output(command)); !found.empty()) return found;
  }
  return {};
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

std::optional<std::string> crash_of(const std::function<void()>& work) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) fail(OFFLOAD_FAILED, "Could not make a pipe: ", std::strerror(errno));
  std::fflush(nullptr);
  pid_t child = fork();
  if (child == 0) be_the_child(work, ends[1]);
  close(ends[1]);
  std::string said = read_all(ends[0]);
  close(ends[0]);
  if (child < 0) fail(OFFLOAD_FAILED, "Could not start a process in which to try the DPU.");
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  if (!said.empty() && said.back() == kSurvived) return std::nullopt;
  return said;
}

}  // namespace offload::board
