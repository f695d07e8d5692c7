// Points in the frame's pixels: from a row of their places, or from the peaks of heatmaps.
#include "vision/answers.hpp"
#include "vision/family.hpp"

namespace vision {
namespace {

// From a fraction of the input. It is not clipped: a face's points may lie beyond the edge of its crop.
float in_the_frame(const View& view, int axis, float fraction) {
  const Placement& place = view.along(axis);
  return (fraction * view.room(axis) - place.shift) * place.before / place.size;
}

// How far from the middle one of three values the parabola through them peaks.
float summit(const float* middle, size_t step, int at, int extent) {
  if (at == 0 || at == extent - 1) return 0;
  float before = *(middle - step), after = middle[step], bend = 2 * *middle - before - after;
  return bend > 0 ? (after - before) / (2 * bend) : 0;
}

}  // namespace
}  // namespace vision

void vision_landmarks(const vision::Landmarks* row, const vision::View* view, offload_keypoint* points) {
  using namespace vision;
  for (int index = 0; index < row->count; index++) {
    const float* values = row->values + size_t(index) * row->size;
    auto place = [&](int axis) {
      float value = values[row->y_first ? 1 - axis : axis];
      if (row->unit == kPixels) value /= view->room(axis);
      return in_the_frame(*view, axis, row->unit == kSigned ? (value + 1) / 2 : value);
    };
    points[index] = {place(0), place(1), row->score ? values[row->score] : 1};
  }
}

void vision_peaks(const vision::Planes* heatmaps, int32_t are_logits, const vision::View* view,
                  offload_keypoint* points) {
  using namespace vision;
  const int rows = heatmaps->rows, columns = heatmaps->columns;
  const size_t cells = size_t(rows) * columns, step = heatmaps->channels_last ? heatmaps->count : 1;
  for (int index = 0; index < heatmaps->count; index++) {
    const float* plane = heatmaps->values + (heatmaps->channels_last ? index : index * cells);
    size_t best = 0;
    for (size_t cell = 1; cell < cells; cell++) best = plane[cell * step] > plane[best * step] ? cell : best;
    const float* peak = plane + best * step;
    int x = int(best % columns), y = int(best / columns);
    points[index] = {in_the_frame(*view, 0, (x + 0.5f + summit(peak, step, x, columns)) / columns),
                     in_the_frame(*view, 1, (y + 0.5f + summit(peak, step * columns, y, rows)) / rows),
                     are_logits ? sigmoid(*peak) : std::clamp(*peak, 0.0f, 1.0f)};
  }
}
