#include "vision/regions.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace vision {
namespace {

struct Point {
  double x, y;
};

// Where ArcFace and the models after it expect the eyes, the nose and the mouth's corners, in a square of 112.
constexpr Point kFace[5] = {
    {38.2946, 51.6963}, {73.5318, 51.5014}, {56.0252, 71.7366}, {41.5493, 92.3655}, {70.7299, 92.2041}};
constexpr double kFaceSide = 112;

// NaN beyond the horizon.
Point through(const double (&m)[9], double x, double y) {
  const double w = m[6] * x + m[7] * y + m[8], scale = w > 0 ? 1 / w : NAN;
  return {(m[0] * x + m[1] * y + m[2]) * scale, (m[3] * x + m[4] * y + m[5]) * scale};
}

double within(double value, double most) { return std::fmin(std::fmax(value, 0), most); }

// The least and the greatest corner of the upright box around a rectangle of the region, inside the frame.
void bounds(const Region& region, Point from, Point to, Point& low, Point& high) {
  low = {INFINITY, INFINITY}, high = {-INFINITY, -INFINITY};
  for (int corner = 0; corner < 4; corner++) {
    const Point at = through(region.to_frame, corner & 1 ? to.x : from.x, corner & 2 ? to.y : from.y);
    low = {std::fmin(low.x, at.x), std::fmin(low.y, at.y)}, high = {std::fmax(high.x, at.x), std::fmax(high.y, at.y)};
  }
  low = {within(low.x, region.frame_columns), within(low.y, region.frame_rows)};
  high = {within(high.x, region.frame_columns), within(high.y, region.frame_rows)};
}

void set(Region& region, int rows, int columns, const double (&to_frame)[9]) {
  region.rows = rows, region.columns = columns;
  std::memcpy(region.to_frame, to_frame, sizeof to_frame);
}

// As frame[int(y0):int(y1), int(x0):int(x1)] is.
void upright(const Point* ends, double margin, Region& region) {
  const double wider = margin * (ends[1].x - ends[0].x), higher = margin * (ends[1].y - ends[0].y);
  const int left = int(within(ends[0].x - wider, region.frame_columns));
  const int top = int(within(ends[0].y - higher, region.frame_rows));
  region.is_upright = true;
  set(region, int(within(ends[1].y + higher, region.frame_rows)) - top,
      int(within(ends[1].x + wider, region.frame_columns)) - left, {1, 0, double(left), 0, 1, double(top), 0, 0, 1});
}

bool is_clockwise(const Point* p) {
  for (int at = 0; at < 4; at++) {
    const Point a = p[at], b = p[(at + 1) % 4], c = p[(at + 2) % 4];
    if (!((b.x - a.x) * (c.y - b.y) > (b.y - a.y) * (c.x - b.x))) return false;
  }
  return true;
}

// Clockwise, from the side that runs most nearly to the right.
void put_in_order(Point* p) {
  const Point centre{(p[0].x + p[1].x + p[2].x + p[3].x) / 4, (p[0].y + p[1].y + p[2].y + p[3].y) / 4};
  const auto bearing = [](Point from, Point to) { return std::atan2(to.y - from.y, to.x - from.x); };
  for (int pass = 0; pass < 3; pass++) {
    for (int at = 0; at < 3; at++) {
      if (bearing(centre, p[at]) > bearing(centre, p[at + 1])) std::swap(p[at], p[at + 1]);
    }
  }
  const Point sorted[4] = {p[0], p[1], p[2], p[3]};
  const auto slant = [&](int at) { return std::abs(bearing(sorted[at], sorted[(at + 1) % 4])); };
  int first = 0;
  for (int at = 1; at < 4; at++) first = slant(at) < slant(first) ? at : first;
  for (int at = 0; at < 4; at++) p[at] = sorted[(first + at) % 4];
}

void straightened(Point* p, double margin, Region& region) {
  if (!is_clockwise(p)) put_in_order(p);
  if (!is_clockwise(p)) return;
  const auto length = [&](int a, int b) { return std::hypot(p[a].x - p[b].x, p[a].y - p[b].y); };
  const double grown = 1 + 2 * margin;
  const double width = grown * std::fmax(length(0, 1), length(3, 2));
  const double height = grown * std::fmax(length(0, 3), length(1, 2));
  // However far outside the frame the corners lie, the cut has at most four times its pixels, and sides that C takes.
  const double most = 4.0 * region.frame_rows * region.frame_columns;
  const double scale = std::min({1.0, std::sqrt(most / (width * height)), 32767 / std::fmax(width, height)});
  const int columns = int(width * scale + 1e-3), rows = int(height * scale + 1e-3);
  if (!columns || !rows) return;
  // From the unit square to the corners.
  const Point a{p[1].x - p[2].x, p[1].y - p[2].y}, b{p[3].x - p[2].x, p[3].y - p[2].y};
  const Point skew{p[0].x - p[1].x + p[2].x - p[3].x, p[0].y - p[1].y + p[2].y - p[3].y};
  const double area = a.x * b.y - a.y * b.x;
  const double g = (skew.x * b.y - skew.y * b.x) / area, h = (a.x * skew.y - a.y * skew.x) / area;
  double m[9] = {p[1].x * (1 + g) - p[0].x, p[3].x * (1 + h) - p[0].x, p[0].x,
                 p[1].y * (1 + g) - p[0].y, p[3].y * (1 + h) - p[0].y, p[0].y,
                 g,                         h,                         1};
  for (double* row = m; row < m + 9; row += 3) {
    row[2] -= margin * (row[0] + row[1]), row[0] *= grown / columns, row[1] *= grown / rows;
  }
  set(region, rows, columns, m);
}

// By the turn, the scale and the shift that take the points nearest to kFace.
void aligned(const Point* p, double margin, int rows, int columns, Region& region) {
  const double zoom = rows / kFaceSide / (1 + 2 * margin);
  Point wanted[5], from{}, to{};
  for (int at = 0; at < 5; at++) {
    wanted[at] = {(kFace[at].x - kFaceSide / 2) * zoom + columns / 2.0,
                  (kFace[at].y - kFaceSide / 2) * zoom + rows / 2.0};
    from = {from.x + p[at].x / 5, from.y + p[at].y / 5}, to = {to.x + wanted[at].x / 5, to.y + wanted[at].y / 5};
  }
  double along = 0, across = 0, spread = 0;
  for (int at = 0; at < 5; at++) {
    const Point a{p[at].x - from.x, p[at].y - from.y}, b{wanted[at].x - to.x, wanted[at].y - to.y};
    along += a.x * b.x + a.y * b.y, across += a.x * b.y - a.y * b.x, spread += a.x * a.x + a.y * a.y;
  }
  const double size = along * along + across * across;
  if (!(spread > 1 && size > 0)) return;
  const double c = along * spread / size, s = across * spread / size;
  set(region, rows, columns, {c, s, from.x - c * to.x - s * to.y, -s, c, from.y + s * to.x - c * to.y, 0, 0, 1});
}

// YUV as in vision_convert_yuv.
inline void read_pixel(const Frame& frame, ptrdiff_t x, ptrdiff_t y, uint8_t* bgr) {
  const uint8_t* row = frame.pixels + y * frame.row_bytes;
  if (frame.order == OFFLOAD_BGR || frame.order == OFFLOAD_RGB) {
    const int blue = frame.order == OFFLOAD_RGB ? 2 : 0;
    bgr[0] = row[3 * x + blue], bgr[1] = row[3 * x + 1], bgr[2] = row[3 * x + 2 - blue];
    return;
  }
  const int shift = frame.order == OFFLOAD_YUYV;
  const uint8_t* pair = (shift ? row + 1 : frame.chroma + y / 2 * frame.row_bytes) + ((x & ~1) << shift);
  const int luma = std::max(row[x << shift] - 16, 0) * 1220542 + (1 << 19), u = pair[0] - 128;
  const int v = pair[1 << shift] - 128;
  const auto level = [](int sum) { return uint8_t(std::min(std::max(sum >> 20, 0), 255)); };
  bgr[0] = level(luma + 2116026 * u), bgr[1] = level(luma - 409993 * u - 852492 * v);
  bgr[2] = level(luma + 1673527 * v);
}

inline void sample(const Frame& frame, const Region& region, Point at, uint8_t* bgr) {
  constexpr int kBits = 8, kOne = 1 << kBits;
  int sums[3] = {};
  if (at.x > -1 && at.y > -1 && at.x < region.frame_columns && at.y < region.frame_rows) {
    const int x = int((at.x + 1) * kOne + 0.5), y = int((at.y + 1) * kOne + 0.5);
    for (int corner = 0; corner < 4; corner++) {
      const int column = (x >> kBits) - 1 + (corner & 1), row = (y >> kBits) - 1 + (corner >> 1);
      const int weight = (corner & 1 ? x % kOne : kOne - x % kOne) * (corner & 2 ? y % kOne : kOne - y % kOne);
      if (column < 0 || row < 0 || column >= region.frame_columns || row >= region.frame_rows) continue;
      read_pixel(frame, column, row, bgr);
      for (int channel = 0; channel < 3; channel++) sums[channel] += weight * bgr[channel];
    }
  }
  for (int channel = 0; channel < 3; channel++) bgr[channel] = uint8_t((sums[channel] + kOne * kOne / 2) >> 2 * kBits);
}

}  // namespace
}  // namespace vision

