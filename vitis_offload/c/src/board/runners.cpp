#include "board/runners.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vart/runner_ext.hpp>
#include <xir/graph/graph.hpp>

#include "board/board.hpp"
#include "board/calls.hpp"
#include "board/faults.hpp"

namespace offload::board {
namespace {

// What all the models of a process share, as they share VART.
std::mutex dealing;
std::atomic<unsigned> runners_made, identities;

xir::Subgraph* dpu_subgraph(xir::Graph& graph, const Subgraph& spec, uint64_t fingerprint) {
  for (xir::Subgraph* child : graph.get_root_subgraph()->children_topological_sort()) {
    if (child->has_attr("dpu_fingerprint") && child->get_attr<uint64_t>("dpu_fingerprint") == fingerprint) return child;
  }
  fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: ", spec.file, " has no subgraph for its fingerprint.");
}

void call_vart(const Manifest& manifest, unsigned owner, std::function<void()> work,
               const std::function<void()>& abandon = nullptr) try {
  protect(owner, std::move(work), abandon);
} catch (const Stopped& stop) {
  if (stop.timed_out && stop.culprit != owner) hung("That was in this process, which must start again too.");
  explain(stop.log, manifest, stop.timed_out);
} catch (const std::runtime_error& error) {
  explain(error.what(), manifest);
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

  size_t place() const { return place_; }
  void show(const std::vector<int8_t*>& tensors) { bytes_ = tensors.at(place_); }

  void look_away() {
    spare_.resize(get_tensor()->get_element_num());
    bytes_ = spare_.data();
  }

  std::pair<uint64_t, size_t> data(const std::vector<int32_t> index) override {
    std::vector<int32_t> shape = get_tensor()->get_shape();
    size_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); axis++)
      offset = offset * shape[axis] + (axis < index.size() ? index[axis] : 0);
    return {reinterpret_cast<uintptr_t>(bytes_.load() + offset), get_tensor()->get_element_num() - offset};
  }

 private:
  size_t place_;
  std::atomic<int8_t*> bytes_ = nullptr;
  std::vector<int8_t> spare_;
};

// One of the runner's own buffers, which the DPU reads or writes in place.
struct Lent {
  vart::TensorBuffer* buffer;
  size_t place;

  size_t size() const { return buffer->get_tensor()->get_element_num(); }
  int8_t* bytes() const {
    return reinterpret_cast<int8_t*>(
        buffer->data(std::vector<int32_t>(buffer->get_tensor()->get_shape().size())).first);
  }
};

struct VartRunner {
  std::shared_ptr<xir::Graph> graph;
  std::unique_ptr<vart::Runner> runner;
  std::vector<std::unique_ptr<Buffer>> buffers;
  std::vector<vart::TensorBuffer*> inputs, outputs;  // in VART's order
  std::vector<Lent> lent_inputs, lent_outputs;       // in their place, unless these are empty
  int status = 0;

  void make_buffers(const Subgraph& subgraph) {
    if (!runner) fail(OFFLOAD_DPU_FAILED, "VART made no runner for ", subgraph.name, ".");
    for (auto tensor : runner->get_input_tensors()) {
      inputs.push_back(buffers.emplace_back(std::make_unique<Buffer>(tensor, subgraph.inputs, 0)).get());
    }
    for (auto tensor : runner->get_output_tensors()) {
      outputs.push_back(buffers.emplace_back(std::make_unique<Buffer>(tensor, subgraph.outputs, inputs.size())).get());
    }
    if (inputs.size() != subgraph.inputs.size() || outputs.size() != subgraph.outputs.size()) {
      fail(OFFLOAD_BAD_BUNDLE, "The manifest lists tensors of ", subgraph.name, " that VART does not report.");
    }
  }

  std::vector<Lent> lent(const std::vector<vart::TensorBuffer*>& own) const {
    std::vector<Lent> found;
    for (vart::TensorBuffer* buffer : own) {
      for (auto& ours : buffers) {
        const xir::Tensor *a = buffer->get_tensor(), *b = ours->get_tensor();
        bool is_mapped = buffer->get_location() == vart::TensorBuffer::location_t::HOST_PHY;
        if (is_mapped && a->get_name() == b->get_name() && a->get_shape() == b->get_shape())
          found.push_back({buffer, ours->place()});
      }
    }
    return found;
  }

