#include "tasks.hpp"

#include <algorithm>
#include <cmath>

#include "error.hpp"

namespace offload {
namespace {

template <typename Whole>
void copy_classes(const void* output, std::vector<uint8_t>& classes) {
  const auto* values = static_cast<const Whole*>(output);
  std::transform(values, values + classes.size(), classes.begin(), [](Whole value) { return uint8_t(value); });
}

void best_classes(const float* scores, size_t class_count, bool channels_last, std::vector<uint8_t>& classes) {
  if (channels_last) {
    for (uint8_t& id : classes)
      id = uint8_t(std::max_element(scores, scores + class_count) - scores), scores += class_count;
    return;
  }
  std::vector<float> best(scores, scores + classes.size());
  for (size_t id = 1; id < class_count; id++) {
    scores += best.size();
    for (size_t i = 0; i < best.size(); i++) {
      if (scores[i] > best[i]) best[i] = scores[i], classes[i] = uint8_t(id);
    }
  }
}

void foreground(const float* scores, std::optional<float> threshold, std::vector<uint8_t>& classes) {
  if (!threshold) {  // a bundle from before it was stored
    auto [least, most] = std::minmax_element(scores, scores + classes.size());
    threshold = *least >= 0 && *most <= 1 ? 0.5f : 0;
  }
  for (size_t i = 0; i < classes.size(); i++) classes[i] = scores[i] > *threshold;
}

// Along one axis, for each of the frame's pixels: the nearest of a map that has `extent` of them over `room` of the
// input's.
std::vector<size_t> nearest(Placement place, int room, int extent) {
  auto on_the_map = [&](int at) { return int(std::nearbyint(double(at) * extent / room)); };
  int start = std::min(on_the_map(place.shift), extent - 1),
      count = std::max(on_the_map(place.shift + place.size) - start, 1);
  std::vector<size_t> sources(place.before);
  for (int at = 0; at < place.before; at++) sources[at] = start + size_t((at + 0.5) * count / place.before);
  return sources;
}

}  // namespace

const float* floats_of(const TensorSpec& spec, const void* output) {
  if (spec.dtype != "float32")
    fail(OFFLOAD_BAD_ARGUMENT, "The output is ", spec.dtype, ", not float32. Use offload_run.");
  return static_cast<const float*>(output);
}

std::vector<offload_class> ranked_classes(const TensorSpec& spec, const void* output) {
  const float* scores = floats_of(spec, output);
  std::vector<offload_class> classes(element_count(spec.shape));
  for (size_t id = 0; id < classes.size(); id++) classes[id] = {int(id), scores[id]};
  std::stable_sort(classes.begin(), classes.end(), [](const offload_class& a, const offload_class& b) {
    return a.score > b.score || (std::isnan(b.score) && !std::isnan(a.score));
  });
  return classes;
}

Mask predicted_mask(const TensorSpec& spec, const Manifest& manifest, const void* output) {
  Shape shape = spec.shape;
  bool channels_last = manifest.channels_last && shape.size() == 4;
  if (channels_last) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  if (shape.size() < 3) fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: a segmenter's output is a map.");
  Mask mask{int(shape.end()[-2]), int(shape.end()[-1]), std::vector<uint8_t>(shape.end()[-2] * shape.end()[-1])};
  if (spec.dtype == "int64") copy_classes<int64_t>(output, mask.classes);
  else if (spec.dtype == "int32") copy_classes<int32_t>(output, mask.classes);
  else if (spec.dtype == "int16") copy_classes<int16_t>(output, mask.classes);
  else if (spec.bytes == element_count(shape)) copy_classes<uint8_t>(output, mask.classes);
  else if (shape.end()[-3] > 1) best_classes(floats_of(spec, output), shape.end()[-3], channels_last, mask.classes);
  else foreground(floats_of(spec, output), manifest.mask_threshold, mask.classes);
  return mask;
}

Mask over_the_frame(const Mask& mask, const FittedFrame& frame) {
  Mask result{frame.down.before, frame.across.before, {}};
  result.classes.resize(size_t(result.rows) * result.columns);
  uint8_t* next = result.classes.data();
  std::vector<size_t> columns = nearest(frame.across, frame.columns, mask.columns);
  for (size_t y : nearest(frame.down, frame.rows, mask.rows)) {
    const uint8_t* row = &mask.classes[y * mask.columns];
    for (size_t x : columns) *next++ = row[x];
  }
  return result;
}

}  // namespace offload
