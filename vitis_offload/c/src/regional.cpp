#include "regional.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "error.hpp"

namespace offload {
namespace {

constexpr int kFacePoints = 5;
constexpr float kWidestMargin = 10;

}  // namespace

offload_region region_of(const offload_prediction& found, size_t box, float margin) {
  if (box >= found.box_count) return {};
  const offload_box& sides = found.boxes[box];
  offload_region region{2, {{sides.x0, sides.y0}, {sides.x1, sides.y1}}, margin};
  if (found.keypoint_count == kFacePoints) {
    region.point_count = kFacePoints;
    for (int at = 0; at < kFacePoints; at++) {
      const offload_keypoint& point = found.keypoints[box * kFacePoints + at];
      region.points[at][0] = point.x, region.points[at][1] = point.y;
    }
  } else if (found.rotated) {
    region.point_count = 4;
    std::memcpy(region.points, found.rotated[box].corners, sizeof found.rotated[box].corners);
  }
  return region;
}

offload_frame Regional::cut(const offload_frame& frame, const offload_region& given) {
  if (given.point_count != 2 && given.point_count != 4 && given.point_count != kFacePoints)
    fail(OFFLOAD_BAD_ARGUMENT, "A region has 2, 4 or 5 points, and not ", given.point_count, ".");
  if (!(given.margin >= 0 && given.margin <= kWidestMargin))
    fail(OFFLOAD_BAD_ARGUMENT, "A region's margin runs from 0 to ", kWidestMargin, ", and is not ", given.margin, ".");
  const FittedFrame whole(frame, manifest_);
  const vision::Frame& source = whole.source();
  vision_region(&given, frame.height, frame.width, whole.rows, whole.columns, &region_);
  if (!region_.rows) return cut_ = {};
  if (region_.is_upright && (source.order == OFFLOAD_BGR || source.order == OFFLOAD_RGB)) {
    const ptrdiff_t left = ptrdiff_t(region_.to_frame[2]), top = ptrdiff_t(region_.to_frame[5]);
    return cut_ = {source.pixels + top * source.row_bytes + 3 * left, region_.columns, region_.rows,
                   size_t(source.row_bytes), frame.order};
  }
  pixels_.resize(3 * size_t(region_.rows) * region_.columns);
  vision_cut(&source, &region_, pixels_.data());
  return cut_ = {pixels_.data(), region_.columns, region_.rows, 0, OFFLOAD_BGR};
}

void Regional::place_classes(offload_prediction& found) {
  classes_.assign(frame_pixels(), 0);
  if (found.mask) {
    const FittedFrame fitted(cut_, manifest_);
    const Placement places[] = {fitted.down, fitted.across};
    const int32_t input[] = {fitted.rows, fitted.columns};
    vision_place_map(&region_, found.mask, found.mask_height, found.mask_width, 1,
                     manifest_.preprocessing.crop ? places : nullptr, input, classes_.data());
  }
  found.mask_width = region_.frame_columns, found.mask_height = region_.frame_rows, found.mask = classes_.data();
}

void Regional::place_depth(offload_prediction& found) {
  depth_.assign(frame_pixels(), NAN);
  if (found.depth) {
    vision_place_map(&region_, reinterpret_cast<const uint8_t*>(found.depth), region_.rows, region_.columns,
                     sizeof(float), nullptr, nullptr, reinterpret_cast<uint8_t*>(depth_.data()));
  }
  found.depth = depth_.data();
}

offload_prediction Regional::placed(offload_prediction found) {
  if (manifest_.task == OFFLOAD_SEGMENT) place_classes(found);
  if (manifest_.task == OFFLOAD_DEPTH) place_depth(found);
  if (manifest_.task == OFFLOAD_TEXT && !found.text) found.text = "";
  boxes_.assign(found.boxes, found.boxes + found.box_count);
  for (offload_box& box : boxes_) {
    float sides[] = {box.x0, box.y0, box.x1, box.y1};
    vision_place_boxes(&region_, sides, 1, 0);
    box.x0 = sides[0], box.y0 = sides[1], box.x1 = sides[2], box.y1 = sides[3];
  }
  const size_t runs = manifest_.task == OFFLOAD_DETECT ? found.box_count : 1;
  keypoints_.assign(found.keypoints, found.keypoints + runs * found.keypoint_count);
  for (offload_keypoint& point : keypoints_) {
    float place[] = {point.x, point.y};
    vision_place_points(&region_, place, 1, 0);
    point.x = place[0], point.y = place[1];
  }
  rotated_.assign(found.rotated, found.rotated + (found.rotated ? found.box_count : 0));
  vision_place_rotated(&region_, rotated_.data(), int32_t(rotated_.size()));
  if (found.boxes) found.boxes = boxes_.data();
  if (found.keypoints) found.keypoints = keypoints_.data();
  if (found.rotated) found.rotated = rotated_.data();
  return found;
}

void Regional::mask(const Detector& detector, size_t box, offload_buffer mask) const {
  if (!mask.data || mask.bytes != frame_pixels())
    fail(OFFLOAD_BAD_ARGUMENT, "A mask takes a byte for each of the frame's ", frame_pixels(), " pixels.");
  std::vector<uint8_t> own(size_t(region_.rows) * region_.columns);
  detector.mask(box, {own.data(), own.size()});
  std::memset(mask.data, 0, mask.bytes);
  vision_place_map(&region_, own.data(), region_.rows, region_.columns, 1, nullptr, nullptr,
                   static_cast<uint8_t*>(mask.data));
}

}  // namespace offload
