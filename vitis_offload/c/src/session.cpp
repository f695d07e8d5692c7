#include "session.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "error.hpp"

namespace offload {
namespace {

// With a port it is int8, and otherwise float.
vision::Tensor tensor_of(const Shape& shape, const void* data, const Port* port = nullptr) {
  vision::Tensor tensor{
      data, port ? port->step.data() : nullptr, port ? port->offset.data() : nullptr, int32_t(shape.size()), {}};
  std::copy_n(shape.begin(), std::min<size_t>(shape.size(), 4), tensor.shape);
  for (size_t axis = 4; axis < shape.size(); axis++) tensor.shape[3] *= int32_t(shape[axis]);
  return tensor;
}

// As Python does: the int8 range of an input reaches at most twice as far as calibration did.
void check_in_range(const void* input, const TensorSpec& spec) {
  size_t far = 0, seen = 0;
  for (size_t at = 0; spec.limit > 0 && spec.dtype == "float32" && at < spec.bytes / sizeof(float); at += 7, seen++) {
    far += std::abs(static_cast<const float*>(input)[at] - spec.centre) > 2 * spec.limit;
  }
  if (far > seen / 20) {
    fail(OFFLOAD_BAD_ARGUMENT, "The input ", spec.name, " goes far beyond the ", spec.limit, " around ", spec.centre,
         " seen in calibration, so int8 would give a wrong answer. Normalise it as the calibration data was.");
  }
}

void check_buffers(const std::vector<offload_buffer>& buffers, const std::vector<TensorSpec>& specs, const char* kind) {
  if (buffers.size() != specs.size()) {
    fail(OFFLOAD_BAD_ARGUMENT, "The model's ", kind, " number ", specs.size(), ", and not ", buffers.size(), ".");
  }
  for (size_t i = 0; i < specs.size(); i++) check_buffer(buffers[i], specs[i]);
}

// No checksum covers the manifest, so its sizes are trusted only once the CPU part agrees with them.
std::vector<const void*> checked(const std::vector<View>& views, const std::vector<TensorSpec>& specs) {
  auto fits = [](const View& view, const TensorSpec& spec) {
    return view.dtype == spec.dtype && view.bytes == spec.bytes;
  };
  if (!std::equal(views.begin(), views.end(), specs.begin(), specs.end(), fits)) {
    fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: the CPU part gives other outputs.");
  }
  std::vector<const void*> outputs;
  for (const View& view : views) outputs.push_back(view.data);
  return outputs;
}

}  // namespace

void check_buffer(const offload_buffer& buffer, const TensorSpec& spec) {
  if (!buffer.data || buffer.bytes != spec.bytes) {
    fail(OFFLOAD_BAD_ARGUMENT, "The tensor ", spec.name, " takes ", spec.bytes, " bytes of ", spec.dtype,
         ", and its buffer has ", buffer.data ? buffer.bytes : 0, ".");
  }
}

Model::Model(const std::string& folder) : bundle(folder), dpu(bundle), whole(load_library(bundle)) {
  if (manifest.reads_int8() && manifest.input_table.empty() && manifest.frame_gives.empty())
    cut = load_library(bundle, "heads-");
}

Session::Session(std::shared_ptr<Model> model)
    : model_(std::move(model)),
      manifest_(model_->manifest),
      runners_(model_->dpu.new_runners()),
      whole_(*model_->whole, manifest_, [this](size_t subgraph, auto& tensors) { runners_[subgraph].run(tensors); }) {}

std::vector<const void*> Session::run_whole() { return checked(whole_.run(), manifest_.outputs); }

void Session::run(const std::vector<offload_buffer>& inputs, const std::vector<offload_buffer>& outputs) {
  detector_.forget();
  check_buffers(inputs, manifest_.inputs, "inputs");
  check_buffers(outputs, manifest_.outputs, "outputs");
  for (size_t i = 0; i < inputs.size(); i++) std::memcpy(whole_.input(i), inputs[i].data, inputs[i].bytes);
  for (size_t i = 0; i < inputs.size() && !manifest_.timing_only; i++)
    check_in_range(whole_.input(i), manifest_.inputs[i]);
  std::vector<const void*> results = run_whole();
  for (size_t i = 0; i < outputs.size(); i++) std::memcpy(outputs[i].data, results[i], outputs[i].bytes);
}

// The last subgraph writes into our own memory, and not where it is asked to.
void Session::run_into_the_grids(size_t subgraph, std::vector<int8_t*> tensors) {
  if (subgraph + 1 == runners_.size()) {
    tensors.resize(manifest_.subgraphs[subgraph].inputs.size());
    for (auto& output : grids_) tensors.push_back(output.data());
  }
  runners_[subgraph].run(tensors);
}

void Session::check_input_table(const FittedFrame& frame) const {
  const auto& subgraphs = manifest_.subgraphs;
  if (subgraphs.empty() || manifest_.input_table.size() != 3 || subgraphs[0].inputs.size() != 1 ||
      element_count(subgraphs[0].inputs[0].shape) != 3 * size_t(frame.rows) * frame.columns ||
      (manifest_.frame_gives.empty() && subgraphs.size() != 1)) {
    fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: its input table does not fit the DPU's input.");
  }
}

void Session::run_without_the_cpu_part(const FittedFrame& frame) {
  check_input_table(frame);
  if (!runners_[0].input) dpu_input_.resize(3 * size_t(frame.rows) * frame.columns);
  int8_t* input = runners_[0].input ? runners_[0].input : dpu_input_.data();
  frame.write_bytes(manifest_.input_table, input);
  run_into_the_grids(0, {input});
}

// By the CPU part's function `frame`.
std::vector<View> Session::run_frame(const FittedFrame& frame) {
  bool has_table = !manifest_.input_table.empty();
  if (has_table) check_input_table(frame);
  if (!for_frames_) {
    auto handler = [this](size_t subgraph, auto& tensors) {
      manifest_.reads_int8() ? run_into_the_grids(subgraph, tensors) : runners_[subgraph].run(tensors);
    };
    for_frames_.emplace(model_->cut ? *model_->cut : *model_->whole, manifest_, handler, !model_->cut);
  }
  if (has_table) frame.write_bytes(manifest_.input_table, static_cast<int8_t*>(for_frames_->input(0)));
  else frame.write_input(for_frames_->input(0));
  return for_frames_->run();
}

std::vector<const void*> Session::run_to_the_models_own(const FittedFrame& frame) {
  if (manifest_.frame_gives == "outputs") return checked(run_frame(frame), manifest_.outputs);
  frame.write_input(whole_.input(0));
  return run_whole();
}

// `spec` is the first output's, and becomes that of a map of classes if the CPU part gives one.
const void* Session::run_to_the_first_output(const FittedFrame& frame, TensorSpec& spec) {
  if (manifest_.frame_gives != "classes" || spec.shape.size() != 4) return run_to_the_models_own(frame)[0];
  spec.shape.erase(manifest_.channels_last ? spec.shape.end() - 1 : spec.shape.begin() + 1);
  spec.dtype = "uint8", spec.bytes = element_count(spec.shape);
  return checked(run_frame(frame), {spec})[0];
}

std::vector<vision::Tensor> Session::run_to_the_grids(const FittedFrame& frame) {
  const std::vector<Port>& ports = manifest_.subgraphs.back().outputs;
  while (grids_.size() < ports.size()) grids_.emplace_back(element_count(ports[grids_.size()].shape));
  if (manifest_.frame_gives.empty() && !model_->cut) run_without_the_cpu_part(frame);
  else run_frame(frame);
  std::vector<vision::Tensor> outputs;
  for (size_t at = 0; at < ports.size(); at++)
    outputs.push_back(tensor_of(ports[at].shape, grids_[at].data(), &ports[at]));
  return outputs;
}

std::vector<vision::Tensor> Session::run_to_the_outputs(const FittedFrame& frame) {
  std::vector<vision::Tensor> outputs;
  for (const void* output : run_to_the_models_own(frame)) {
    const TensorSpec& spec = manifest_.outputs[outputs.size()];
    outputs.push_back(tensor_of(spec.shape, floats_of(spec, output)));
  }
  return outputs;
}

void Session::begin_prediction() {
  is_regional_ = false;
  detector_.forget();
  if (manifest_.timing_only) {
    fail(OFFLOAD_BAD_BUNDLE,
         "This bundle is for timing only, and its outputs mean nothing. For answers, build it with --calib and trained "
         "weights.");
  }
  if (manifest_.task == OFFLOAD_RAW || manifest_.task == OFFLOAD_IMAGE || manifest_.inputs.size() != 1) {
    fail(OFFLOAD_BAD_ARGUMENT, "offload_predict is for a model with one input, whose task is not raw or image. ",
         "For this model, use offload_preprocess and offload_run.");
  }
}

offload_prediction Session::predict(const offload_frame& frame, const offload_options& options) {
  begin_prediction();
  FittedFrame fitted(frame, manifest_);
  offload_prediction prediction{};
  if (manifest_.task == OFFLOAD_DETECT) {
    return detector_.detect(manifest_.reads_int8() ? run_to_the_grids(fitted) : run_to_the_outputs(fitted), fitted,
                            options);
  }
  if (manifest_.reads_int8()) return answers_.text(run_to_the_grids(fitted));
  TensorSpec spec = manifest_.outputs[0];
  const void* output = run_to_the_first_output(fitted, spec);
  if (int64_t copies = manifest_.inputs[0].shape[0]; !spec.shape.empty() && spec.shape[0] == copies) {
    spec.shape[0] = 1, spec.bytes /= copies;  // the rest of the batch is the same frame again
  }
  if (manifest_.task == OFFLOAD_DEPTH) return answers_.depth(floats_of(spec, output), spec.shape, fitted);
  if (manifest_.task == OFFLOAD_POINTS) return answers_.points(floats_of(spec, output), spec.shape, fitted);
  if (manifest_.task == OFFLOAD_TEXT) return answers_.text(floats_of(spec, output), spec.shape);
  if (manifest_.task == OFFLOAD_EMBED) {
    const float* row = floats_of(spec, output);
    embedding_.assign(row, row + element_count(spec.shape));
    prediction.embedding_size = embedding_.size(), prediction.embedding = embedding_.data();
  } else if (manifest_.task == OFFLOAD_CLASSIFY) {
    classes_ = ranked_classes(spec, output);
    prediction.class_count = classes_.size(), prediction.classes = classes_.data();
  } else {
    mask_ = predicted_mask(spec, manifest_, output);
    if (!manifest_.preprocessing.crop) mask_ = over_the_frame(mask_, fitted);
    prediction.mask_width = mask_.columns, prediction.mask_height = mask_.rows, prediction.mask = mask_.classes.data();
  }
  return prediction;
}

offload_prediction Session::predict(const offload_frame& frame, const offload_region& region,
                                    const offload_options& options) {
  begin_prediction();
  const offload_frame cut = regional_.cut(frame, region);
  const offload_prediction found = regional_.placed(cut.pixels ? predict(cut, options) : offload_prediction{});
  is_regional_ = true;
  return found;
}

offload_prediction Session::track(const offload_frame& frame, const offload_options& options) {
  if (manifest_.task != OFFLOAD_DETECT) fail(OFFLOAD_BAD_ARGUMENT, "offload_track is for a detector.");
  return detector_.followed(predict(frame, detector_.options_to_track(options)), options.confidence);
}

}  // namespace offload
