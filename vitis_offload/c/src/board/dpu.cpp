// The DPU, through VART. VART aborts the process on most faults, so this looks for them first.
#ifndef OFFLOAD_DESK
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

// Shows the caller's memory to VART, which copies it to and from the DPU's.
class Buffer : public vart::TensorBuffer {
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

struct VartRunner {
  std::unique_ptr<vart::Runner> runner;
  const Subgraph& subgraph;
  std::vector<std::unique_ptr<Buffer>> inputs, outputs;  // in VART's order

  VartRunner(std::unique_ptr<vart::Runner> made, const Subgraph& subgraph)
      : runner(std::move(made)), subgraph(subgraph) {
    if (!runner) fail(OFFLOAD_DPU_FAILED, "VART made no runner for ", subgraph.name, ".");
    for (auto tensor : runner->get_input_tensors())
      inputs.push_back(std::make_unique<Buffer>(tensor, subgraph.inputs, 0));
    for (auto tensor : runner->get_output_tensors()) {
      outputs.push_back(std::make_unique<Buffer>(tensor, subgraph.outputs, subgraph.inputs.size()));
    }
    if (inputs.size() != subgraph.inputs.size() || outputs.size() != subgraph.outputs.size()) {
      fail(OFFLOAD_BAD_BUNDLE, "The manifest lists tensors of ", subgraph.name, " that VART does not report.");
    }
  }

  void run(const std::vector<int8_t*>& tensors) {
    std::vector<vart::TensorBuffer*> given, wanted;
    for (auto& buffer : inputs) given.push_back(buffer->showing(tensors));
    for (auto& buffer : outputs) wanted.push_back(buffer->showing(tensors));
    auto [job, status] = runner->execute_async(given, wanted);
    if (status == 0) status = runner->wait(int(job), -1);
    if (status != 0)
      fail(OFFLOAD_DPU_FAILED, "VART returned status ", status, " for ", subgraph.name, ". Reset the DPU.");
  }
};

}  // namespace

struct Dpu::State {
  void read_graphs();
  void check_the_board();
  void try_in_a_child();
  std::vector<DpuRunner> runners_in_turn();
  DpuRunner new_runner(size_t index);
  size_t smallest() const;

  const Bundle& bundle_;
  const Manifest& manifest_ = bundle_.manifest();
  int cores_ = manifest_.cores;
  std::vector<std::unique_ptr<xir::Graph>> graphs_{};  // a runner points into its graph without owning it
  std::vector<std::optional<unsigned>> next_turn_ =
      decltype(next_turn_)(manifest_.subgraphs.size());  // for each subgraph that has a runner
};

Dpu::Dpu(const Bundle& bundle) : state_(new State{bundle}) {
  std::lock_guard<std::mutex> guard(process.lock);
  if (!bundle.manifest().subgraphs.empty()) state_->check_the_board();
  state_->read_graphs();
}

Dpu::~Dpu() = default;
int Dpu::cores() const { return state_->cores_; }
bool Dpu::is_hardware() { return board::is_zynq(); }

void Dpu::State::read_graphs() {
  for (const Subgraph& spec : manifest_.subgraphs) graphs_.push_back(xir::Graph::deserialize(bundle_.file(spec.file)));
}

void Dpu::State::check_the_board() {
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
void Dpu::State::try_in_a_child() {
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

size_t Dpu::State::smallest() const {
  const auto& all = manifest_.subgraphs;
  return std::min_element(all.begin(), all.end(), [](auto& a, auto& b) { return a.cycles < b.cycles; }) - all.begin();
}

DpuRunner Dpu::State::new_runner(size_t index) {
  const Subgraph& spec = manifest_.subgraphs[index];
  auto pool = board::memory();
  if (pool && pool->reachable < spec.runner_bytes + (next_turn_[index] ? 0 : spec.shared_bytes))
    out_of_memory(manifest_);
  auto runner = vart::Runner::create_runner(dpu_subgraph(*graphs_[index], spec, manifest_.fingerprint), "run");
  process.runners_made++;
  return {[own = std::make_shared<VartRunner>(std::move(runner), spec)](auto& tensors) { own->run(tensors); }};
}

// VART deals runners out to the cores in turn. Make and drop some, until the turn is each subgraph's next.
std::vector<DpuRunner> Dpu::State::runners_in_turn() {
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
  return state_->runners_in_turn();
}

}  // namespace offload
#endif
