// The functions of offload.h. No exception gets past them.
#include <cstdio>

#include "error.hpp"
#include "session.hpp"

using offload::fail;

struct offload_model {
  std::shared_ptr<offload::Model> shared;  // with its sessions
  std::vector<offload_tensor> inputs, outputs;
  offload_description description;
};

struct offload_session : offload::Session {
  using Session::Session;
};

namespace {

thread_local char last_error[4096];  // fixed, so that running out of memory can be told too

offload_status failed(offload_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <typename Work>
offload_status status_of(Work work) noexcept try {
  work();
  return OFFLOAD_OK;
} catch (const offload::Error& error) {
  return failed(error.status, error.what());
} catch (const std::bad_alloc&) {
  return failed(OFFLOAD_OUT_OF_MEMORY, "Out of memory.");
} catch (const std::exception& error) {
  return failed(OFFLOAD_FAILED, error.what());
} catch (...) {
  return failed(OFFLOAD_FAILED, "VART or TVM failed, and gave no reason.");
}

template <typename Value>
Value* given(Value* pointer, const char* name) {
  if (!pointer) fail(OFFLOAD_BAD_ARGUMENT, "The argument `", name, "` is NULL.");
  return pointer;
}

std::vector<offload_tensor> described(const std::vector<offload::TensorSpec>& specs) {
  std::vector<offload_tensor> tensors;
  for (const auto& spec : specs) {
    tensors.push_back({spec.name.c_str(), spec.dtype.c_str(), spec.shape.size(), spec.shape.data(), spec.bytes});
  }
  return tensors;
}

std::vector<offload_buffer> listed(const offload_buffer* buffers, size_t count, const char* name) {
  return {given(buffers, name), buffers + count};
}

}  // namespace

const char* offload_last_error(void) { return last_error; }

offload_status offload_open(const char* folder, offload_model** model) {
  return status_of([&] {
    *given(model, "model") = nullptr;
    auto opened = std::make_unique<offload_model>();
    opened->shared = std::make_shared<offload::Model>(given(folder, "folder"));
    const offload::Manifest& manifest = opened->shared->manifest;
    opened->inputs = described(manifest.inputs);
    opened->outputs = described(manifest.outputs);
    opened->description = {manifest.model.c_str(),       manifest.task,
                           manifest.fingerprint,         opened->shared->dpu.cores(),
                           manifest.timing_only,         opened->inputs.size(),
                           opened->outputs.size(),       opened->inputs.data(),
                           opened->outputs.data(),       offload::Dpu::is_hardware(),
                           opened->shared->dpu.program()};
    *model = opened.release();
  });
}

void offload_close(offload_model* model) { delete model; }

const offload_description* offload_describe(const offload_model* model) {
  return model ? &model->description : nullptr;
}

const char* offload_class_name(const offload_model* model, int class_id) {
  if (!model || class_id < 0 || size_t(class_id) >= model->shared->manifest.classes.size()) return "";
  return model->shared->manifest.classes[class_id].c_str();
}

offload_status offload_start(const offload_model* model, offload_session** session) {
  return status_of([&] {
    *given(session, "session") = nullptr;
    *session = new offload_session(given(model, "model")->shared);
  });
}

void offload_stop(offload_session* session) { delete session; }

offload_status offload_run(offload_session* session, const offload_buffer* inputs, size_t input_count,
                           const offload_buffer* outputs, size_t output_count) {
  return status_of([&] {
    given(session, "session")->run(listed(inputs, input_count, "inputs"), listed(outputs, output_count, "outputs"));
  });
}

offload_status offload_preprocess(const offload_model* model, const offload_frame* frame, offload_buffer input) {
  return status_of([&] {
    const offload::Manifest& manifest = given(model, "model")->shared->manifest;
    offload::check_buffer(input, manifest.inputs[0]);
    offload::FittedFrame(*given(frame, "frame"), manifest).write_input(input.data);
  });
}

offload_status offload_predict(offload_session* session, const offload_frame* frame,
                               const offload_thresholds* thresholds, offload_prediction* prediction) {
  return status_of([&] {
    *given(prediction, "prediction") = {};
    offload_options options = given(session, "session")->defaults();
    if (thresholds) options.confidence = thresholds->confidence, options.iou = thresholds->iou;
    *prediction = session->predict(*given(frame, "frame"), options);
  });
}

offload_options offload_default_options(const offload_model* model) {
  return model ? offload::default_options(model->shared->manifest) : offload::Detection().defaults;
}

offload_status offload_detect(offload_session* session, const offload_frame* frame, const offload_options* options,
                              offload_prediction* prediction) {
  return status_of([&] {
    *given(prediction, "prediction") = {};
    offload_options defaults = given(session, "session")->defaults();
    *prediction = session->predict(*given(frame, "frame"), options ? *options : defaults);
  });
}

offload_status offload_track(offload_session* session, const offload_frame* frame, const offload_options* options,
                             offload_prediction* prediction) {
  return status_of([&] {
    *given(prediction, "prediction") = {};
    offload_options defaults = given(session, "session")->defaults();
    *prediction = session->track(*given(frame, "frame"), options ? *options : defaults);
  });
}

void offload_forget_tracks(offload_session* session) {
  if (session) session->forget_tracks();
}

offload_status offload_mask(const offload_session* session, size_t box, offload_buffer mask) {
  return status_of([&] { given(session, "session")->mask(box, mask); });
}

offload_region offload_region_of(const offload_prediction* found, size_t box, float margin) {
  return found ? offload::region_of(*found, box, margin) : offload_region{};
}

offload_status offload_predict_region(offload_session* session, const offload_frame* frame,
                                      const offload_region* region, const offload_options* options,
                                      offload_prediction* prediction) {
  return status_of([&] {
    *given(prediction, "prediction") = {};
    offload_options defaults = given(session, "session")->defaults();
    *prediction = session->predict(*given(frame, "frame"), *given(region, "region"), options ? *options : defaults);
  });
}
