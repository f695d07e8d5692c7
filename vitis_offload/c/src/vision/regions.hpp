// A part of a frame that a model sees in place of the whole, and the way back from its answers to the frame.
#pragma once

#include "vision/fit.hpp"

namespace vision {

struct Region {
  int32_t rows, columns;  // of what is cut out; 0 if there is nothing
  int32_t frame_rows, frame_columns;
  int32_t is_upright;  // it is the frame's own pixels, from to_frame[2] across and to_frame[5] down
  double to_frame[9];  // takes x, y and 1 there to the frame's, as a perspective does
};

}  // namespace vision

// A face is cut at the size of the model's input.
VISION_API void vision_region(const offload_region* given, int32_t frame_rows, int32_t frame_columns,
                              int32_t input_rows, int32_t input_columns, vision::Region* region);

// Writes the region's pixels, as BGR. They are sampled as cv2.warpPerspective does, and black outside the frame.
VISION_API void vision_cut(const vision::Frame* frame, const vision::Region* region, uint8_t* pixels);

// Each moves `count` items, `step` floats apart, to the frame: x and y; two corners; or an offload_rotated.
VISION_API void vision_place_points(const vision::Region* region, float* points, int32_t count, int32_t step);
VISION_API void vision_place_boxes(const vision::Region* region, float* boxes, int32_t count, int32_t step);
VISION_API void vision_place_rotated(const vision::Region* region, offload_rotated* rotated, int32_t count);

// Copies a map into one of the frame's size, by the nearest value. It lies over what `down_and_across` keeps of the
// region in an input of `input` rows and columns, or with none over all of it.
VISION_API void vision_place_map(const vision::Region* region, const uint8_t* map, int32_t rows, int32_t columns,
                                 int32_t value_bytes, const vision::Placement* down_and_across, const int32_t* input,
                                 uint8_t* frame_map);
