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

void blend(const float* __restrict upper, const float* __restrict lower, float share, int count,
           uint8_t* __restrict mask) {
  for (int x = 0; x < count; x++) mask[x] = upper[x] + share * (lower[x] - upper[x]) > 0;
}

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
  int width = across.stop - across.first, from = int(across.at(across.first));
  if (width <= 0) return 0;

  List<float> sums, enlarged;
  for (int column = from; column <= int(across.at(across.stop - 1)) + 1; column++) sums.add(0);
  for (int x = 0; x < 2 * width; x++) enlarged.add(0);
  if (sums.failed || enlarged.failed) return kOutOfMemory;

  // Each row of prototypes is weighed and widened once, into the half of `enlarged` that its parity names.
  int held[2] = {-1, -1};
  auto widened = [&](int row) {
    float* line = &enlarged[size_t(row % 2) * width];
    if (held[row % 2] == row) return line;
    weigh(prototypes, detector->prototype_table, coefficients, held[row % 2] = row, from, sums);
    for (int x = 0; x < width; x++) {
      float place = across.at(across.first + x);
      const float* pair = &sums[int(place) - from];
      line[x] = pair[0] + (place - int(place)) * (pair[1] - pair[0]);
    }
    return line;
  };
  for (int y = down.first; y < down.stop; y++) {
    float place = down.at(y);
    const float *upper = widened(int(place)), *lower = widened(std::min(int(place) + 1, prototypes.rows - 1));
    blend(upper, lower, place - int(place), width, mask + size_t(y) * down_and_across[1].before + across.first);
  }
  return 0;
}
