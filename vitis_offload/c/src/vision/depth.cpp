// A map of floats, at the frame's size.
#include <algorithm>
#include <cmath>

#include "vision/answers.hpp"
#include "vision/lanes.hpp"

namespace vision {
namespace {

// The two of the map's cells that one of the frame's pixels lies between. The share is NaN if the model did not see it.
struct Tap {
  int32_t low, high;
  float share;
};

// It reads no cell that lies wholly on a letterbox's bar.
Tap tap(const View& view, int axis, int extent, int pixel) {
  const Placement& place = view.along(axis);
  double room = view.room(axis), in_input = (pixel + 0.5) * place.size / place.before + place.shift;
  if (in_input < 0 || in_input > room) return {0, 0, NAN};
  double first = std::floor(std::max(place.shift, 0) * extent / room);
  double last = std::ceil(std::min(double(place.shift) + place.size, room) * extent / room) - 1;
  double at = std::clamp(in_input * extent / room - 0.5, first, std::max(first, last));
  return {int32_t(at), int32_t(std::ceil(at)), float(at - std::floor(at))};
}

float blended(const float* values, const Tap& tap) {
  return values[tap.low] + (values[tap.high] - values[tap.low]) * tap.share;
}

}  // namespace
}  // namespace vision

int32_t vision_depth(const vision::Planes* map, const vision::View* view, float* depth) {
  using namespace vision;
  const int width = view->across.before;
  Buffer<Tap> columns(width);
  Buffer<float> line(map->columns);
  if (!columns || !line) return kOutOfMemory;
  for (int x = 0; x < width; x++) columns[x] = tap(*view, 0, map->columns, x);
  for (int y = 0; y < view->down.before; y++) {
    Tap row = tap(*view, 1, map->rows, y);
    const float* above = map->values + size_t(row.low) * map->columns;
    const float* below = map->values + size_t(row.high) * map->columns;
    for (int x = 0; x < map->columns; x++) line[x] = above[x] + (below[x] - above[x]) * row.share;
    for (int x = 0; x < width; x++) *depth++ = blended(line, columns[x]);
  }
  return 0;
}
