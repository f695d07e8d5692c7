// TVM's Relax virtual machine, which runs the CPU part and calls each DPU subgraph by its name.
#pragma once

#include <functional>
#include <memory>

#include "bundle/bundle.hpp"

namespace offload {

// A tensor in memory that is not its own.
struct View {
  const void* data;
  std::string dtype;
  size_t bytes;
};

// One of a bundle's libraries for this CPU, such as cpu/aarch64.so. Any number of threads may share it.
struct Library;
std::shared_ptr<const Library> load_library(const Bundle& bundle, const std::string& prefix = "");

// Answers for the subgraph of that index. It gets the inputs and then the outputs, each of its port's size.
using Handler = std::function<void(size_t subgraph, const std::vector<int8_t*>& tensors)>;

// For one thread at a time. It must not outlive its manifest.
class Vm {
 public:
  // With `for_frames` it runs the function `frame`, and not `main`.
  Vm(const Library& library, const Manifest& manifest, Handler handler, bool for_frames = false);
  ~Vm();

  // Where to put an input before a run.
  void* input(size_t index);
  // The outputs last until the next run.
  std::vector<View> run();

 private:
  struct State;  // so that only vm.cpp pays for compiling TVM's headers
  std::unique_ptr<State> state_;
};

}  // namespace offload
