#include "answers.hpp"

#include <algorithm>

#include "error.hpp"

namespace offload {
namespace {

void require(bool holds) {
  if (!holds) fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: the first output does not fit its task.");
}

// The two axes that are longer than 1.
std::pair<int32_t, int32_t> two_sizes(Shape shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  require(shape.size() == 2);
  return {int32_t(shape[0]), int32_t(shape[1])};
}

vision::View view_of(const FittedFrame& frame) { return {frame.rows, frame.columns, frame.down, frame.across}; }

}  // namespace

offload_prediction Answers::depth(const float* output, const Shape& shape, const FittedFrame& frame) {
  auto [rows, columns] = two_sizes(shape);
  vision::Planes map{output, 1, rows, columns, false};
  vision::View view = view_of(frame);
  depth_.resize(size_t(frame.down.before) * frame.across.before);
  if (vision_depth(&map, &view, depth_.data())) throw std::bad_alloc();
  offload_prediction found{};
  found.depth = depth_.data();
  return found;
}

offload_prediction Answers::points(const float* output, const Shape& shape, const FittedFrame& frame) {
  const Points& points = manifest_.points;
  vision::View view = view_of(frame);
  if (points.size) {
    require(points.size > 1 && points.score < points.size);
    points_.resize(element_count(shape) / points.size);
    vision::Landmarks row{output, int32_t(points_.size()), points.size, points.unit, points.y_first, points.score};
    vision_landmarks(&row, &view, points_.data());
  } else {
    require(shape.size() == 4);
    bool last = manifest_.channels_last;
    vision::Planes maps{output, int32_t(shape[last ? 3 : 1]), int32_t(shape[2 - last]), int32_t(shape[3 - last]), last};
    points_.resize(maps.count);
    vision_peaks(&maps, points.logits, &view, points_.data());
  }
  offload_prediction found{};
  found.keypoint_count = points_.size(), found.keypoints = points_.data();
  return found;
}

vision::Steps Answers::steps_of(const void* data, const Shape& shape) const {
  const Text& text = manifest_.text;
  auto [count, classes] = two_sizes(shape);
  if (text.classes_first) std::swap(count, classes);
  require(size_t(classes) == manifest_.classes.size());
  return {data, 0, count, classes, text.classes_first, text.blank, text.probabilities};
}

offload_prediction Answers::text(const float* output, const Shape& shape) { return spelled(steps_of(output, shape)); }

offload_prediction Answers::text(const std::vector<vision::Tensor>& ports) {
  size_t at = size_t(*manifest_.text.port);
  require(at < ports.size());
  vision::Steps steps = steps_of(ports[at].data, manifest_.outputs[0].shape);
  require(element_count(manifest_.subgraphs.back().outputs[at].shape) == size_t(steps.count) * steps.classes &&
          ports[at].step[0] > 0);
  steps.step = ports[at].step[0], steps.classes_first = false;
  return spelled(steps);
}

offload_prediction Answers::spelled(vision::Steps steps) {
  characters_.resize(steps.count);
  characters_.resize(vision_text(&steps, characters_.data()));
  offload_prediction found{};
  text_.clear();
  for (const offload_class& character : characters_) {
    text_ += manifest_.classes[character.class_id];
    found.text_score += character.score / characters_.size();
  }
  found.text = text_.c_str();
  return found;
}

}  // namespace offload
