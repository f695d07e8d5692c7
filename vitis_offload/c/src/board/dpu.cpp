// The DPU. It gives answers only from a program that has proved itself on this board, as runtime/board/vart_device.py
// does.
#include "board/dpu.hpp"

#include <cstdio>
#include <mutex>

#include "board/board.hpp"
#include "board/proof.hpp"
#include "board/runners.hpp"

namespace offload {
namespace {

using namespace board;
constexpr char kRetry[] = "To try again, run `./offload check --retry`, or set OFFLOAD_RETRY=1 for one run.";
constexpr char kAnswer = '\4';  // in a child's output, before its status and text. SIGCHLD may be ignored.

std::mutex opening;
Cores last_seen;  // once VART runs here, no tool can look again

// By the board's tools.
Verdict examined(const Manifest& manifest) {
  if (!is_held_by_us()) last_seen = query_cores();
  for (uint64_t fingerprint : last_seen.fingerprints) {
    if (fingerprint != manifest.fingerprint) wrong_fingerprint(manifest, fingerprint);
  }
  return {"open", last_seen.fingerprints.empty() ? manifest.cores : int(last_seen.fingerprints.size()),
          last_seen.clock_mhz, ""};
}

// Whatever happens there, this process's VART is untouched.
Verdict in_a_child(const std::function<Verdict()>& work, const Manifest& manifest) {
  auto answer = [](offload_status status, const std::string& text) {
    std::printf("%c%c%s%c", kAnswer, 'a' + status, text.c_str(), 0), std::fflush(stdout);
  };
  std::string said = output_of(
      [&] {
        try {
          answer(OFFLOAD_OK, work().text());
        } catch (const Error& error) {
          answer(error.status, error.what());
        } catch (const std::exception& error) {
          answer(OFFLOAD_FAILED, error.what());
        }
      },
      0);
  size_t at = said.rfind(kAnswer);
  if (at == std::string::npos || at + 2 > said.size()) explain(said, manifest);
  if (auto status = offload_status(said[at + 1] - 'a')) fail(status, &said[at + 2]);
  return Verdict::parse(&said[at + 2]);
}

Verdict settled(const Bundle& bundle, const std::optional<Plan>& plan) {
  const Manifest& manifest = bundle.manifest();
  std::lock_guard<std::mutex> guard(opening);
  if (manifest.subgraphs.empty()) return {"", manifest.cores, 0, ""};
  if (!holder() && lacks_its_overlay()) no_overlay();
  if (!bundle.has("golden.npz")) {  // as a product of an earlier release is shipped
    std::fprintf(stderr, "offload: %s has no golden.npz, so its answers on this DPU are unchecked.\n",
                 bundle.folder().c_str());
    return examined(manifest).with("tuned", "");
  }
  Record record(bundle);
  Verdict verdict = setting("OFFLOAD_RETRY") == "1" ? Verdict{} : recalled(record);
  bool here = is_held_by_us() || Runners::has_started_vart();  // a child would wait for our lock, or lack our threads
  bool is_new = verdict.program == "open";
  if (is_new) {
    auto work = [&, known = examined(manifest).with("open", verdict.reason)] {
      return stopping_tidily(record, [&] { return prove(bundle, plan, record, known); });
    };
    verdict = here ? work() : in_a_child(work, manifest);
  }
  bool is_worth_saying = !verdict.reason.empty() && (is_new || verdict.reason == kTripped);  // which the user can mend
  if (plan && verdict.program == "serial" && is_worth_saying) {
    std::fprintf(stderr,
                 "offload: On this board the bundle uses its serial program and not the tuned one: %s. The answers "
                 "are the same. %s %s\n",
                 verdict.reason.c_str(), plan->cost.c_str(), kRetry);
  }
  if (verdict.program == "refused") {
    fail(OFFLOAD_DPU_FAILED, "This bundle gives no answers on this board.\n", verdict.reason, "\n", kRetry);
  }
  last_seen = {std::vector<uint64_t>(verdict.cores, manifest.fingerprint), verdict.clock_mhz};
  return verdict;
}

}  // namespace

struct Dpu::State {
  const Bundle& bundle;
  const std::optional<Plan> plan = read_plan(bundle);
  const Verdict verdict = settled(bundle, plan);
  Runners runners{bundle, bundle.manifest().subgraphs, verdict.cores,
                  plan && verdict.program == "serial" ? plan->serial : std::vector<std::string>()};

  // After a failure, the next offload_open looks at the board again.
  template <typename Work>
  auto watched(Work work) const try {
    return work();
  } catch (const TooLittleMemory&) {
    throw;
  } catch (const Error& error) {
    Record record(bundle);
    auto hang = dynamic_cast<const Timeout*>(&error);
    if (hang && plan && verdict.program == "tuned") after_a_hang(record, verdict, *hang);
    if (Verdict::parse(record.read()).program != "open") record.write(verdict.with("open", verdict.reason).text());
    throw;
  }
};

Dpu::Dpu(const Bundle& bundle) : state_(new State{bundle}) {}
Dpu::~Dpu() = default;
int Dpu::cores() const { return state_->verdict.cores; }
const char* Dpu::program() const { return state_->verdict.program.c_str(); }
bool Dpu::is_hardware() { return is_zynq(); }

std::vector<DpuRunner> Dpu::new_runners() {
  std::vector<DpuRunner> runners;
  for (size_t index = 0; index < state_->bundle.manifest().subgraphs.size(); index++) {
    is_held_by_us();  // for another's, VART would wait without end
    DpuRunner runner = state_->watched([&] { return state_->runners.open(index); });
    runners.push_back({[this, runner](auto& tensors) { state_->watched([&] { runner.run(tensors); }); }, runner.input});
  }
  return runners;
}

}  // namespace offload
