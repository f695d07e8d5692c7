#include "vision/tracker.hpp"

#include <algorithm>

namespace vision {
namespace {

constexpr int kMostTracks = 1024, kMostBoxes = 1024, kMostColumns = std::max(kMostTracks, kMostBoxes);
constexpr int kPatience = 30;  // frames for which a hidden object's id is kept
constexpr float kDoubtful = 0.1f;
// What a pair must exceed: overlap times score for a sure box, and overlap alone for a doubtful one.
constexpr float kSureMatch = 0.2f, kDoubtfulMatch = 0.5f;
constexpr float kConfirmingMatch = 0.3f;  // for a track's second box, which gives it its id
constexpr float kUsualConfidence = 0.25f;
constexpr float kOtherClass = 0.8f;  // a class may flicker, as between car and truck, but its own is likelier
// Deviations, for each frame and as shares of the box's height. The aspect ratio's are absolute.
constexpr float kPositionNoise = 1.f / 20, kSpeedNoise = 1.f / 160;
constexpr float kAspectNoise = 1e-2f, kAspectSpeedNoise = 1e-5f, kAspectError = 1e-1f;

enum Axis { kX, kY, kAspect, kHeight, kAxes };

// A Kalman filter for one quantity at a steady speed. With independent noise, a box's filter is four of these.
struct Motion {
  float value, speed;
  float variance, covariance, speed_variance;

  void predict(float noise, float speed_noise) {
    value += speed;
    variance += 2 * covariance + speed_variance + noise * noise;
    covariance += speed_variance;
    speed_variance += speed_noise * speed_noise;
  }
  void correct(float seen, float error) {
    const float total = variance + error * error, gain = variance / total, speed_gain = covariance / total;
    speed += speed_gain * (seen - value);
    value += gain * (seen - value);
    speed_variance -= speed_gain * covariance;
    variance *= 1 - gain, covariance *= 1 - gain;
  }
};

float measured(const offload_box& box, int axis) {
  const float width = box.x1 - box.x0, height = box.y1 - box.y0;
  return axis == kX ? box.x0 + width / 2 : axis == kY ? box.y0 + height / 2 : axis == kAspect ? width / height : height;
}

struct Track {
  Motion axes[kAxes];
  int32_t id;  // 0 until it is confirmed
  int32_t class_id;
  int32_t unseen;  // frames since it had a box

  static Track from(const offload_box& box) {
    Track track = {{}, 0, box.class_id, 0};
    for (int axis = 0; axis < kAxes; ++axis) {
      const float noise = axis == kAspect ? kAspectNoise : 2 * kPositionNoise * measured(box, kHeight);
      const float speed_noise = axis == kAspect ? kAspectSpeedNoise : 10 * kSpeedNoise * measured(box, kHeight);
      track.axes[axis] = {measured(box, axis), 0, noise * noise, 0, speed_noise * speed_noise};
    }
    return track;
  }
  void predict() {
    if (unseen++) axes[kHeight].speed = 0;  // a box shrinks as its object slips behind another, and must not vanish
    const float height = axes[kHeight].value;
    for (int axis : {kX, kY, kHeight}) axes[axis].predict(kPositionNoise * height, kSpeedNoise * height);
    axes[kAspect].predict(kAspectNoise, kAspectSpeedNoise);
  }
  void correct(const offload_box& box) {
    const float error = kPositionNoise * axes[kHeight].value;
    for (int axis = 0; axis < kAxes; ++axis)
      axes[axis].correct(measured(box, axis), axis == kAspect ? kAspectError : error);
    class_id = box.class_id, unseen = 0;
  }
  float overlap(const offload_box& box) const {
    const float x = axes[kX].value, y = axes[kY].value, height = axes[kHeight].value;
    const float width = axes[kAspect].value * height;
    const float across = std::min(x + width / 2, box.x1) - std::max(x - width / 2, box.x0);
    const float down = std::min(y + height / 2, box.y1) - std::max(y - height / 2, box.y0);
    if (!(across > 0 && down > 0)) return 0;
    const float either = width * height + (box.x1 - box.x0) * (box.y1 - box.y0) - across * down;
    return across * down / either * (box.class_id == class_id ? 1 : kOtherClass);
  }
};

// The pairing of rows and columns with the greatest total gain, by shortest augmenting paths. Both count from 1, and
// there must be no fewer columns than rows.
struct Assignment {
  int32_t row_of[kMostColumns + 1];  // 0 for a free column

  template <typename Gain>
  void solve(int rows, int columns, Gain gain) {
    std::fill_n(row_of, columns + 1, 0);
    std::fill_n(row_price_, rows + 1, 0.f);
    std::fill_n(column_price_, columns + 1, 0.f);
    for (int row = 1; row <= rows; ++row) {
      std::fill_n(distance_, columns + 1, kFar);
      std::fill_n(reached_, columns + 1, false);
      int column = 0;
      for (row_of[0] = row; row_of[column];) column = extend(column, columns, gain);
      for (; column; column = before_[column]) row_of[column] = row_of[before_[column]];
    }
  }

