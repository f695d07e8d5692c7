#include "detector.hpp"

#include <cstring>

#include "error.hpp"

namespace offload {
namespace {

constexpr int kMostBoxes = 30000;

void check_options(const offload_options& options, int classes) {
  if (!(options.confidence >= 0 && options.confidence <= 1 && options.iou >= 0 && options.iou <= 1)) {
    fail(OFFLOAD_BAD_ARGUMENT, "The confidence and the IoU are from 0 to 1, not ", options.confidence, " and ",
         options.iou, ".");
  }
  if (options.max_boxes < 1 || options.max_boxes > kMostBoxes) {
    fail(OFFLOAD_BAD_ARGUMENT, "max_boxes is from 1 to ", kMostBoxes, ", not ", options.max_boxes, ".");
  }
  for (size_t at = 0; options.classes && at < options.class_count; at++) {
    int id = options.classes[at];
    if (id < 0 || id >= classes) fail(OFFLOAD_BAD_ARGUMENT, "The model has no class ", id, ", of its ", classes, ".");
  }
}

}  // namespace

offload_options default_options(const Manifest& manifest) {
  return manifest.detection ? manifest.detection->defaults : Detection().defaults;
}

void Detector::check(int32_t result) const {
  if (result == vision::kOutOfMemory) throw std::bad_alloc();
  if (result < 0)
    fail(OFFLOAD_BAD_BUNDLE, "The manifest is damaged: the outputs do not fit the head ", detector_.family, ".");
}

offload_prediction Detector::detect(std::vector<vision::Tensor> outputs, const FittedFrame& frame,
                                    const offload_options& options) {
  const Detection& detection = *manifest_.detection;
  check_options(options, detection.core.classes);
  detector_ = detection.core;
  detector_.family = detection.head.c_str(), detector_.rows = frame.rows, detector_.columns = frame.columns;
  detector_.grids = detection.grids.data(), detector_.grid_count = int32_t(detection.grids.size());
  detector_.prototype_table = detection.prototype_table.empty() ? nullptr : detection.prototype_table.data();
  detector_.bins = detection.bins.data(), detector_.bin_count = int32_t(detection.bins.size());
  outputs_ = std::move(outputs), placements_[0] = frame.down, placements_[1] = frame.across;

  std::vector<uint8_t> wanted(options.classes ? detector_.classes : 0);
  for (size_t at = 0; options.classes && at < options.class_count; at++) wanted[options.classes[at]] = 1;
  vision::Selection selection{options.confidence, options.iou,
                              options.max_boxes,  false,
                              options.agnostic,   options.classes ? wanted.data() : nullptr};
  vision::Outputs given{outputs_.data(), int32_t(outputs_.size())};
  boxes_.resize(options.max_boxes);
  extras_.resize(boxes_.size() * vision_extra_values(&detector_));
  int32_t count = vision_detect(&detector_, &given, &selection, placements_, boxes_.data(), extras_.data());
  boxes_.resize(std::max(count, 0));
  check(count);

  offload_prediction found{};
  found.box_count = boxes_.size(), found.boxes = boxes_.data();
  found.has_masks = detector_.extra == vision::kMask;
  static_assert(sizeof(offload_keypoint) == 3 * sizeof(float) &&
                sizeof(offload_rotated) == vision::kRotatedValues * sizeof(float));
  if (detector_.extra == vision::kAngle) found.rotated = reinterpret_cast<const offload_rotated*>(extras_.data());
  if (detector_.extra == vision::kKeypoints) {
    found.keypoint_count = detector_.extra_count / detector_.point_size;
    found.keypoints = reinterpret_cast<const offload_keypoint*>(extras_.data());
  }
  return found;
}

void Detector::mask(size_t box, offload_buffer mask) const {
  if (detector_.extra != vision::kMask || box >= boxes_.size()) {
    fail(OFFLOAD_BAD_ARGUMENT, "The session's last call found no box ", box, " with a mask.");
  }
  size_t pixels = size_t(placements_[0].before) * placements_[1].before;
  if (!mask.data || mask.bytes != pixels)
    fail(OFFLOAD_BAD_ARGUMENT, "A mask takes a byte for each of the frame's ", pixels, " pixels.");
  std::memset(mask.data, 0, pixels);
  vision::Outputs given{outputs_.data(), int32_t(outputs_.size())};
  check(vision_mask(&detector_, &given, placements_, &boxes_[box], &extras_[box * detector_.extra_count],
                    static_cast<uint8_t*>(mask.data)));
}

}  // namespace offload
