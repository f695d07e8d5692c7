// A bundle joined to the DPU, and one thread's use of it.
#pragma once

#include "answers.hpp"
#include "board/dpu.hpp"
#include "detector.hpp"
#include "frames/preprocess.hpp"
#include "regional.hpp"
#include "tasks.hpp"
#include "vm.hpp"

namespace offload {

// It reads all of its files at once, since the bundle may be replaced before a session starts.
struct Model {
  explicit Model(const std::string& folder);

  const Bundle bundle;
  const Manifest& manifest = bundle.manifest();
  Dpu dpu;
  std::shared_ptr<const Library> whole, cut;  // the second stands for the function `frame`, in formats 2 and 3
};

class Session {
 public:
  explicit Session(std::shared_ptr<Model> model);

  void run(const std::vector<offload_buffer>& inputs, const std::vector<offload_buffer>& outputs);
  offload_prediction predict(const offload_frame& frame, const offload_options& options);
  offload_prediction predict(const offload_frame& frame, const offload_region& region, const offload_options& options);
  offload_prediction track(const offload_frame& frame, const offload_options& options);
  void forget_tracks() { detector_.forget_tracks(); }
  offload_options defaults() const { return default_options(manifest_); }
  // Of a box of the last prediction.
  void mask(size_t box, offload_buffer mask) const {
    is_regional_ ? regional_.mask(detector_, box, mask) : detector_.mask(box, mask);
  }

 private:
  void begin_prediction();
  std::vector<const void*> run_whole();
  std::vector<View> run_frame(const FittedFrame& frame);
  std::vector<const void*> run_to_the_models_own(const FittedFrame& frame);
  const void* run_to_the_first_output(const FittedFrame& frame, TensorSpec& spec);
  void check_input_table(const FittedFrame& frame) const;
  std::vector<vision::Tensor> run_to_the_outputs(const FittedFrame& frame);
  std::vector<vision::Tensor> run_to_the_grids(const FittedFrame& frame);
  void run_without_the_cpu_part(const FittedFrame& frame);
  void run_into_the_grids(size_t subgraph, std::vector<int8_t*> tensors);

  std::shared_ptr<Model> model_;
  const Manifest& manifest_;
  std::vector<DpuRunner> runners_;
  Vm whole_;
  std::optional<Vm> for_frames_;
  std::vector<int8_t> dpu_input_;           // of a detector that needs no CPU part, where VART lends no buffer
  std::vector<std::vector<int8_t>> grids_;  // the last subgraph's outputs
  std::vector<offload_class> classes_;
  std::vector<float> embedding_;
  Mask mask_;
  Detector detector_{manifest_};
  Answers answers_{manifest_};
  Regional regional_{manifest_};
  bool is_regional_ = false;  // the last prediction was for a region
};

void check_buffer(const offload_buffer& buffer, const TensorSpec& spec);

}  // namespace offload