 private:
  // Returns the nearest column that has not been reached. Among equals a free one, which ends the search.
  template <typename Gain>
  int extend(int from, int columns, Gain gain) {
    const int row = row_of[from];
    int nearest = 0;
    reached_[from] = true;
    for (int column = 1; column <= columns; ++column) {
      if (reached_[column]) continue;
      const float way = -gain(row, column) - row_price_[row] - column_price_[column];
      if (way < distance_[column]) distance_[column] = way, before_[column] = from;
      const bool is_as_near = distance_[column] == distance_[nearest] && !row_of[column];
      if (!nearest || distance_[column] < distance_[nearest] || is_as_near) nearest = column;
    }
    const float step = distance_[nearest];
    for (int column = 0; column <= columns; ++column) {
      if (reached_[column]) row_price_[row_of[column]] += step, column_price_[column] -= step;
      else distance_[column] -= step;
    }
    return nearest;
  }

  static constexpr float kFar = 1e30f;
  float row_price_[kMostBoxes + 1], column_price_[kMostColumns + 1], distance_[kMostColumns + 1];
  int32_t before_[kMostColumns + 1];
  bool reached_[kMostColumns + 1];
};

class Tracker {
 public:
  void next(const offload_box* boxes, int count, float confidence, int32_t* ids) {
    std::fill_n(ids, count, 0);
    count = std::min(count, kMostBoxes);
    for (int at = 0; at < count_; ++at) tracks_[at].predict();
    // A track that is still waiting for its box has an `unseen` of 1 if it had one in the last frame.
    const auto sure = [&](const offload_box& box) { return box.score >= confidence; };
    const auto doubtful = [&](const offload_box& box) { return box.score < confidence; };
    const auto with_score = [&](float least) {
      least *= std::min(1.f, confidence / kUsualConfidence);  // or the fainter boxes that were asked for never match
      return [least](const Track& track, const offload_box& box) { return track.overlap(box) * box.score - least; };
    };
    const auto by_overlap = [](const Track& track, const offload_box& box) {
      return track.overlap(box) - kDoubtfulMatch;
    };
    match(boxes, count, ids, sure, [](const Track& track) { return track.id != 0; }, with_score(kSureMatch));
    match(boxes, count, ids, doubtful, [](const Track& track) { return track.id && track.unseen == 1; }, by_overlap);
    match(boxes, count, ids, sure, [](const Track& track) { return !track.id; }, with_score(kConfirmingMatch));
    const auto is_over = [](const Track& track) { return !track.id || track.unseen > kPatience; };
    count_ = std::remove_if(tracks_, tracks_ + count_, is_over) - tracks_;
    for (int at = 0; at < count; ++at) {
      if (!ids[at] && sure(boxes[at]) && is_sound(boxes[at])) ids[at] = start(boxes[at]);
    }
    has_started_ = true;
  }

 private:
  static bool is_sound(const offload_box& box) {
    const auto is_side = [](float side) { return side > 1e-3f && side < 1e9f; };
    return is_side(box.x1 - box.x0) && is_side(box.y1 - box.y0) && box.score <= 1e9f;
  }

  // Pairs the boxes and the tracks that are still free and that the tests take, where the gain is above 0.
  template <typename BoxTest, typename TrackTest, typename Gain>
  void match(const offload_box* boxes, int count, int32_t* ids, BoxTest takes_box, TrackTest takes_track, Gain gain) {
    int rows = 0, columns = 0;
    for (int at = 0; at < count; ++at) {
      if (!ids[at] && is_sound(boxes[at]) && takes_box(boxes[at])) free_boxes_[++rows] = at;
    }
    for (int at = 0; at < count_; ++at) {
      if (tracks_[at].unseen && takes_track(tracks_[at])) free_tracks_[++columns] = at;
    }
    const auto worth = [&](int row, int column) {  // the columns after the tracks stand for none
      return column > columns ? 0 : std::max(0.f, gain(tracks_[free_tracks_[column]], boxes[free_boxes_[row]]));
    };
    assignment_.solve(rows, std::max(rows, columns), worth);
    for (int column = 1; column <= columns; ++column) {
      const int row = assignment_.row_of[column];
      if (!row || worth(row, column) == 0) continue;
      Track& track = tracks_[free_tracks_[column]];
      track.correct(boxes[free_boxes_[row]]);
      ids[free_boxes_[row]] = track.id = track.id ? track.id : new_id();
    }
  }

  int32_t new_id() { return last_id_ = last_id_ % INT32_MAX + 1; }

  // Returns the new track's id, if it has one yet. With no room, it replaces the track that has been hidden longest.
  int32_t start(const offload_box& box) {
    const auto is_fresher = [](const Track& one, const Track& other) { return one.unseen < other.unseen; };
    Track& track = count_ < kMostTracks ? tracks_[count_++] : *std::max_element(tracks_, tracks_ + count_, is_fresher);
    track = Track::from(box);
    return track.id = has_started_ ? 0 : new_id();
  }

  Track tracks_[kMostTracks];
  int32_t count_, last_id_;
  bool has_started_;
  int32_t free_boxes_[kMostBoxes + 1], free_tracks_[kMostTracks + 1];
  Assignment assignment_;
};

}  // namespace
}  // namespace vision

int32_t vision_tracker_bytes() { return sizeof(vision::Tracker); }

float vision_tracker_floor(float confidence) { return std::min(confidence, float{vision::kDoubtful}); }

void vision_track(void* state, const offload_box* boxes, int32_t count, float confidence, int32_t* ids) {
  static_cast<vision::Tracker*>(state)->next(boxes, count, confidence, ids);
}
