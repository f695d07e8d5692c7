#include "vm.hpp"

#include <dlfcn.h>
#include <sys/stat.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>

#include <mutex>

#include "error.hpp"

namespace offload {
namespace {

namespace ffi = tvm::ffi;
constexpr int kPooledAllocator = 2;
std::mutex binding;  // handlers pass through TVM's global registry while a VM is made

// The loader caches libraries by name, which would hide a bundle replaced in place. Spell each file's name uniquely.
ffi::Module load_module(const std::string& path) {
  struct stat file{};
  stat(path.c_str(), &file);
  std::string spelling = "/";
  uint64_t identity = file.st_ino ^ uint64_t(file.st_mtime) << 20;
  for (; identity; identity >>= 1) spelling += identity & 1 ? "./" : "/";
  // Our libraries name no dependencies, and this one may have been loaded as a plug-in, with its own kept local.
  for (const char* needed : {"libm.so.6", "libtvm_ffi.so", "libtvm_runtime.so"})
    dlopen(needed, RTLD_LAZY | RTLD_GLOBAL);
  return ffi::Module::LoadFromFile(spelling + path);
}

const char* machine([[maybe_unused]] const Manifest& manifest) {
#if defined(__x86_64__)
  if (manifest.needs_avx2 && !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) {
    fail(OFFLOAD_BAD_BUNDLE, "This bundle was built on a computer with AVX2, which this one lacks. Build it here.");
  }
  return "x86_64";
#else
  return "aarch64";
#endif
}

ffi::Function function_of(const ffi::Module& module, const char* name) {
  return module->GetFunction(name, false).value();
}

View view_of(const ffi::Tensor& tensor) {
  return {static_cast<const char*>(tensor.data_ptr()) + tensor.byte_offset(), ffi::DLDataTypeToString(tensor.dtype()),
          ffi::GetDataSize(tensor)};
}

std::vector<int8_t*> tensors_of(const Subgraph& subgraph, ffi::PackedArgs arguments) {
  std::vector<int8_t*> tensors;
  bool fits = size_t(arguments.size()) == subgraph.inputs.size() + subgraph.outputs.size();
  for (const auto* ports : {&subgraph.inputs, &subgraph.outputs}) {
    for (auto port = ports->begin(); fits && port != ports->end(); ++port) {
      const DLTensor* tensor = arguments[int(tensors.size())].cast<DLTensor*>();
      fits = ffi::GetDataSize(*tensor) == element_count(port->shape);
      tensors.push_back(static_cast<int8_t*>(tensor->data) + tensor->byte_offset);
    }
  }
  if (!fits) fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: the CPU part calls ", subgraph.name, " otherwise.");
  return tensors;
}

}  // namespace

struct Library {
  ffi::Module module;
};

std::shared_ptr<const Library> load_library(const Bundle& bundle, const std::string& prefix) try {
  return std::make_shared<Library>(
      Library{load_module(bundle.file("cpu/" + prefix + machine(bundle.manifest()) + ".so"))});
} catch (const ffi::Error& error) {
  fail(OFFLOAD_BAD_BUNDLE, "TVM could not load the CPU part: ", error.message());
}

struct Vm::State {
  Handler handler;
  std::optional<Error> failure;  // the VM would turn it into an error of its own
  std::optional<ffi::Module> vm;
  ffi::Function main;
  std::vector<ffi::Tensor> inputs;
  ffi::Any result;

  ffi::Function bound(const Subgraph& subgraph, size_t index) {
    return ffi::Function::FromPacked([this, &subgraph, index](ffi::PackedArgs arguments, ffi::Any*) {
      try {
        handler(index, tensors_of(subgraph, arguments));
      } catch (const Error& error) {
        failure = error;
        throw ffi::Error("RuntimeError", error.what(), "");
      }
    });
  }
};

Vm::Vm(const Library& library, const Manifest& manifest, Handler handler, bool for_frames) try
    : state_(std::make_unique<State>()) {
  state_->handler = std::move(handler);
  std::lock_guard<std::mutex> guard(binding);
  state_->vm = function_of(library.module, "vm_load_executable")().cast<ffi::Module>();
  struct Registered : std::vector<std::string> {
    ~Registered() {
      for (const std::string& name : *this) ffi::Function::RemoveGlobal(name);
    }
  } registered;
  for (size_t index = 0; index < manifest.subgraphs.size(); index++) {
    const Subgraph& subgraph = manifest.subgraphs[index];
    ffi::Function::SetGlobal(registered.emplace_back(subgraph.name), state_->bound(subgraph, index), true);
  }
  function_of(*state_->vm, "vm_initialization")(int(kDLCPU), 0, kPooledAllocator);
  auto function = (*state_->vm)->GetFunction(for_frames ? "frame" : "main", false);
  if (!function) fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: the CPU part has no function for frames.");
  state_->main = *function;
  auto allocate = ffi::Function::GetGlobalRequired("runtime.TVMTensorAllocWithScope");
  for (TensorSpec spec : manifest.inputs) {
    if (for_frames && !manifest.input_table.empty())
      spec.shape = manifest.subgraphs[0].inputs[0].shape, spec.dtype = "int8";
    auto tensor = allocate(ffi::Shape(spec.shape), ffi::StringToDLDataType(spec.dtype), DLDevice{kDLCPU, 0}, nullptr);
    state_->inputs.push_back(tensor.cast<ffi::Tensor>());
  }
} catch (const ffi::Error& error) {
  fail(OFFLOAD_BAD_BUNDLE, "TVM could not start the CPU part: ", error.message());
}

Vm::~Vm() = default;

void* Vm::input(size_t index) { return state_->inputs.at(index).data_ptr(); }

std::vector<View> Vm::run() try {
  State& state = *state_;
  state.failure.reset();
  state.result = nullptr;
  std::vector<ffi::AnyView> arguments(state.inputs.begin(), state.inputs.end());
  state.main.CallPacked(arguments.data(), int(arguments.size()), &state.result);
  if (auto only = state.result.as<ffi::Tensor>()) return {view_of(*only)};
  std::vector<View> outputs;
  for (const auto& tensor : state.result.cast<ffi::Array<ffi::Tensor>>()) outputs.push_back(view_of(tensor));
  return outputs;
} catch (const ffi::Error& error) {
  if (state_->failure) throw *state_->failure;
  fail(OFFLOAD_FAILED, "The CPU part failed: ", error.message());
}

}  // namespace offload
