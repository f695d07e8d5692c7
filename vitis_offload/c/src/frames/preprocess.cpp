#include "frames/preprocess.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "error.hpp"

namespace offload {
namespace {

constexpr int kLargestSide = 1 << 15;

vision::Frame checked(const offload_frame& frame) {
  int order;  // C lets an enum hold any number
  std::memcpy(&order, &frame.order, sizeof order);
  if (order < OFFLOAD_BGR || order > OFFLOAD_NV12_APART)
    fail(OFFLOAD_BAD_ARGUMENT, "A frame has no order ", order, ".");
  bool is_planar = order == OFFLOAD_NV12 || order == OFFLOAD_NV12_APART;
  bool sized = std::min(frame.width, frame.height) > 0 && std::max(frame.width, frame.height) <= kLargestSide;
  size_t each = is_planar               ? 1
                : order == OFFLOAD_YUYV ? 2
                                        : 3,
         row_bytes = frame.row_bytes ? frame.row_bytes : each * frame.width;
  if (!frame.pixels || !sized || row_bytes < each * frame.width) {
    fail(OFFLOAD_BAD_ARGUMENT, "A frame needs pixels, sides of 1 to ", kLargestSide, ", and ", each,
         " bytes for each pixel of a row. This one is ", frame.width, " by ", frame.height, ", with rows of ",
         frame.row_bytes, " bytes.");
  }
  const uint8_t* chroma = order == OFFLOAD_NV12_APART ? reinterpret_cast<const offload_planes&>(frame).chroma
                          : is_planar                 ? frame.pixels + frame.height * row_bytes
                                                      : frame.pixels;
  if (!chroma || (each < 3 && frame.width % 2) || (is_planar && frame.height % 2)) {
    fail(OFFLOAD_BAD_ARGUMENT, "A frame in YUV needs an even width. NV12 needs an even height and a second plane too.");
  }
  return {frame.pixels, chroma, ptrdiff_t(row_bytes), is_planar ? OFFLOAD_NV12 : order};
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
    } else if (steps.crop) {
      double scale = std::max(uncropped(0) / before[0], uncropped(1) / before[1]);
      size = int(std::clamp(before[axis] * scale + 1e-6, uncropped(axis), double(INT32_MAX)));
      if (steps.crop_squashes) size = int(uncropped(axis));
      double margin = (size - after[axis]) / 2.0;
      shift = -int(steps.crop_rounds_down ? margin : std::nearbyint(margin));
    }
    found[axis] = {before[axis], size, shift};
  }
  return found;
}

bool has_pixels(int64_t channels) { return channels == 1 || channels == 3; }

float average(const std::vector<float>& three) { return (three[0] + three[1] + three[2]) / 3; }

}  // namespace

FittedFrame::FittedFrame(const offload_frame& frame, const Manifest& manifest) : manifest_(manifest) {
  const TensorSpec& input = manifest.inputs[0];
  const Preprocessing& steps = manifest.preprocessing;
  const Shape& shape = input.shape;
  bool is_fillable = input.dtype == "float32" || input.dtype == steps.integers;
  if (shape.size() != 4 || !(has_pixels(shape[1]) || has_pixels(shape[3])) || !is_fillable ||
      *std::max_element(shape.begin(), shape.end()) > kLargestSide) {
    fail(OFFLOAD_BAD_ARGUMENT, "The input ", input.name, " is not a float32 image. Give offload_run its tensor.");
  }
  if (manifest.preprocessing_guessed) {
    fail(OFFLOAD_BAD_ARGUMENT,
         "This bundle was not told how its model's input is made from a photo. Build it again with --preprocess, or "
         "--mean and --std; or give offload_run its tensor.");
  }
  frame_ = checked(frame);
  channels_first_ = has_pixels(shape[1]);
  rows = int(shape[channels_first_ ? 2 : 1]);
  columns = int(shape[channels_first_ ? 3 : 2]);
  auto places = placements(steps, {frame.height, frame.width}, {rows, columns});
  down = places[0], across = places[1];
}

void FittedFrame::fit(const uint8_t* table, uint8_t* input) const {
  const Preprocessing& steps = manifest_.preprocessing;
  vision::Interpolation interpolation = steps.interpolation == "opencv"    ? vision::kOpenCv
                                        : steps.interpolation == "bicubic" ? vision::kBicubic
                                                                           : vision::kBilinear;
  vision::Fitting fitting{rows, columns, down, across, interpolation, steps.bgr, true, steps.padding, table};
  if (vision_fit(&frame_, &fitting, input)) throw std::bad_alloc();
}

void FittedFrame::write_input(void* input) const {
  const Preprocessing& steps = manifest_.preprocessing;
  const Shape& shape = manifest_.inputs[0].shape;
  std::vector<uint8_t> pixels(3 * size_t(rows) * columns);
  fit(nullptr, pixels.data());
  size_t count = pixels.size() / 3, channels = shape[channels_first_ ? 1 : 3];
  auto* bytes = static_cast<char*>(input);
  bool is_float = manifest_.inputs[0].dtype == "float32";
  const float least = steps.integers == "int8" ? -128 : 0;
  auto put = [&](size_t pixel, size_t channel, float value) {
    size_t place = channels_first_ ? channel * count + pixel : pixel * channels + channel;
    if (is_float) std::memcpy(bytes + place * sizeof value, &value, sizeof value);
    else bytes[place] = char(int(std::fmin(std::fmax(std::floor(value + 0.5f), least), least + 255)));
  };
  if (channels == 1) {
    float mean = average(steps.mean), std = average(steps.std);
    for (size_t i = 0, red = steps.bgr ? 2 : 0; i < count; i++) {
      const uint8_t* pixel = &pixels[3 * i];
      put(i, 0, ((0.299f * pixel[red] + 0.587f * pixel[1] + 0.114f * pixel[2 - red]) / 255 - mean) / std);
    }
  } else {
    for (int channel = 0; channel < 3; channel++) {
      float table[256];
      for (int level = 0; level < 256; level++)
        table[level] = (level / 255.0f - steps.mean[channel]) / steps.std[channel];
      for (size_t i = 0; i < count; i++) put(i, channel, table[pixels[3 * i + channel]]);
    }
  }
  size_t one = manifest_.inputs[0].bytes / shape[0];
  for (int64_t copy = 1; copy < shape[0]; copy++) std::memcpy(bytes + copy * one, bytes, one);
}

void FittedFrame::write_bytes(const std::vector<std::vector<int8_t>>& tables, int8_t* input) const {
  uint8_t table[3][256];
  for (int channel = 0; channel < 3; channel++) std::memcpy(table[channel], tables[channel].data(), sizeof *table);
  fit(reinterpret_cast<const uint8_t*>(table), reinterpret_cast<uint8_t*>(input));
}

}  // namespace offload
