#include "frames/preprocess.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "error.hpp"
#include "frames/resize.hpp"

namespace offload {
namespace {

constexpr uint8_t kBorder = 114;
constexpr int kLargestSide = 1 << 15;

Picture picture_of(const offload_frame& frame) {
  bool sized = std::min(frame.width, frame.height) > 0 && std::max(frame.width, frame.height) <= kLargestSide;
  if (!frame.pixels || !sized || (frame.row_bytes && frame.row_bytes < 3 * size_t(frame.width))) {
    fail(OFFLOAD_BAD_ARGUMENT, "A frame needs pixels, sides of 1 to ", kLargestSide,
         ", and three bytes for each pixel of a ", "row. This one is ", frame.width, " by ", frame.height,
         ", with rows of ", frame.row_bytes, " bytes.");
  }
  return {frame.pixels, frame.height, frame.width, frame.row_bytes ? frame.row_bytes : 3 * size_t(frame.width)};
}

// For rows, then columns.
std::array<Placement, 2> placements(const Preprocessing& steps, std::array<int, 2> before, std::array<int, 2> after) {
  std::array<Placement, 2> found;
  auto uncropped = [&](int axis) { return std::floor(after[axis] / *steps.crop + 1e-6); };
  for (int axis : {0, 1}) {
    int size = after[axis], shift = 0;
    if (!steps.letterbox.empty()) {
      double scale = std::min(double(after[0]) / before[0], double(after[1]) / before[1]);
      double exact = before[axis] * scale;
      size = std::clamp(int(steps.ties_to_even ? std::nearbyint(exact) : exact + 0.5), 1, after[axis]);
      shift = steps.letterbox == "centre" ? (after[axis] - size) / 2 : 0;
    } else if (steps.crop) {  // it rounds as torchvision does
      double scale = std::max(uncropped(0) / before[0], uncropped(1) / before[1]);
      size = int(std::clamp(before[axis] * scale + 1e-6, uncropped(axis), double(INT32_MAX)));
      shift = -int(std::nearbyint((size - after[axis]) / 2.0));
    }
    found[axis] = {before[axis], size, shift};
  }
  return found;
}

Cut cut_of(Placement place, int room) { return {place.size, std::max(0, -place.shift), std::min(place.size, room)}; }

bool has_pixels(int64_t channels) { return channels == 1 || channels == 3; }

float average(const std::vector<float>& three) { return (three[0] + three[1] + three[2]) / 3; }

}  // namespace

FittedFrame::FittedFrame(const offload_frame& frame, const Manifest& manifest) : manifest_(manifest) {
  const TensorSpec& input = manifest.inputs[0];
  const Preprocessing& steps = manifest.preprocessing;
  const Shape& shape = input.shape;
  if (shape.size() != 4 || !(has_pixels(shape[1]) || has_pixels(shape[3])) || input.dtype != "float32" ||
      *std::max_element(shape.begin(), shape.end()) > kLargestSide) {
    fail(OFFLOAD_BAD_ARGUMENT, "The input ", input.name, " is not a float32 image. Give offload_run its tensor.");
  }
  if (manifest.preprocessing_guessed) {
    fail(OFFLOAD_BAD_ARGUMENT,
         "This bundle was not told how its model's input is made from a photo. Build it again with --preprocess, or "
         "--mean and --std; or give offload_run its tensor.");
  }
  Picture picture = picture_of(frame);
  channels_first_ = has_pixels(shape[1]);
  frame_is_bgr_ = frame.order == OFFLOAD_BGR;
  swapped_ = frame_is_bgr_ != steps.bgr;
  rows = int(shape[channels_first_ ? 2 : 1]);
  columns = int(shape[channels_first_ ? 3 : 2]);
  auto places = placements(steps, {picture.rows, picture.columns}, {rows, columns});
  down = places[0], across = places[1];

  Cut kept_rows = cut_of(down, rows), kept_columns = cut_of(across, columns);
  std::vector<uint8_t> kept = steps.interpolation == "opencv" ? resized_like_opencv(picture, kept_rows, kept_columns)
                                                              : resized_smoothly(picture, kept_rows, kept_columns,
                                                                                 steps.interpolation == "bicubic");
  pixels_.assign(3 * size_t(rows) * columns, kBorder);
  size_t top = std::max(0, down.shift), left = std::max(0, across.shift), row_bytes = 3 * size_t(kept_columns.count);
  for (int y = 0; y < kept_rows.count; y++) {
    std::memcpy(&pixels_[3 * ((top + y) * columns + left)], &kept[y * row_bytes], row_bytes);
  }
}

void FittedFrame::write_floats(void* input) const {
  const Preprocessing& steps = manifest_.preprocessing;
  const Shape& shape = manifest_.inputs[0].shape;
  size_t count = pixels_.size() / 3, channels = shape[channels_first_ ? 1 : 3];
  auto* bytes = static_cast<char*>(input);
  auto put = [&](size_t pixel, size_t channel, float value) {
    size_t place = channels_first_ ? channel * count + pixel : pixel * channels + channel;
    std::memcpy(bytes + place * sizeof value, &value, sizeof value);
  };
  if (channels == 1) {
    float mean = average(steps.mean), std = average(steps.std);
    for (size_t i = 0, red = frame_is_bgr_ ? 2 : 0; i < count; i++) {
      const uint8_t* pixel = &pixels_[3 * i];
      put(i, 0, ((0.299f * pixel[red] + 0.587f * pixel[1] + 0.114f * pixel[2 - red]) / 255 - mean) / std);
    }
  } else {
    for (int channel = 0; channel < 3; channel++) {
      float table[256];
      for (int level = 0; level < 256; level++)
        table[level] = (level / 255.0f - steps.mean[channel]) / steps.std[channel];
      for (size_t i = 0; i < count; i++) put(i, channel, table[pixels_[3 * i + source_of(channel)]]);
    }
  }
  size_t one = count * channels * sizeof(float);
  for (int64_t copy = 1; copy < shape[0]; copy++) std::memcpy(bytes + copy * one, bytes, one);
}

void FittedFrame::write_bytes(const std::vector<std::vector<int8_t>>& tables, int8_t* input) const {
  for (int channel = 0; channel < 3; channel++) {
    const int8_t* table = tables[channel].data();
    const uint8_t* source = pixels_.data() + source_of(channel);
    for (size_t i = 0, size = pixels_.size(); i < size; i += 3) input[i + channel] = table[source[i]];
  }
}

}  // namespace offload
