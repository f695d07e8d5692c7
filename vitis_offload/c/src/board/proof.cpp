#include "board/proof.hpp"

#include <algorithm>
#include <future>

#include "board/board.hpp"
#include "board/runners.hpp"
#include "bundle/json.hpp"

namespace offload::board {
namespace {

constexpr int kRuns = 64, kTrialRuns = 4;
using Tensors = std::vector<std::vector<int8_t>>;

// NumPy stores each array whole, after a zip's header, which ends in its name, and after a header of its own.
Tensors golden(const std::string& archive, const std::string& group, const std::vector<Port>& ports) {
  auto size_at = [&](size_t at) { return size_t(uint8_t(archive.at(at)) | uint8_t(archive.at(at + 1)) << 8); };
  Tensors found;
  for (const Port& port : ports) {
    std::string name = group + "." + std::to_string(found.size()) + ".npy";
    size_t at = archive.find(name), size = element_count(port.shape);
    while (at != std::string::npos && (at < 30 || archive.compare(at - 30, 4, "PK\3\4")))
      at = archive.find(name, at + 1);
    if (at != std::string::npos) at += name.size() + size_at(at - 2), at += 10 + size_at(at + 8);
    if (at > archive.size() || size > archive.size() - at) {
      fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: golden.npz has no ", name, " of its size.");
    }
    found.emplace_back(archive.begin() + at, archive.begin() + at + size);
  }
  return found;
}

struct Difference {
  std::string tensor;  // empty if there is none
  bool steady = true;  // the golden inputs never gave the golden bytes
};

// Every other run has the inputs inverted, so that what is left from the last cannot pass for the answer.
Difference on_one_core(DpuRunner runner, const Subgraph& subgraph, const std::string& archive, int runs) {
  Tensors inputs = golden(archive, subgraph.name + ".inputs", subgraph.inputs);
  Tensors outputs = golden(archive, subgraph.name + ".outputs", subgraph.outputs), expected[2] = {outputs, {}};
  std::vector<int8_t*> tensors;
  for (Tensors* group : {&inputs, &outputs}) {
    for (auto& tensor : *group) tensors.push_back(tensor.data());
  }
  Difference found;
  for (int run = 0; run < runs; run++) {
    for (auto& output : outputs) std::fill(output.begin(), output.end(), 0);
    runner.run(tensors);
    if (run == 1) expected[1] = outputs;
    size_t first = std::mismatch(outputs.begin(), outputs.end(), expected[run % 2].begin()).first - outputs.begin();
    if (first == outputs.size()) found.steady &= run % 2;
    else if (found.tensor.empty()) found.tensor = subgraph.outputs[first].name;
    for (auto& input : inputs) std::transform(input.begin(), input.end(), input.begin(), std::bit_not<int8_t>());
  }
  return found;
}

// A program that takes the board down should do so in one run, and too little power only under the full load.
Difference first_difference(const Bundle& bundle, const Marker& marker, const std::vector<std::string>& code = {}) {
  const std::vector<Subgraph>& subgraphs = bundle.manifest().subgraphs;
  const std::string archive = text_of(bundle.file("golden.npz"));
  const int cores = marker.known.cores;
  marker.put(kLight);
  {
    Runners runners(bundle, subgraphs, cores, code);
    for (size_t index = 0; index < subgraphs.size(); index++) {
      on_one_core(runners.open(index), subgraphs[index], archive, 1);
    }
  }
  Runners runners(bundle, subgraphs, cores, code);
  marker.put(kFull);
  for (size_t index = 0; index < subgraphs.size(); index++) {
    std::vector<DpuRunner> opened{runners.open(index)};
    try {
      while (int(opened.size()) < cores) opened.push_back(runners.open(index));
    } catch (const TooLittleMemory&) {  // then no application can use those cores either
    }
    int runs = std::max<int>(kTrialRuns, (kRuns - 1) / opened.size() + 2);
    std::vector<std::future<Difference>> by_core;
    for (const DpuRunner& runner : opened) {
      by_core.push_back(
          std::async(std::launch::async, on_one_core, runner, std::cref(subgraphs[index]), std::cref(archive), runs));
    }
    Difference all;
    for (auto& future : by_core) {
      Difference one = future.get();
      all = {all.tensor.empty() ? one.tensor : all.tensor, all.steady && one.steady};
    }
    if (!all.tensor.empty()) return all;
  }
  return {};
}

std::vector<Subgraph> trial_programs(const Bundle& bundle) {
  auto programs = Json::parse(text_of(bundle.file("proof/manifest.json")))["subgraphs"].each(subgraph_of);
  for (Subgraph& program : programs) program.file = "proof/" + program.file;
  return programs;
}

class Trials {
 public:
  Trials(const Bundle& bundle, const Plan& plan, int cores)
      : plan_(plan),
        archive_(text_of(bundle.file("proof/golden.npz"))),
        programs_(trial_programs(bundle)),
        runners_(bundle, programs_, cores) {}

  bool fails(size_t index) {
    const Subgraph& program = programs_.at(index);
    return on_one_core(runners_.open(index), program, archive_, kTrialRuns).steady;
  }