  // The Vivado flow's buffers may not be cached, and fitting a frame reads back what it wrote.
  void borrow_buffers() {
    auto lender = dynamic_cast<vart::RunnerExt*>(runner.get());
    if (!lender || is_vivado_flow()) return;
    auto own_inputs = lender->get_inputs(), own_outputs = lender->get_outputs();
    auto in = lent(own_inputs), out = lent(own_outputs);
    if (in.size() != inputs.size() || out.size() != outputs.size()) return;
    lent_inputs = in, lent_outputs = out, inputs = own_inputs, outputs = own_outputs;
  }

  int8_t* first_input() const {
    auto first = std::find_if(lent_inputs.begin(), lent_inputs.end(), [](const Lent& lent) { return !lent.place; });
    return first == lent_inputs.end() ? nullptr : first->bytes();
  }

  void give(const std::vector<int8_t*>& tensors) {
    for (auto& buffer : buffers) buffer->show(tensors);
    for (const Lent& lent : lent_inputs) {
      if (tensors[lent.place] != lent.bytes()) std::memcpy(lent.bytes(), tensors[lent.place], lent.size());
    }
  }

  void execute() {
    for (const Lent& lent : lent_inputs) lent.buffer->sync_for_write(0, lent.size());
    auto [job, refused] = runner->execute_async(inputs, outputs);
    status = refused ? refused : runner->wait(int(job), -1);
    for (const Lent& lent : lent_outputs) lent.buffer->sync_for_read(0, lent.size());
  }

  void take(const std::vector<int8_t*>& tensors) const {
    for (const Lent& lent : lent_outputs) std::memcpy(tensors[lent.place], lent.bytes(), lent.size());
  }
};

}  // namespace

Runners::Runners(const Bundle& bundle, const std::vector<Subgraph>& subgraphs, int cores,
                 const std::vector<std::string>& code)
    : manifest_(bundle.manifest()), subgraphs_(subgraphs), cores_(cores), identity_(identities++) {
  for (const Subgraph& spec : subgraphs) {
    programs_.push_back({xir::Graph::deserialize(bundle.file(spec.file))});
    if (code.empty()) continue;
    std::string bytes = text_of(bundle.file(code.at(programs_.size() - 1)));
    dpu_subgraph(*programs_.back().graph, spec, manifest_.fingerprint)
        ->set_attr("mc_code", std::vector<char>(bytes.begin(), bytes.end()));
  }
}

bool Runners::has_started_vart() { return runners_made; }

DpuRunner Runners::new_runner(size_t index) {
  const Subgraph& spec = subgraphs_[index];
  const Program& program = programs_[index];
  uint64_t needed =
      spec.runner_bytes + spec.core_bytes * (program.opened < cores_) + spec.shared_bytes * !program.opened;
  if (auto pool = memory(); pool && pool->reachable < needed) throw TooLittleMemory(manifest_);
  auto own = std::make_shared<VartRunner>();
  own->graph = program.graph;
  call_vart(manifest_, identity_, [own, subgraph = dpu_subgraph(*own->graph, spec, manifest_.fingerprint)] {
    own->runner = vart::Runner::create_runner(subgraph, "run");
  });
  runners_made++;
  own->make_buffers(spec);
  own->borrow_buffers();
  return {[own, &spec, &manifest = manifest_, owner = identity_](const std::vector<int8_t*>& tensors) {
            own->give(tensors);
            call_vart(
                manifest, owner, [own] { own->execute(); },
                [&] {
                  for (auto& buffer : own->buffers) buffer->look_away();
                });
            if (own->status) throw BadStatus("VART returned status " + std::to_string(own->status) + " for " + spec.name);
            own->take(tensors);
          },
          own->first_input()};
}

// VART deals runners out to the cores in turn. Make and drop some, until the turn is this subgraph's next.
DpuRunner Runners::open(size_t index) {
  std::lock_guard<std::mutex> guard(dealing);
  auto quicker = [](auto& a, auto& b) { return a.cycles < b.cycles; };
  size_t smallest = std::min_element(subgraphs_.begin(), subgraphs_.end(), quicker) - subgraphs_.begin();
  Program& program = programs_[index];
  while (program.opened && runners_made % cores_ != program.next_turn % cores_) new_runner(smallest);
  DpuRunner runner = new_runner(index);
  program.opened++, program.next_turn = runners_made;
  return runner;
}

}  // namespace offload::board