using namespace vision;

void vision_region(const offload_region* given, int32_t frame_rows, int32_t frame_columns, int32_t input_rows,
                   int32_t input_columns, Region* region) {
  *region = {0, 0, frame_rows, frame_columns, 0, {}};
  Point points[5];
  for (int at = 0; at < given->point_count; at++) {
    points[at] = {given->points[at][0], given->points[at][1]};
    if (!std::isfinite(points[at].x + points[at].y)) return;
  }
  if (given->point_count == 2) upright(points, given->margin, *region);
  else if (given->point_count == 4) straightened(points, given->margin, *region);
  else aligned(points, given->margin, input_rows, input_columns, *region);
  Point low, high;
  bounds(*region, {0, 0}, {double(region->columns), double(region->rows)}, low, high);
  if (region->rows < 1 || region->columns < 1 || high.x <= low.x || high.y <= low.y) region->rows = region->columns = 0;
}

void vision_cut(const Frame* frame, const Region* region, uint8_t* pixels) {
  const Frame source = *frame;  // copies, which the stores cannot change
  const Region cut = *region;
  const int left = cut.is_upright ? int(cut.to_frame[2]) : 0, top = cut.is_upright ? int(cut.to_frame[5]) : 0;
  for (int y = 0; y < cut.rows; y++) {
    for (int x = 0; x < cut.columns; x++, pixels += 3) {
      if (cut.is_upright) read_pixel(source, left + x, top + y, pixels);
      else sample(source, cut, through(cut.to_frame, x, y), pixels);
    }
  }
}