  // What the trials that fail show, and the way out; empty if none does.
  std::string findings(bool everything) {
    std::string lines, hang, flags = " ";
    bool avoidable = true;
    for (size_t index = 0; index < plan_.trials.size() && hang.empty(); index++) {
      const Plan::Trial& trial = plan_.trials[index];
      try {
        if (!(everything || trial.always) || !fails(index)) continue;
      } catch (const Timeout&) {
        hang = "That trial hung the DPU. " + recovery() + "\n";
      }
      lines += trial.finding + "\n", avoidable &= !trial.flags.empty();
      for (const std::string& flag : trial.flags) {
        if (flags.find(" " + flag + " ") == std::string::npos) flags += flag + " ";
      }
    }
    if (lines.empty()) return "";
    flags.pop_back();
    return lines + hang + (avoidable ? "This build avoids it:\n  " + plan_.command + flags : plan_.otherwise);
  }

 private:
  const Plan& plan_;
  const std::string archive_;
  const std::vector<Subgraph> programs_;
  Runners runners_;
};

std::string objection_to_an_only_program(const Bundle& bundle, const Marker& marker) {
  const Manifest& manifest = bundle.manifest();
  std::string way_out = std::count(manifest.command.begin(), manifest.command.end(), "vai_c_xir")
                            ? "AMD's compiler made this program, so suspect the board: run `offload selftest` on it."
                            : "A new build has a serial program to fall back on, and names the cause:\n  " +
                                  build_command(manifest, manifest.fingerprint);
  try {
    std::string tensor = first_difference(bundle, marker).tensor;
    return tensor.empty() ? "" : "The tensor " + tensor + " differs from its golden bytes. " + way_out;
  } catch (const Timeout& error) {
    return error.what() + ("\n" + way_out);
  }
}

std::string objection_to_the_serial_program(const Bundle& bundle, const Plan& plan, const Marker& marker) {
  Trials trials(bundle, plan, marker.known.cores);
  Difference found;
  marker.put(kLight);
  try {
    trials.fails(0);  // if even that hangs, the bundle is not to blame
  } catch (const Timeout&) {
    hung("Even the plainest program timed out. If a reboot does not help, suspect the DPU's clocks, power or loading.");
  }
  try {
    found = first_difference(bundle, marker, plan.serial);
  } catch (const Timeout& error) {
    return "The serial program hung. " + (error.what() + ("\n" + plan.otherwise));
  }
  marker.put(kLight);
  if (found.tensor.empty()) return trials.findings(false);
  auto maker = plan.makers.find(found.tensor);
  std::string layer = maker == plan.makers.end() || maker->second.empty() ? "" : " (layer " + maker->second + ")";
  std::string cause = found.steady ? trials.findings(true)
                                   : "It is right in some runs and wrong in others, which points to the hardware. "
                                     "Lower the DPU's clock, or check the board's power supply and cooling.";
  return "Even from the serial program, the tensor " + found.tensor + layer + " is wrong.\n" +
         (cause.empty() ? plan.otherwise : cause);
}

Verdict tuned_or_serial(const Bundle& bundle, const Record& record, const Verdict& known) {
  if (!known.reason.empty()) return known.with("serial", known.reason);
  const Marker marker{record, known, "tuned"};
  if (!marker.put(kLight)) {
    return known.with(
        "serial", "a hang could not be remembered, as no writable folder outlasts a reboot (OFFLOAD_STATE names one)");
  }
  try {
    std::string tensor = first_difference(bundle, marker).tensor;
    return tensor.empty() ? known.with("tuned", "") : known.with("serial", "it gave wrong bytes in " + tensor);
  } catch (const Timeout& error) {
    after_a_hang(record, known, error);
  } catch (const BadStatus& error) {
    return known.with("serial", error.what());
  }
}

}  // namespace

std::optional<Plan> read_plan(const Bundle& bundle) {
  if (!bundle.manifest().files.count("proof/plan.json")) return std::nullopt;
  if (!bundle.has("proof/plan.json") || !bundle.has("golden.npz")) {
    fail(OFFLOAD_BAD_BUNDLE, bundle.folder(),
         " lacks golden.npz or the folder proof, by which it proves itself on a board. Ship them too.");
  }
  Json data = Json::parse(text_of(bundle.file("proof/plan.json")));
  auto trial_of = [](const Json& trial) {
    return Plan::Trial{trial["always"].flag(), trial["finding"].text(), trial["flags"].each(&Json::text)};
  };
  Plan plan{data["serial"].each(&Json::text), data["trials"].each(trial_of), {}, data["cost"].text(),
            data["command"].text(),           data["otherwise"].text()};
  for (const auto& [tensor, layer] : data["makers"].entries()) plan.makers[tensor] = layer.text();
  return plan;
}

void after_a_hang(const Record& record, const Verdict& known, const Timeout& error) {
  record.write(known.with("open", "it hung the DPU").text());
  throw Timeout(error.what() + std::string(" Then start again: the bundle will use its serial program."));
}

Verdict prove(const Bundle& bundle, const std::optional<Plan>& plan, const Record& record, const Verdict& known) {
  const Marker marker{record, known, "serial"};
  std::string objection =
      plan ? objection_to_the_serial_program(bundle, *plan, marker) : objection_to_an_only_program(bundle, marker);
  Verdict verdict = !objection.empty()              ? known.with("refused", objection)
                    : plan && !plan->serial.empty() ? tuned_or_serial(bundle, record, known)
                                                    : known.with(plan ? "serial" : "tuned", "");
  record.write(verdict.text());
  return verdict;
}

}  // namespace offload::board
