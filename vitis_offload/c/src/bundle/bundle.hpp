// A bundle on disk. Opening it checks every file that running needs, so that nothing damaged reaches VART or TVM.
#pragma once

#include "bundle/manifest.hpp"

namespace offload {

class Bundle {
 public:
  explicit Bundle(const std::string& folder);

  // The path of a file that was checked.
  std::string file(const std::string& name) const;
  bool has(const std::string& name) const;
  const std::string& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

 private:
  void check(const std::string& name, const std::string& digest) const;

  std::string folder_;
  Manifest manifest_;
};

}  // namespace offload
