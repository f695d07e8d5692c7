#include "vision/suppression.hpp"

namespace vision {
namespace {

constexpr size_t kMostRotated = 30000;  // that are looked at: each is compared with all before it
constexpr float kTiny = 1e-7f;

// Int8 scores often tie, and then the earlier row wins.
bool is_worse(const Candidate& a, const Candidate& b) {
  if (a.score != b.score) return a.score < b.score;
  return a.order != b.order ? a.order > b.order : a.class_id > b.class_id;
}

bool is_same(const Shape& a, const Shape& b) {
  return std::equal(a.centre, a.centre + 2, b.centre) && std::equal(a.size, a.size + 2, b.size);
}

bool overlap(const Shape& a, const Shape& b, float iou) {
  float shared = 1;
  for (int axis : {0, 1}) {
    auto side = [&](const Shape& shape, float sign) { return shape.centre[axis] + sign * shape.size[axis] / 2; };
    shared *= std::max(std::min(side(a, 1), side(b, 1)) - std::max(side(a, -1), side(b, -1)), 0.0f);
  }
  return shared > iou * (a.size[0] * a.size[1] + b.size[0] * b.size[1] - shared);
}

// A rotated box as the normal distribution that has its mean and its covariance.
struct Gaussian {
  float x, y, xx, yy, xy;
  int32_t class_id;

  explicit Gaussian(const Object& object)
      : x(object.shape.centre[0]), y(object.shape.centre[1]), class_id(object.candidate.class_id) {
    const Shape& shape = object.shape;
    float along = shape.size[0] * shape.size[0] / 12, across = shape.size[1] * shape.size[1] / 12;
    float cosine = std::cos(shape.angle), sine = std::sin(shape.angle);
    xx = along * cosine * cosine + across * sine * sine;
    yy = along * sine * sine + across * cosine * cosine;
    xy = (along - across) * cosine * sine;
  }
  float determinant() const { return std::max(xx * yy - xy * xy, 0.0f); }
};

// By ProbIoU (Llerena et al., 2021), which is one less their Hellinger distance. `reach` is the Bhattacharyya distance
// that the threshold stands for.
bool overlap(const Gaussian& a, const Gaussian& b, float reach) {
  float xx = a.xx + b.xx, yy = a.yy + b.yy, xy = a.xy + b.xy, x = a.x - b.x, y = a.y - b.y;
  float joint = xx * yy - xy * xy, apart = (xx * y * y + yy * x * x - 2 * xy * x * y) / (4 * (joint + kTiny));
  if (!(apart < reach)) return false;
  return apart + std::log(joint / (4 * std::sqrt(a.determinant() * b.determinant()) + kTiny) + kTiny) / 2 < reach;
}

}  // namespace

void suppress(const Proposals& proposals, const Selection& selection, bool rotated, List<Candidate>& candidates,
              List<Object>& kept) {
  float distance = 1 - selection.iou, reach = -std::log(1 - distance * distance);
  bool suppresses = proposals.family->suppression != Suppression::kNone;
  List<Gaussian> earlier;  // as Ultralytics has it, a rotated box that was suppressed still suppresses others
  // A heap, since most candidates are never reached.
  std::make_heap(candidates.begin(), candidates.end(), is_worse);
  for (Candidate* end = candidates.end(); end != candidates.begin(); end--) {
    if (int64_t(kept.size()) >= selection.most || earlier.size() >= kMostRotated) break;
    std::pop_heap(candidates.begin(), end, is_worse);
    Object next{end[-1], proposals.shape(end[-1].table, end[-1].row)};
    auto is_rival = [&](int32_t class_id) { return selection.agnostic || class_id == next.candidate.class_id; };
    bool hidden;
    if (rotated && suppresses) {
      Gaussian own(next);
      hidden = selection.iou < 1 &&
               std::any_of(
                   earlier.begin(), earlier.end(),
                   [&](const Gaussian& better) { return is_rival(better.class_id) && overlap(better, own, reach); });
      earlier.add(own);
    } else {
      hidden = std::any_of(kept.begin(), kept.end(), [&](const Object& better) {
        if (!suppresses) return selection.agnostic && is_same(better.shape, next.shape);  // one cell, with two classes
        return is_rival(better.candidate.class_id) && selection.iou < 1 &&
               overlap(better.shape, next.shape, selection.iou);
      });
    }
    if (!hidden) kept.add(next);
  }
  kept.failed |= earlier.failed;
}

}  // namespace vision
