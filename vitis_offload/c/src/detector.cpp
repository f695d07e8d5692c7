#include "detector.hpp"

#include <algorithm>
#include <cstring>

#include "error.hpp"
#include "vision/tracker.hpp"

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
  detector_.maps = detection.maps.data(), detector_.map_count = int32_t(detection.maps.size());
  programs_.clear();
  for (const CellProgram& own : detection.programs) {
    programs_.push_back({own.cells, own.first_row, own.row_step, int32_t(own.steps.size()), int32_t(own.numbers.size()),
                         int32_t(own.results.size()), int32_t(own.gates.size()), own.steps.data(), own.numbers.data(),
                         own.results.data(), own.gates.data()});
  }
  detector_.programs = programs_.data(), detector_.program_count = int32_t(programs_.size());
  detector_.prototype_table = detection.prototype_table.empty() ? nullptr : detection.prototype_table.data();
  detector_.bins = detection.bins.data(), detector_.bin_count = int32_t(detection.bins.size());
  detector_.shifts = detection.shifts.data(), detector_.shift_count = int32_t(detection.shifts.size());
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

offload_options Detector::options_to_track(offload_options options) const {
  check_options(options, manifest_.detection->core.classes);
  options.confidence = vision_tracker_floor(options.confidence);
  return options;
}

offload_prediction Detector::followed(offload_prediction found, float confidence) {
  tracker_.resize(vision_tracker_bytes() / sizeof(int32_t) + 1);
  ids_.resize(boxes_.size() + 1);  // so that it is never NULL
  vision_track(tracker_.data(), boxes_.data(), int32_t(boxes_.size()), confidence, ids_.data());
  size_t kept = 0, each = vision_extra_values(&detector_);
  for (size_t at = 0; at < boxes_.size(); at++) {
    if (!ids_[at]) continue;
    for (size_t value = 0; value < each; value++) extras_[kept * each + value] = extras_[at * each + value];
    boxes_[kept] = boxes_[at], ids_[kept++] = ids_[at];
  }
  boxes_.resize(kept);
  found.box_count = kept, found.ids = ids_.data();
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
