// The answers that are not boxes: a depth map, points and text. Python calls these with the structures of
// vision/answers.py.
#pragma once

#include "vision/core.hpp"

namespace vision {

// How a frame lies in the model's input.
struct View {
  int32_t rows, columns;  // the input's
  Placement down, across;

  // Index 0 is x, and 1 is y.
  const Placement& along(int axis) const { return axis ? down : across; }
  int room(int axis) const { return axis ? rows : columns; }
};

// Floats, in planes that each cover the whole input.
struct Planes {
  const float* values;
  int32_t count, rows, columns, channels_last;
};

enum Unit : int32_t { kPixels, kFractions, kSigned };  // the last runs from -1 to 1 over the input

// A row of points, each of `size` values that start with its place.
struct Landmarks {
  const float* values;
  int32_t count, size, unit, y_first;
  int32_t score;  // which of a point's values it is; 0 if there is none
};

// A reader's scores for each step and class: floats, or int8 logits that are each worth `step`.
struct Steps {
  const void* data;
  float step;  // 0 for floats
  int32_t count, classes, classes_first, blank;
  int32_t probabilities;  // or else logits
};

}  // namespace vision

// The first plane at each of the frame's pixels, and NaN at those that a crop left out. Returns 0 or a Failure.
VISION_API int32_t vision_depth(const vision::Planes* map, const vision::View* view, float* depth);

// Each fills a keypoint for every point or plane, in the frame's pixels.
VISION_API void vision_landmarks(const vision::Landmarks* row, const vision::View* view, offload_keypoint* points);
VISION_API void vision_peaks(const vision::Planes* heatmaps, int32_t are_logits, const vision::View* view,
                             offload_keypoint* points);

// CTC's best path, without its blanks and repeats. `characters` has room for every step. Returns how many there are.
VISION_API int32_t vision_text(const vision::Steps* steps, offload_class* characters);
