// manifest.json, as bundle/manifest.py writes it. Reading checks every size and index that the library will trust.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "vision/core.hpp"

namespace offload {

using Shape = std::vector<int64_t>;

size_t element_count(const Shape& shape);

struct TensorSpec {
  std::string name, dtype;
  Shape shape;
  size_t bytes;
  double limit;  // of an input: the furthest that calibration went from its centre, or 0
  double centre;
};

// An int8 NHWC tensor. A value q of channel c stands for q * step[c] + offset[c].
struct Port {
  std::string name;
  Shape shape;
  std::vector<float> step, offset;
};

struct Subgraph {
  std::string name, file;
  std::vector<Port> inputs, outputs;
  uint64_t shared_bytes, core_bytes, runner_bytes;  // of contiguous memory: once, for each core, and for each runner
  int64_t cycles;
};

struct Preprocessing {
  std::vector<float> mean, std;  // three of each
  std::optional<double> crop;
  std::string interpolation, letterbox;
  bool bgr, ties_to_even;
  std::string integers;  // int8 or uint8, if the input is rounded to that
  int padding;
  bool crop_rounds_down = false, crop_squashes = false;
};

struct CellProgram {
  int32_t cells, first_row, row_step;
  std::vector<int32_t> steps, results, gates;
  std::vector<float> numbers;
};

struct Detection {
  std::string head;
  vision::Detector core{};  // but for its pointers, and the input's size
  std::vector<float> prototype_table, bins, shifts;
  offload_options defaults{0.25f, 0.45f, 300, false, nullptr, 0};  // format 2 had these for every model
  std::vector<vision::Grid> grids;  // empty if only the model's own outputs can be decoded
  std::vector<vision::Grid> maps;
  std::vector<CellProgram> programs;  // in place of grids

  bool reads_int8() const { return !grids.empty() || !programs.empty(); }
};

struct Points {
  int32_t size = 0, unit = 0, score = 0;
  bool y_first = false, logits = false;
};

struct Text {
  int32_t blank = 0;
  bool classes_first = false, probabilities = false;
  std::optional<int32_t> port;
};

struct Manifest {
  std::string model;
  uint64_t fingerprint;
  int cores;
  offload_task task;
  bool timing_only, needs_avx2, preprocessing_guessed, channels_last;
  std::vector<TensorSpec> inputs, outputs;
  std::vector<Subgraph> subgraphs;
  Preprocessing preprocessing;
  std::optional<float> mask_threshold;  // of a segmenter with one channel
  std::optional<Detection> detection;
  Points points;
  Text text;
  std::vector<std::vector<int8_t>> input_table;  // for each channel, from a pixel to the DPU's input; or empty
  std::string frame_gives;  // outputs, classes or ports, if the CPU part has a function `frame` for predicting
  std::vector<std::string> classes;
  std::vector<std::string> command;          // that builds it again
  std::map<std::string, std::string> files;  // path: SHA-256

  // Whether predicting ends at the last subgraph's outputs.
  bool reads_int8() const { return text.port || (detection && detection->reads_int8()); }
};

class Json;
Subgraph subgraph_of(const Json& data);

// `source` names the file in messages.
Manifest parse_manifest(const std::string& text, const std::string& source);

}  // namespace offload
