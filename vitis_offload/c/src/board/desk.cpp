// At a desk there is no DPU. The Python named by OFFLOAD_DESK runs the subgraphs, in cli/desk.py, to the same bytes.
#ifdef OFFLOAD_DESK
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <mutex>

#include "board/dpu.hpp"
#include "error.hpp"

namespace offload {

struct Dpu::State {
  const Manifest& manifest;
  std::mutex lock{};
  int ends[2] = {-1, -1};
  pid_t child = 0;

  ~State() {
    shutdown(ends[0], SHUT_RDWR), close(ends[0]);
    if (child) waitpid(child, nullptr, 0);
  }

  void transfer(bool sends, void* data, size_t size) {
    for (auto at = static_cast<char*>(data); size;) {
      ssize_t done = sends ? send(ends[0], at, size, MSG_NOSIGNAL) : recv(ends[0], at, size, 0);
      if (done > 0) at += done, size -= done;
      else if (done == 0 || errno != EINTR)
        fail(OFFLOAD_DPU_FAILED, "This build has no VART, and " OFFLOAD_DESK " did not answer in its place. ",
             "It needs vitis-offload installed, and says on stderr what else is wrong.");
    }
  }

  void run(uint32_t index, const std::vector<int8_t*>& tensors) {
    std::lock_guard<std::mutex> guard(lock);
    transfer(true, &index, sizeof index);
    auto tensor = tensors.begin();
    for (const Port& port : manifest.subgraphs[index].inputs) transfer(true, *tensor++, element_count(port.shape));
    for (const Port& port : manifest.subgraphs[index].outputs) transfer(false, *tensor++, element_count(port.shape));
  }
};

Dpu::Dpu(const Bundle& bundle) : state_(new State{bundle.manifest()}) {
  // The current folder may be a bundle, whose copy of the package must not be taken for the installed one.
  const char* script = "import sys; del sys.path[0]; from vitis_offload.cli import desk; desk.serve(sys.argv[1])";
  const char* words[] = {OFFLOAD_DESK, "-c", script, bundle.folder().c_str(), nullptr};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, state_->ends);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, state_->ends[1], STDIN_FILENO);
  posix_spawnp(&state_->child, words[0], &actions, nullptr, const_cast<char**>(words), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(state_->ends[1]);
  char ready;
  state_->transfer(false, &ready, 1);
}

Dpu::~Dpu() = default;
int Dpu::cores() const { return 1; }
const char* Dpu::program() const { return ""; }
bool Dpu::is_hardware() { return false; }

std::vector<DpuRunner> Dpu::new_runners() {
  std::vector<DpuRunner> runners;
  for (uint32_t index = 0; index < state_->manifest.subgraphs.size(); index++) {
    runners.push_back({[this, index](auto& tensors) { state_->run(index, tensors); }});
  }
  return runners;
}

}  // namespace offload
#endif
