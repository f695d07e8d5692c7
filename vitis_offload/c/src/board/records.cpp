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

std::string Record::read() const {
  for (const std::string& folder : folders_) {
    if (std::string text = text_of(folder + "/" + name_); !text.empty()) return text;
  }
  return {};
}

bool Record::write(const std::string& text) const {
  fs::path path = fs::path(own_) / name_, part = fs::path(path).replace_extension(".part");
  return !own_.empty() && (std::ofstream(part) << text << std::flush) && synced(part) &&
         rename(part.c_str(), path.c_str()) == 0 && synced(own_) && synced(own_ + "/..") && lasts_;
}

void Record::forget() const {
  for (const std::string& folder : folders_) unlink((folder + "/" + name_).c_str());
}

}  // namespace offload::board
