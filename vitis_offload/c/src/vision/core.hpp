// The vision core: from a model's outputs to its answers. The C API links it, and Python calls it through ctypes, with
// the same structures in the package vision. It throws nothing, and needs only the C library.
#pragma once

#include <cstdint>

#include "offload.h"

#define VISION_API extern "C" __attribute__((visibility("default")))

namespace vision {

// What a function returns in place of a count.
enum Failure { kUnknownFamily = -1, kDoesNotFit = -2, kOutOfMemory = -3 };

// Dense float32, or int8 in which q at channel c, the last axis, stands for q * step[c] + offset[c].
struct Tensor {
  const void* data;
  const float *step, *offset;  // null for floats
  int32_t rank, shape[4];  // the last stands for any later axes too
};

// This and Grid are as in the manifest. A field that is absent has a count of 0.
struct Field {
  int32_t output, pixel, channel, count;
  int32_t cell_step, value_step;
};

struct Grid {
  int32_t rows, columns;
  float stride[2], anchor[2];
  int32_t first_row, row_step;
  Field box, objectness, scores, extra;
  int32_t variant;   // of the family's formulas
  int32_t squashed;  // its values have had their sigmoids, or their softmax
  float reach;       // over how many cells a YOLOv5's centre may move
};

// A model's own decoding of a run of cells, as bundle/cell_programs.py tells of it.
struct Program {
  int32_t cells, first_row, row_step;
  int32_t step_values, number_count, result_count, gate_values;  // the lengths of these:
  const int32_t* steps;
  const float* numbers;
  const int32_t *results, *gates;
};

// What a row has besides its box and its scores.
enum Extra : int32_t { kNothing, kMask, kKeypoints, kAngle };
constexpr int kRotatedValues = 9;  // of a box that was found: its angle, then x and y of each corner

// The grids, or else the programs, say how to read a subgraph's int8 outputs. The model's own are in float, and need
// maps only if they are not decoded.
struct Detector {
  const char* family;
  int32_t classes, rows, columns;  // the last two are the input's
  const Grid* grids;
  int32_t grid_count;
  int32_t extra, extra_count, point_size;  // the second counts values; a keypoint has 2 or 3
  Field prototypes;                        // of masks, among the int8 outputs
  const float* prototype_table;            // for each of their channels, what each int8 from -128 up stands for
  const float* bins;  // the distance that each of a side's bins stands for, where that is not its index
  int32_t bin_count;
  // For each column and then each row of each grid: pixels to add to a centre, a size and a keypoint along that axis.
  const float* shifts;
  int32_t shift_count;
  // Of the model's own outputs: whether a box is two corners, and whether boxes and keypoints run from 0 to 1.
  int32_t corners, boxes_in_fractions, points_in_fractions;
  const Grid* maps;
  int32_t map_count;
  const Program* programs;
  int32_t program_count;
};

struct Outputs {
  const Tensor* tensors;
  int32_t count;
};

struct Selection {
  float confidence, iou;
  int32_t most;
  int32_t every_class;    // a box may come once for each class that passes, and not only for its best
  int32_t agnostic;       // a box suppresses those of other classes too
  const uint8_t* wanted;  // for each class; or null for all
};

// How a frame lies in the model's input, along one axis: x in the frame is at x * size / before + shift.
struct Placement {
  int32_t before, size, shift;
};

}  // namespace vision

// How many values a box that was found has besides: a mask's coefficients; x, y and visibility of each keypoint; or
// kRotatedValues.
VISION_API int32_t vision_extra_values(const vision::Detector* detector);

// Fills `boxes` and `extras`, which have room for selection->most, best first and in the frame's pixels. Returns how
// many.
VISION_API int32_t vision_detect(const vision::Detector* detector, const vision::Outputs* outputs,
                                 const vision::Selection* selection, const vision::Placement down_and_across[2],
                                 offload_box* boxes, float* extras);

// Sets to 1 the object's pixels in `mask`, which is of the frame's size. It touches nothing outside the box.
VISION_API int32_t vision_mask(const vision::Detector* detector, const vision::Outputs* outputs,
                               const vision::Placement down_and_across[2], const offload_box* box,
                               const float* coefficients, uint8_t* mask);

// For a build to check its grids with: centre, size, every score and the extra values of each row, in the input's
// pixels. Rows past `room` are left out. Returns how many there are.
VISION_API int32_t vision_rows(const vision::Detector* detector, const vision::Outputs* outputs, float* rows,
                               int32_t room);
