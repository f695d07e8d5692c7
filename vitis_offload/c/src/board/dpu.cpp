#include "board/dpu.hpp"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <regex>
#include <vart/runner.hpp>
#include <xir/graph/graph.hpp>

#include "board/board.hpp"
#include "error.hpp"

namespace offload {
namespace {

// What all the models of a process share, as they share VART.
struct {
  std::mutex lock;
  std::vector<uint64_t> fingerprints;  // as last seen: once VART runs here, no tool can look again
  unsigned runners_made = 0;
} process;

[[noreturn]] void wrong_fingerprint(const Manifest& manifest, uint64_t board) {
  fail(OFFLOAD_WRONG_FINGERPRINT, std::hex, std::showbase, "Wrong fingerprint: the bundle is for ",
       manifest.fingerprint, ", and this board's DPU is ", board, ". Build it again with --target ", board);
}

uint64_t needed_memory(const Manifest& manifest) {
  uint64_t bytes = 0;
  for (const Subgraph& subgraph : manifest.subgraphs) bytes += subgraph.shared_bytes + subgraph.runner_bytes;
  return bytes;
}

[[noreturn]] void out_of_memory(const Manifest& manifest) {
  fail(OFFLOAD_OUT_OF_MEMORY, "There is too little contiguous memory for the DPU. This bundle needs ",
       needed_memory(manifest) / 1024, " kB for its first session, and CmaFree is ",
       board::memory().value_or(board::Memory{}).free / 1024,
       " kB. Close other models, start fewer sessions, or raise the kernel's cma= size.");
}

[[noreturn]] void explain(const std::string& said, const Manifest& manifest) {
  if (auto board = board::numbers_after("dpu_fingerprint", said); !board.empty()) wrong_fingerprint(manifest, board[0]);
  auto says = [&](const char* form) { return std::regex_search(said, std::regex(form, std::regex::icase)); };
  const char* cause = says("time.?out|timed out|run dpu failed") ? "The DPU timed out."
                      : says("permission denied|cannot open (/dev/|file: /tmp/DPU)")
                          ? "VART may not open the DPU. Run as root."
                          : nullptr;
  if (!cause && says("alloc|out of memory")) out_of_memory(manifest);
  fail(OFFLOAD_DPU_FAILED, cause ? cause : "VART failed. Is the DPU loaded, and are you root?", " VART said:\n",
       said.substr(0, std::min<size_t>(said.find("***"), 2000)));
}

const xir::Subgraph* dpu_subgraph(xir::Graph& graph, const Subgraph& spec, uint64_t fingerprint) {
  for (const xir::Subgraph* child : graph.get_root_subgraph()->children_topological_sort()) {
    if (child->has_attr("dpu_fingerprint") && child->get_attr<uint64_t>("dpu_fingerprint") == fingerprint) return child;
  }
  fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: ", spec.file, " has no subgraph for its fingerprint.");
}

}  // namespace

// Shows the caller's memory to VART, which copies it to and from the DPU's.
class DpuRunner::Buffer : public vart::TensorBuffer {
 public:
  // `first` is the place of the first of these ports among a run's tensors.
  Buffer(const xir::Tensor* tensor, const std::vector<Port>& ports, size_t first) : TensorBuffer(tensor) {
    auto port = std::find_if(ports.begin(), ports.end(), [&](auto& port) { return port.name == tensor->get_name(); });
    if (port == ports.end() || element_count(port->shape) != size_t(tensor->get_element_num())) {
      fail(OFFLOAD_BAD_BUNDLE, "VART reports the tensor ", tensor->get_name(),
           ", which the manifest lacks at that size.");
    }
    place_ = first + (port - ports.begin());
  }

  vart::TensorBuffer* showing(const std::vector<int8_t*>& tensors) {
    bytes_ = tensors.at(place_);
    return this;
  }

  std::pair<uint64_t, size_t> data(const std::vector<int32_t> index) override {
    std::vector<int32_t> shape = get_tensor()->get_shape();
    size_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); axis++)
      offset = offset * shape[axis] + (axis < index.size() ? index[axis] : 0);
    return {reinterpret_cast<uintptr_t>(bytes_ + offset), get_tensor()->get_element_num() - offset};
  }

 private:
  size_t place_;
  int8_t* bytes_ = nullptr;
};

DpuRunner::DpuRunner(std::unique_ptr<vart::Runner> runner, const Subgraph& subgraph)
    : runner_(std::move(runner)), subgraph_(subgraph) {
  if (!runner_) fail(OFFLOAD_DPU_FAILED, "VART made no runner for ", subgraph.name, ".");
  for (auto tensor : runner_->get_input_tensors())
    inputs_.push_back(std::make_unique<Buffer>(tensor, subgraph.inputs, 0));
  for (auto tensor : runner_->get_output_tensors()) {
    outputs_.push_back(std::make_unique<Buffer>(tensor, subgraph.outputs, subgraph.inputs.size()));
  }
  if (inputs_.size() != subgraph.inputs.size() || outputs_.size() != subgraph.outputs.size()) {
    fail(OFFLOAD_BAD_BUNDLE, "The manifest lists tensors of ", subgraph.name, " that VART does not report.");
  }
}

