// A test-only VART runner. It lays out DDR from the xmodel's attributes, as XIR reports them, and hands that memory and
// the machine code to $DPU_COMMAND, which stands for the DPU. Like VART's own, it aborts at a run if the xmodel's
// fingerprint is not the DPU's, $DPU_FINGERPRINT, or if the DPU fails.
#include <glog/logging.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <mutex>
#include <vart/runner_ext.hpp>
#include <xir/graph/graph.hpp>

namespace {

// One $DPU_COMMAND serves a process. It answers a line with a line: empty, or VART's last words. If it exits instead,
// its status is that of every run.
int run_on_the_dpu(const std::string& request) {
  static std::mutex lock;
  static pid_t server;
  static int ends[2], status;
  std::lock_guard<std::mutex> guard(lock);
  if (!server) {
    const char* words[] = {"sh", "-c", std::getenv("DPU_COMMAND"), nullptr};
    posix_spawn_file_actions_t actions;
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    posix_spawn_file_actions_init(&actions);
    for (int stream : {0, 1}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    posix_spawnp(&server, words[0], &actions, nullptr, const_cast<char**>(words), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }
  send(ends[0], request.data(), request.size(), MSG_NOSIGNAL);
  std::string answer;
  for (char letter; read(ends[0], &letter, 1) == 1; answer += letter) {
    if (letter != '\n') continue;
    if (answer == "freeze") _exit(137);
    LOG_IF(FATAL, !answer.empty()) << answer;
    return 0;
  }
  waitpid(server, &status, 0);
  return status;
}

// A runner's own buffer. The CPU sees it through a cache, so each side gets the other's bytes only when it is synced.
struct CachedBuffer : vart::TensorBuffer {
  explicit CachedBuffer(const xir::Tensor* tensor)
      : TensorBuffer(tensor), cached(tensor->get_element_num()), memory(cached) {}
  location_t get_location() const override { return location_t::HOST_PHY; }
  std::pair<uint64_t, size_t> data(const std::vector<int>) override { return {uint64_t(cached.data()), cached.size()}; }
  void sync_for_read(uint64_t offset, size_t size) override { std::memcpy(&cached[offset], &memory[offset], size); }
  void sync_for_write(uint64_t offset, size_t size) override {
    std::memcpy(&memory[offset], &cached[offset], size);
    if (auto log = std::getenv("DPU_SYNC_LOG")) std::ofstream(log, std::ios::app) << get_tensor()->get_name() << "\n";
  }
  std::vector<char> cached, memory;
};

class FileRunner : public vart::RunnerExt {
 public:
  explicit FileRunner(const xir::Subgraph* subgraph) : subgraph_(subgraph) {
    if (!mkdtemp(folder_.data())) std::abort();
    if (auto log = std::getenv("DPU_RUNNER_LOG")) std::ofstream(log, std::ios::app) << subgraph->get_name() << "\n";
  }
  ~FileRunner() override { std::filesystem::remove_all(folder_); }

  std::vector<const xir::Tensor*> get_input_tensors() override { return listed(subgraph_->get_input_tensors()); }
  std::vector<const xir::Tensor*> get_output_tensors() override { return listed(subgraph_->get_output_tensors()); }
  std::vector<vart::TensorBuffer*> get_inputs() override { return own(get_input_tensors()); }
  std::vector<vart::TensorBuffer*> get_outputs() override { return own(get_output_tensors()); }
  int wait(int, int) override { return 0; }

  std::pair<uint32_t, int> execute_async(const std::vector<vart::TensorBuffer*>& inputs,
                                         const std::vector<vart::TensorBuffer*>& outputs) override {
    auto fingerprint = subgraph_->get_attr<uint64_t>("dpu_fingerprint");
    if (auto board = std::getenv("DPU_FINGERPRINT"); board && std::stoull(board, nullptr, 16) != fingerprint) {
      std::cerr << "CHECK fingerprint fail! It is un-matched with actual dpu_fingerprint " << board << ".\n";
      std::abort();
    }
    if (regions_.empty()) lay_out();
    for (auto buffer : inputs) {
      auto tensor = buffer->get_tensor();
      auto upload = subgraph_->get_graph()->get_tensor(tensor->get_name())->get_producer()->get_fanout_ops().at(0);
      std::memcpy(place(upload->get_output_tensor()), bytes(buffer), tensor->get_element_num());
    }
    for (auto& [name, data] : regions_) write(name, data);
    int status = run_on_the_dpu(folder_ + " " + std::to_string(fingerprint) + " " + subgraph_->get_name() + "\n");
    for (auto& [name, data] : regions_) {
      std::ifstream(folder_ + "/" + name, std::ios::binary).read(data.data(), data.size());
    }
    for (auto buffer : outputs) {
      auto tensor = buffer->get_tensor();
      auto download = subgraph_->get_graph()->get_tensor(tensor->get_name())->get_producer();
      std::memcpy(bytes(buffer), place(download->get_input_tensor("input", 0)), tensor->get_element_num());
    }
    return {1, status};
  }

 private:
  void lay_out() {
    write("code", subgraph_->get_attr<std::vector<char>>("mc_code"));
    auto constants = subgraph_->get_attr<decltype(regions_)>("reg_id_to_parameter_value");
    for (auto& [name, size] : subgraph_->get_attr<std::map<std::string, int>>("reg_id_to_size")) {
      if (constants.count(name)) constants[name].resize(size), write("CONST_" + name, constants[name]);
      else regions_[name].resize(size);
    }
  }
  static std::vector<const xir::Tensor*> listed(const std::set<const xir::Tensor*>& all) {
    return {all.begin(), all.end()};
  }
  std::vector<vart::TensorBuffer*> own(const std::vector<const xir::Tensor*>& tensors) {
    std::vector<vart::TensorBuffer*> found;
    for (auto tensor : tensors) found.push_back(&buffers_.try_emplace(tensor, tensor).first->second);
    return found;
  }
  static char* bytes(vart::TensorBuffer* buffer) {
    if (auto own = dynamic_cast<CachedBuffer*>(buffer)) return own->memory.data();
    return reinterpret_cast<char*>(buffer->data({0, 0, 0, 0}).first);
  }
  void write(const std::string& name, const std::vector<char>& data) {
    std::ofstream(folder_ + "/" + name, std::ios::binary).write(data.data(), data.size());
  }
  char* place(const xir::Tensor* tensor) {
    if (tensor->get_attr<int>("location") != 1) std::abort();
    auto& region = regions_.at("REG_" + std::to_string(tensor->get_attr<int>("reg_id")));
    return &region.at(tensor->get_attr<int>("ddr_addr"));
  }

  const xir::Subgraph* subgraph_;
  std::map<const xir::Tensor*, CachedBuffer> buffers_;
  std::string folder_ = "runner-XXXXXX";
  std::map<std::string, std::vector<char>> regions_;
};

}  // namespace

extern "C" vart::Runner* create_runner(const xir::Subgraph* subgraph) { return new FileRunner(subgraph); }
