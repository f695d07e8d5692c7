// An ordinary VART program. Tensors are read from and written to files of their names; it prints what XIR says of them.
#include <fstream>
#include <iostream>
#include <map>
#include <vart/runner.hpp>
#include <xir/graph/graph.hpp>

struct Buffer : vart::TensorBuffer {
  explicit Buffer(const xir::Tensor* tensor) : TensorBuffer(tensor), bytes(tensor->get_element_num()) {
    std::cout << tensor->get_name() << " " << tensor->get_attr<int>("fix_point");
    for (int size : tensor->get_shape()) std::cout << " " << size;
    std::cout << "\n";
  }
  std::pair<uint64_t, size_t> data(const std::vector<int>) override { return {uint64_t(bytes.data()), bytes.size()}; }
  std::vector<char> bytes;
};

int main(int count, char** arguments) {
  auto graph = xir::Graph::deserialize(arguments[1]);
  if (count > 2) {  // only list every tensor, with the shape that XIR inferred
    for (auto tensor : graph->get_tensors()) Buffer listed(tensor->has_attr("fix_point") ? tensor : tensor->get_producer()->get_input_tensors()[0]);
    return 0;
  }
  for (auto subgraph : graph->get_root_subgraph()->children_topological_sort()) {
    if (subgraph->get_attr<std::string>("device") != "DPU") continue;
    auto sizes = subgraph->get_attr<std::map<std::string, int>>("reg_id_to_size");
    for (auto& [name, kind] : subgraph->get_attr<std::map<std::string, std::string>>("reg_id_to_context_type_v2"))
      std::cout << name << " " << kind << " " << sizes.at(name) << "\n";
    auto runner = vart::Runner::create_runner(subgraph, "run");
    std::vector<vart::TensorBuffer*> inputs, outputs;
    for (auto tensor : runner->get_input_tensors()) {
      auto buffer = new Buffer(tensor);
      std::ifstream(tensor->get_name(), std::ios::binary).read(buffer->bytes.data(), buffer->bytes.size());
      inputs.push_back(buffer);
    }
    for (auto tensor : runner->get_output_tensors()) outputs.push_back(new Buffer(tensor));
    auto job = runner->execute_async(inputs, outputs);
    if (job.second || runner->wait(job.first, -1)) return 1;
    for (auto buffer : outputs) {
      auto& bytes = static_cast<Buffer*>(buffer)->bytes;
      std::ofstream(buffer->get_tensor()->get_name(), std::ios::binary).write(bytes.data(), bytes.size());
    }
  }
}
