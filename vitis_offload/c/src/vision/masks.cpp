// An object's mask: where a weighted sum of the model's prototypes, enlarged to the frame, is over 0.
#include "vision/family.hpp"
#include "vision/list.hpp"

namespace vision {
namespace {

struct Prototypes {
  Values values;  // a row for each pixel
  int rows, columns;
};

// Without rows if the outputs have none.
Prototypes prototypes_of(const Detector& detector, const Outputs& outputs) {
  int count = detector.extra_count;
  if (outputs.tensors[0].step) {
    const Field& field = detector.prototypes;
    if (!detector.prototype_table || field.count != count || field.output < 0 || field.output >= outputs.count)
      return {};
    Prototypes found{{}, outputs.tensors[field.output].shape[1], outputs.tensors[field.output].shape[2]};
    return read(field, int64_t(found.rows) * found.columns, outputs, found.values) ? found : Prototypes{};
  }
  if (outputs.count < 2 || outputs.tensors[1].rank != 4) return {};
  const auto& [data, step, offset, rank, shape] = outputs.tensors[1];
  if (shape[1] == count) return {{data, nullptr, nullptr, 1, size_t(shape[2]) * shape[3], count}, shape[2], shape[3]};
  return shape[3] == count ? Prototypes{{data, nullptr, nullptr, size_t(count), 1, count}, shape[1], shape[2]}
                           : Prototypes{};
}

// Along one axis: the frame's pixels in a box, and the two prototype pixels that each lies between.
struct Span {
  int first, stop;
  float scale, shift, last;

  Span(float low, float high, Placement place, int input, int extent)
      : first(int(std::ceil(std::clamp(low, 0.0f, float(place.before))))),
        stop(int(std::ceil(std::clamp(high, 0.0f, float(place.before))))),
        scale(float(place.size) / place.before * extent / input),
        shift(float(place.shift) * extent / input - 0.5f),
        last(float(extent - 1)) {}
  float at(int pixel) const { return std::clamp((pixel + 0.5f) * scale + shift, 0.0f, last); }
  // The first pixel at or past a place, from `least` on. NaN gives `least`.
  int reaching(float place, int least) const {
    float pixel = std::ceil((place - shift) / scale - 0.5f);
    return pixel > least ? int(std::min(pixel, float(stop))) : least;
  }
};

// The weighted sums of one row of prototype pixels, from column `from` on.
void weigh(const Prototypes& prototypes, const float* table, const float* weights, int row, int from,
           List<float>& sums) {
  for (int at = 0; at < int(sums.size()); at++) {
    Values pixel =
        prototypes.values.row(size_t(row) * prototypes.columns + std::min(from + at, prototypes.columns - 1));
    float sum = 0;
    for (int c = 0; pixel.step && c < pixel.count; c++) sum += weights[c] * table[256 * c + 128 + pixel.integers()[c]];
    for (int c = 0; !pixel.step && c < pixel.count; c++) sum += weights[c] * pixel[c];
    sums[at] = sum;
  }
}

// The frame's rows between two rows of sums. Only the few cells whose corners differ in sign can hold the mask's edge.
struct Band {
  const float *upper, *lower;
  List<int> edges;

  Band(const float* upper, const float* lower, int count) : upper(upper), lower(lower) {
    for (int at = 0; at + 1 < count; at++)
      if (((upper[at] > 0) + (upper[at + 1] > 0) + (lower[at] > 0) + (lower[at + 1] > 0)) % 4) edges.add(at);
  }

  void fill(float share, const Span& across, int from, uint8_t* row) const {
    auto value = [&](int at) { return upper[at] + share * (lower[at] - upper[at]); };
    int start = across.first;
    bool inside = value(0) > 0;
    for (int at : edges) {
      float left = value(at), right = value(at + 1);
      if ((right > 0) == inside) continue;
      int stop = across.reaching(from + at + left / (left - right), start);
      if (inside) std::fill(row + start, row + stop, 1);
      start = stop, inside = !inside;
    }
    if (inside) std::fill(row + start, row + across.stop, 1);
  }
};

}  // namespace
}  // namespace vision

int32_t vision_mask(const vision::Detector* detector, const vision::Outputs* outputs,
                    const vision::Placement down_and_across[2], const offload_box* box, const float* coefficients,
                    uint8_t* mask) {
  using namespace vision;
  Prototypes prototypes = detector->extra == kMask ? prototypes_of(*detector, *outputs) : Prototypes{};
  if (!prototypes.rows) return kDoesNotFit;
  Span down(box->y0, box->y1, down_and_across[0], detector->rows, prototypes.rows);
  Span across(box->x0, box->x1, down_and_across[1], detector->columns, prototypes.columns);
  if (across.stop <= across.first) return 0;
  int from = int(across.at(across.first));

  List<float> sums[2];  // each row of prototypes is weighed once, into the list that its parity names
  for (int column = from; column <= int(across.at(across.stop - 1)) + 1; column++) sums[0].add(0), sums[1].add(0);
  if (sums[0].failed || sums[1].failed) return kOutOfMemory;
  int held[2] = {-1, -1};
  auto weighed = [&](int row) {
    if (held[row % 2] != row)
      weigh(prototypes, detector->prototype_table, coefficients, held[row % 2] = row, from, sums[row % 2]);
    return sums[row % 2].begin();
  };
  for (int y = down.first; y < down.stop;) {
    int row = int(down.at(y));
    Band band(weighed(row), weighed(std::min(row + 1, prototypes.rows - 1)), int(sums[0].size()));
    if (band.edges.failed) return kOutOfMemory;
    for (; y < down.stop && int(down.at(y)) == row; y++)
      band.fill(down.at(y) - row, across, from, mask + size_t(y) * down_and_across[1].before);
  }
  return 0;
}
