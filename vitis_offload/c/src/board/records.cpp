#include "board/records.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "board/board.hpp"
#include "bundle/sha256.hpp"

namespace offload::board {
namespace {

namespace fs = std::filesystem;
constexpr size_t kTellingBytes = 4096;

std::string setting(const char* name) { return std::getenv(name) ? std::getenv(name) : ""; }

// The xclbin that VART loads.
std::string firmware() {
  if (std::string chosen = setting("XLNX_VART_FIRMWARE"); !chosen.empty()) return chosen;
  auto named = matches(R"(firmware:\s*(\S+))", text_of(system_path("/etc/vart.conf")));
  return named.empty() ? "/usr/lib/dpu.xclbin" : named[0];
}

std::string key(const Manifest& manifest) {
  std::stringstream all;
  for (const auto& [name, checksum] : manifest.files) {
    if (name == "golden.npz" || fs::path(name).extension() == ".xmodel" || name.rfind("proof/", 0) == 0)
      all << checksum;
  }
  for (const std::string& name : std::vector<std::string>{
           "proc/device-tree/model", "proc/device-tree/fpga-full/firmware-name", "proc/version",
           "usr/lib/libvart-dpu-runner.so", "usr/lib/aarch64-linux-gnu/libvart-dpu-runner.so", firmware()}) {
    char start[kTellingBytes];
    all.write(start, std::ifstream(system_path("/" + name), std::ios::binary).read(start, sizeof start).gcount());
  }
  return sha256(all).substr(0, 32);
}

std::vector<std::string> folders(const Bundle& bundle) {
  if (std::string chosen = setting("OFFLOAD_STATE"); !chosen.empty()) return {fs::absolute(chosen)};
  std::vector<std::string> all{system_path("/var/lib/vitis-offload"), bundle.folder() + "/.state"};
  if (!setting("HOME").empty()) all.insert(all.begin() + 1, setting("HOME") + "/.local/state/vitis-offload");
  return all;
}

bool is_in_memory(const std::string& folder) {
  struct statfs system{};
  statfs(folder.c_str(), &system);
  return system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
}

bool synced(const fs::path& path) {
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  bool done = fsync(descriptor) == 0;
  close(descriptor);
  return done;
}

}  // namespace

// A damaged one is as none.
Verdict Verdict::parse(const std::string& text) {
  Verdict found;
  std::istringstream stream(text);
  stream >> found.program >> found.cores >> found.clock_mhz;
  bool known = std::set<std::string>{"open", "tuned", "serial", "refused"}.count(found.program);
  if (stream.get() != '\n' || !known || found.cores < 1 || found.cores > 64) return {};
  found.reason = text.substr(text.find('\n') + 1);
  return found;
}

std::string Verdict::text() const {
  return program + " " + std::to_string(cores) + " " + std::to_string(clock_mhz) + "\n" + reason;
}

Record::Record(const Bundle& bundle) : name_(key(bundle.manifest()) + ".verdict"), folders_(folders(bundle)) {
  std::set<fs::path> seen;
  for (const std::string& folder : folders_) {
    std::error_code ignored;
    if (!lasts_) fs::create_directories(folder, ignored);
    if (!fs::is_directory(folder, ignored) || !seen.insert(fs::canonical(folder, ignored)).second) continue;
    if (!lasts_ && access(folder.c_str(), W_OK) == 0) {
      lasts_ = !is_in_memory(folder);
      if (lasts_ || own_.empty()) own_ = folder;
    }
    locks_.push_back(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
    while (flock(locks_.back(), LOCK_EX) && errno == EINTR) continue;
  }
  if (!own_.empty()) folders_.insert(folders_.begin(), own_);  // it overrules what we can only read
}

Record::~Record() {
  for (int lock : locks_) flock(lock, LOCK_UN), close(lock);
}

Verdict Record::read() const {
  for (const std::string& folder : folders_) {
    if (std::string text = text_of(folder + "/" + name_); !text.empty()) return Verdict::parse(text);
  }
  return {};
}

bool Record::write(const Verdict& verdict) const {
  fs::path path = fs::path(own_) / name_, part = fs::path(path).replace_extension(".part");
  return !own_.empty() && (std::ofstream(part) << verdict.text() << std::flush) && synced(part) &&
         rename(part.c_str(), path.c_str()) == 0 && synced(own_) && synced(own_ + "/..") && lasts_;
}

}  // namespace offload::board
