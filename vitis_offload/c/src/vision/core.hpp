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
  int32_t rank, shape[4];
};

// This and Grid are as in the manifest. A field that is absent has a count of 0.
struct Field {
  int32_t output, pixel, channel, count;
};

struct Grid {
  int32_t rows, columns;
  float stride[2], anchor[2];
  int32_t first_row, row_step;
  Field box, objectness, scores;
};

// The grids say how to read a subgraph's int8 outputs. The model's own, in float, need none.
struct Detector {
  const char* family;
  int32_t classes, rows, columns;  // the last two are the input's
  const Grid* grids;
  int32_t grid_count;
};

struct Outputs {
  const Tensor* tensors;
  int32_t count;
};

struct Selection {
  float confidence, iou;
  int32_t most;
  int32_t every_class;  // a box may come once for each class that passes, and not only for its best
};

// How a frame lies in the model's input, along one axis: x in the frame is at x * size / before + shift.
struct Placement {
  int32_t before, size, shift;
};

}  // namespace vision

// Fills `boxes`, which has room for selection->most, best first and in the frame's pixels. Returns how many.
VISION_API int32_t vision_detect(const vision::Detector* detector, const vision::Outputs* outputs,
                                 const vision::Selection* selection, const vision::Placement down_and_across[2],
                                 offload_box* boxes);

// For a build to check its grids with: centre, size and every score of each row, in the input's pixels. Rows past
// `room` are left out. Returns how many there are.
VISION_API int32_t vision_rows(const vision::Detector* detector, const vision::Outputs* outputs, float* rows,
                               int32_t room);
