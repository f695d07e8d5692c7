#include "bundle/bundle.hpp"

#include <filesystem>
#include <fstream>

#include "bundle/sha256.hpp"
#include "error.hpp"

namespace offload {
namespace {

namespace fs = std::filesystem;
constexpr uintmax_t kLargestManifest = 16 << 20;

bool starts_with(const std::string& text, const std::string& start) {
  return text.compare(0, start.size(), start) == 0;
}

// Read only until the bundle has proved itself on a board, and so checked only when read.
bool is_for_the_proof(const std::string& name) { return name == "golden.npz" || starts_with(name, "proof/"); }

// A product may ship these alone, with those. The rest of a bundle is for Python, or for the compiler of this library.
bool is_used(const std::string& name) {
  return starts_with(name, "cpu/") || (fs::path(name).extension() == ".xmodel" && !fs::path(name).has_parent_path());
}

}  // namespace

Bundle::Bundle(const std::string& folder) {
  std::error_code error;
  folder_ = fs::canonical(folder, error);
  std::string path = folder + "/manifest.json";
  uintmax_t size = error ? 0 : fs::file_size(path, error);
  std::ifstream stream;
  if (!error) stream.open(path, std::ios::binary);
  if (!stream.is_open()) fail(OFFLOAD_BAD_BUNDLE, folder, " is not a bundle: it has no readable manifest.json.");
  std::string text(std::min(size, kLargestManifest), '\0');
  stream.read(text.data(), text.size());
  manifest_ = parse_manifest(text, path);
  for (const auto& [name, digest] : manifest_.files) {
    if (is_used(name)) check(name, digest);
  }
}

void Bundle::check(const std::string& name, const std::string& digest) const {
  std::error_code error;
  std::string path = folder_ + "/" + name, real = fs::canonical(path, error);
  if (error || !fs::is_regular_file(real, error)) {
    fail(OFFLOAD_BAD_BUNDLE, path, " is missing from the bundle. Copy the whole bundle again.");
  }
  if (!starts_with(real, fs::path(folder_) / "")) fail(OFFLOAD_BAD_BUNDLE, path, " lies outside the bundle.");
  std::ifstream stream(real, std::ios::binary);
  if (!stream) fail(OFFLOAD_BAD_BUNDLE, path, " cannot be read.");
  if (sha256(stream) != digest) {
    fail(OFFLOAD_BAD_BUNDLE, path, " is truncated or damaged: its checksum differs from the manifest's. ",
         "Copy the bundle again.");
  }
}

std::string Bundle::file(const std::string& name) const {
  if (!(is_used(name) || is_for_the_proof(name)) || !manifest_.files.count(name)) {
    fail(OFFLOAD_BAD_BUNDLE, folder_, " lists no ", name,
         ". It is damaged, or was built for another kind of computer.");
  }
  if (is_for_the_proof(name)) check(name, manifest_.files.at(name));
  return folder_ + "/" + name;
}

bool Bundle::has(const std::string& name) const {
  std::error_code error;
  return manifest_.files.count(name) && fs::exists(folder_ + "/" + name, error);
}

}  // namespace offload
