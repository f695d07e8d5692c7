#include "frames/resize.hpp"

#include <algorithm>
#include <cmath>

namespace offload {
namespace {

struct Filter {
  int first;
  std::vector<float> weights;
};

double cubic_weight(double x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// One for each pixel that is kept.
std::vector<Filter> smooth_filters(int before, Cut cut, bool cubic) {
  double scale = double(before) / cut.size, width = std::max(scale, 1.0), reach = width * (cubic ? 2 : 1);
  std::vector<Filter> filters;
  for (int kept = cut.first; kept < cut.first + cut.count; kept++) {
    double centre = (kept + 0.5) * scale, total = 0;
    int start = int(std::floor(centre - reach + 0.5)), stop = std::min(before, start + 2 * int(std::ceil(reach)) + 1);
    Filter filter{std::max(start, 0), {}};
    std::vector<double> weights;
    for (int tap = filter.first; tap < stop; tap++) {
      double x = std::abs(tap + 0.5 - centre) / width;
      total += weights.emplace_back(cubic ? cubic_weight(x) : std::max(0.0, 1 - x));
    }
    for (double weight : weights) filter.weights.push_back(float(weight / total));
    filters.push_back(std::move(filter));
  }
  return filters;
}

// Filters `count` neighbouring bytes, whose taps lie `step` apart. `sums` is room for as many floats.
void apply(const Filter& filter, const uint8_t* source, size_t step, size_t count, float* sums, uint8_t* result) {
  std::fill_n(sums, count, 0.5f);
  source += filter.first * step;
  for (size_t tap = 0; tap < filter.weights.size(); tap++) {
    for (size_t i = 0; i < count; i++) sums[i] += source[tap * step + i] * filter.weights[tap];
  }
  for (size_t i = 0; i < count; i++) result[i] = uint8_t(std::clamp(sums[i], 0.0f, 255.0f));
}

// Two neighbours, and their shares out of 2048.
struct Pair {
  int low, high, low_share, high_share;
};

// Past an edge, OpenCV gives one column all of the share, but keeps the shares of two equal rows.
std::vector<Pair> linear_pairs(int before, Cut cut, bool are_columns) {
  double scale = 1 / (double(cut.size) / before);
  std::vector<Pair> pairs;
  for (int kept = cut.first; kept < cut.first + cut.count; kept++) {
    float place = float((kept + 0.5) * scale - 0.5);
    int low = int(std::floor(place));
    float share = are_columns && (low < 0 || low >= before - 1) ? 0 : place - low;
    pairs.push_back({std::clamp(low, 0, before - 1), std::clamp(low + 1, 0, before - 1),
                     int(std::lrint((1 - share) * 2048)), int(std::lrint(share * 2048))});
  }
  return pairs;
}

}  // namespace

std::vector<uint8_t> resized_smoothly(const Picture& picture, Cut rows, Cut columns, bool cubic) {
  size_t row_bytes = 3 * size_t(columns.count);
  std::vector<uint8_t> narrow(picture.rows * row_bytes), result(rows.count * row_bytes);
  std::vector<float> sums(row_bytes);
  auto across = smooth_filters(picture.columns, columns, cubic), down = smooth_filters(picture.rows, rows, cubic);
  int stop = down.back().first + int(down.back().weights.size());
  for (int y = down.front().first; y < stop; y++) {
    float pixel[3];
    for (int x = 0; x < columns.count; x++)
      apply(across[x], picture.row(y), 3, 3, pixel, &narrow[y * row_bytes + 3 * x]);
  }
  for (int y = 0; y < rows.count; y++)
    apply(down[y], narrow.data(), row_bytes, row_bytes, sums.data(), &result[y * row_bytes]);
  return result;
}

std::vector<uint8_t> resized_like_opencv(const Picture& picture, Cut rows, Cut columns) {
  std::vector<uint8_t> result(3 * size_t(rows.count) * columns.count);
  uint8_t* next = result.data();
  auto across = linear_pairs(picture.columns, columns, true);
  for (const Pair& y : linear_pairs(picture.rows, rows, false)) {
    const uint8_t *upper = picture.row(y.low), *lower = picture.row(y.high);
    for (const Pair& x : across) {
      for (int channel = 0; channel < 3; channel++) {
        auto mixed = [&](const uint8_t* row) {
          return (row[3 * x.low + channel] * x.low_share + row[3 * x.high + channel] * x.high_share) >> 4;
        };
        *next++ = uint8_t(((mixed(upper) * y.low_share >> 16) + (mixed(lower) * y.high_share >> 16) + 2) >> 2);
      }
    }
  }
  return result;
}

}  // namespace offload