void vision_place_points(const Region* region, float* points, int32_t count, int32_t step) {
  for (; count--; points += step) {
    const Point at = through(region->to_frame, points[0], points[1]);
    points[0] = float(at.x), points[1] = float(at.y);
  }
}

void vision_place_boxes(const Region* region, float* boxes, int32_t count, int32_t step) {
  for (Point low, high; count--; boxes += step) {
    bounds(*region, {boxes[0], boxes[1]}, {boxes[2], boxes[3]}, low, high);
    boxes[0] = float(low.x), boxes[1] = float(low.y), boxes[2] = float(high.x), boxes[3] = float(high.y);
  }
}

void vision_place_rotated(const Region* region, offload_rotated* rotated, int32_t count) {
  for (; count--; rotated++) {
    auto& corners = rotated->corners;
    for (auto& corner : corners) vision_place_points(region, corner, 1, 2);
    if (!region->is_upright) rotated->angle = std::atan2(corners[1][1] - corners[2][1], corners[1][0] - corners[2][0]);
  }
}

void vision_place_map(const Region* region, const uint8_t* map, int32_t rows, int32_t columns, int32_t value_bytes,
                      const Placement* down_and_across, const int32_t* input, uint8_t* frame_map) {
  const double(&m)[9] = region->to_frame;
  double back[9] = {m[4] * m[8] - m[5] * m[7], m[2] * m[7] - m[1] * m[8], m[1] * m[5] - m[2] * m[4],
                    m[5] * m[6] - m[3] * m[8], m[0] * m[8] - m[2] * m[6], m[2] * m[3] - m[0] * m[5],
                    m[3] * m[7] - m[4] * m[6], m[1] * m[6] - m[0] * m[7], m[0] * m[4] - m[1] * m[3]};
  const auto on_the_map = [&](double at, int axis) {
    const double extent = axis ? columns : rows;
    if (!down_and_across) return (at + 0.5) * extent / (axis ? region->columns : region->rows);
    const Placement place = down_and_across[axis];
    return ((at + 0.5) * place.size / place.before + place.shift) * extent / input[axis];
  };
  Point low, high;
  bounds(*region, {-1, -1}, {double(region->columns), double(region->rows)}, low, high);
  for (ptrdiff_t y = ptrdiff_t(low.y); y < high.y; y++) {
    for (ptrdiff_t x = ptrdiff_t(low.x); x < high.x; x++) {
      const Point at = through(back, double(x), double(y));
      const double row = on_the_map(at.y, 0), column = on_the_map(at.x, 1);
      if (!(row >= 0 && row < rows && column >= 0 && column < columns)) continue;
      std::memcpy(frame_map + (y * region->frame_columns + x) * value_bytes,
                  map + (ptrdiff_t(row) * columns + ptrdiff_t(column)) * value_bytes, value_bytes);
    }
  }
}