DpuRunner::DpuRunner(DpuRunner&&) noexcept = default;
DpuRunner::~DpuRunner() = default;

void DpuRunner::run(const std::vector<int8_t*>& tensors) {
  std::vector<vart::TensorBuffer*> inputs, outputs;
  for (auto& buffer : inputs_) inputs.push_back(buffer->showing(tensors));
  for (auto& buffer : outputs_) outputs.push_back(buffer->showing(tensors));
  auto [job, status] = runner_->execute_async(inputs, outputs);
  if (status == 0) status = runner_->wait(int(job), -1);
  if (status != 0)
    fail(OFFLOAD_DPU_FAILED, "VART returned status ", status, " for ", subgraph_.name, ". Reset the DPU.");
}

Dpu::Dpu(const Bundle& bundle)
    : bundle_(bundle), manifest_(bundle.manifest()), cores_(manifest_.cores), next_turn_(manifest_.subgraphs.size()) {
  std::lock_guard<std::mutex> guard(process.lock);
  if (!manifest_.subgraphs.empty()) check_the_board();
  read_graphs();
}

Dpu::~Dpu() = default;

void Dpu::read_graphs() {
  for (const Subgraph& spec : manifest_.subgraphs) graphs_.push_back(xir::Graph::deserialize(bundle_.file(spec.file)));
}

void Dpu::check_the_board() {
  pid_t holder = board::holder();
  if (holder && holder != getpid()) {
    std::string command = board::text_of("/proc/" + std::to_string(holder) + "/cmdline").substr(0, 120);
    std::replace(command.begin(), command.end(), '\0', ' ');
    fail(OFFLOAD_DPU_BUSY, "Another process holds the DPU: process ", holder, " (", command,
         "). VART serves one process at a time, for as long as that has a model loaded.");
  }
  if (!holder) process.fingerprints = board::fingerprints();
  for (uint64_t fingerprint : process.fingerprints) {
    if (fingerprint != manifest_.fingerprint) wrong_fingerprint(manifest_, fingerprint);
  }
  auto pool = board::memory();
  bool doubtful = process.fingerprints.empty() || (pool && pool->free < needed_memory(manifest_));
  if (doubtful && !holder) try_in_a_child();  // a child would wait for our own lock
  if (!process.fingerprints.empty()) cores_ = int(process.fingerprints.size());
}

// All the runners of one session, for their memory; and one run, at which VART checks the fingerprint.
void Dpu::try_in_a_child() {
  auto crash = board::crash_of([&] {
    read_graphs();
    std::vector<DpuRunner> runners = runners_in_turn();
    const Subgraph& subgraph = manifest_.subgraphs[smallest()];
    std::vector<std::vector<int8_t>> zeros;
    std::vector<int8_t*> tensors;
    for (const auto* ports : {&subgraph.inputs, &subgraph.outputs}) {
      for (const Port& port : *ports) tensors.push_back(zeros.emplace_back(element_count(port.shape)).data());
    }
    runners[smallest()].run(tensors);
  });
  if (crash) explain(*crash, manifest_);
  if (process.fingerprints.empty()) process.fingerprints.assign(manifest_.cores, manifest_.fingerprint);
}

size_t Dpu::smallest() const {
  const auto& all = manifest_.subgraphs;
  return std::min_element(all.begin(), all.end(), [](auto& a, auto& b) { return a.cycles < b.cycles; }) - all.begin();
}

DpuRunner Dpu::new_runner(size_t index) {
  const Subgraph& spec = manifest_.subgraphs[index];
  auto pool = board::memory();
  if (pool && pool->reachable < spec.runner_bytes + (next_turn_[index] ? 0 : spec.shared_bytes))
    out_of_memory(manifest_);
  auto runner = vart::Runner::create_runner(dpu_subgraph(*graphs_[index], spec, manifest_.fingerprint), "run");
  process.runners_made++;
  return DpuRunner(std::move(runner), spec);
}

// VART deals runners out to the cores in turn. Make and drop some, until the turn is each subgraph's next.
std::vector<DpuRunner> Dpu::runners_in_turn() {
  std::vector<DpuRunner> runners;
  for (size_t index = 0; index < manifest_.subgraphs.size(); index++) {
    unsigned turn = next_turn_[index].value_or(process.runners_made);
    while (process.runners_made % cores_ != turn % cores_) new_runner(smallest());
    runners.push_back(new_runner(index));
    next_turn_[index] = turn + 1;
  }
  return runners;
}

std::vector<DpuRunner> Dpu::new_runners() {
  std::lock_guard<std::mutex> guard(process.lock);
  return runners_in_turn();
}

}  // namespace offload
