#include "bundle/manifest.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "bundle/json.hpp"
#include "error.hpp"
#include "vision/answers.hpp"

namespace offload {
namespace {

constexpr int64_t kFormat = 4;
constexpr int64_t kLargestTensor = int64_t(1) << 31;

template <typename Value>
Value chosen(const Json& name, const std::map<std::string, Value>& choices) {
  auto found = choices.find(name.text());
  name.require(found != choices.end(), "one that this library knows, not " + name.text());
  return found->second;
}

std::string one_of(const Json& name, const std::set<std::string>& choices) {
  name.require(choices.count(name.text()), "one that this library knows, not " + name.text());
  return name.text();
}

// For a key that earlier formats lack.
bool is_set(const Json& flag) { return flag && flag.flag(); }

Shape shape_of(const Json& sizes) {
  int64_t count = 1;
  return sizes.each([&](const Json& size) {
    count *= size.whole(1, kLargestTensor / count);
    return size.whole(1, kLargestTensor);
  });
}

// One value for all, or one for each.
std::vector<float> spread(const Json& numbers, size_t count) {
  auto values = numbers.each([](const Json& number) { return float(number.number()); });
  numbers.require(values.size() == 1 || values.size() == count, "1 or " + std::to_string(count) + " numbers");
  values.resize(count, values[0]);
  return values;
}

TensorSpec tensor_of(const Json& data) {
  size_t width = chosen<size_t>(data["dtype"], {{"bool", 1},
                                                {"int8", 1},
                                                {"uint8", 1},
                                                {"int16", 2},
                                                {"float16", 2},
                                                {"int32", 4},
                                                {"float32", 4},
                                                {"int64", 8},
                                                {"float64", 8}});
  Shape shape = shape_of(data["shape"]);
  double limit = data["limit"].number(), centre = data["centre"] ? data["centre"].number() : 0;
  return {data["name"].text(), data["dtype"].text(), shape, width * element_count(shape), limit, centre};
}

Port port_of(const Json& data) {
  Port port{data["name"].text(), shape_of(data["shape"]), {}, {}};
  data["shape"].require(!port.shape.empty() && port.shape.back() <= 1 << 24, "that of a feature map");
  auto per_channel = [&, channels = size_t(port.shape.back())](const Json& values, float otherwise) {
    return values && !values.items().empty() ? spread(values, channels) : std::vector<float>(channels, otherwise);
  };
  port.step = per_channel(data["scale"], 1);
  port.offset = per_channel(data["offset"], 0);
  int fix = int(data["fix"].whole(-128, 127));
  for (float& step : port.step) step = std::ldexp(step, -fix);
  return port;
}

Preprocessing preprocessing_of(const Json& data) {
  Preprocessing steps{spread(data["mean"], 3),
                      spread(data["std"], 3),
                      std::nullopt,
                      one_of(data["interpolation"], {"bilinear", "bicubic", "opencv"}),
                      data["letterbox"] ? one_of(data["letterbox"], {"centre", "top-left"}) : "",
                      data["bgr"].flag(),
                      is_set(data["ties_to_even"]),
                      data["integers"] ? one_of(data["integers"], {"int8", "uint8"}) : "",
                      data["padding"] ? int(data["padding"].whole(0, 255)) : 114};
  data["std"].require(*std::min_element(steps.std.begin(), steps.std.end()) > 0, "above 0");
  steps.crop_rounds_down = is_set(data["crop_rounds_down"]), steps.crop_squashes = is_set(data["crop_squashes"]);
  if (data["crop"]) steps.crop = data["crop"].number();
  data["crop"].require(steps.crop.value_or(1) >= 0.1 && steps.crop.value_or(1) <= 1, "from 0.1 to 1");
  return steps;
}

int32_t count_of(const Json& data) { return int32_t(data.whole()); }

int32_t count_or_zero(const Json& data) { return data ? count_of(data) : 0; }

std::vector<float> floats(const Json& list) {
  return list ? list.each([](const Json& value) { return float(value.number()); }) : std::vector<float>();
}

// The vision core checks a field against the tensor that it lies in.
vision::Field field_of(const Json& data) {
  if (!data) return {};
  return {count_of(data["output"]), count_of(data["pixel"]),          count_of(data["channel"]),
          count_of(data["count"]),  count_or_zero(data["cell_step"]), count_or_zero(data["value_step"])};
}

vision::Grid grid_of(const Json& data) {
  auto stride = spread(data["stride"], 2), anchor = spread(data["anchor"], 2);
  vision::Grid grid{};
  grid.rows = count_of(data["rows"]), grid.columns = count_of(data["columns"]);
  for (int axis : {0, 1}) grid.stride[axis] = stride[axis], grid.anchor[axis] = anchor[axis];
  grid.first_row = count_of(data["first_row"]), grid.row_step = count_of(data["row_step"]);
  grid.box = field_of(data["box"]), grid.objectness = field_of(data["objectness"]);
  grid.scores = field_of(data["scores"]), grid.extra = field_of(data["extra"]);
  grid.variant = count_or_zero(data["variant"]), grid.squashed = is_set(data["squashed"]);
  grid.reach = data["reach"] ? float(data["reach"].number()) : 2;
  return grid;
}

// The vision core checks what its numbers index.
CellProgram program_of(const Json& data) {
  auto whole = [](const Json& value) { return int32_t(value.whole(-128)); };
  return {count_of(data["cells"]),   count_of(data["first_row"]), count_of(data["row_step"]), data["steps"].each(whole),
          data["results"].each(whole), data["gates"].each(whole), floats(data["numbers"])};
}

std::vector<int8_t> table_of(const Json& values) {
  values.require(values.items().size() == 256, "256 values for each channel");
  return values.each([](const Json& value) { return int8_t(value.whole(-128, 127)); });
}

Detection detection_of(const Json& data, const std::vector<Subgraph>& subgraphs) {
  Detection detection;
  vision::Detector& core = detection.core;
  detection.head = data["head"].text(), detection.grids = data["grids"].each(grid_of);
  core.classes = int32_t(data["classes"].whole(1, 1 << 24)), core.prototypes = field_of(data["prototypes"]);
  if (data["extra"] && !data["extra"].text().empty()) {
    core.extra = chosen<int32_t>(
        data["extra"], {{"masks", vision::kMask}, {"keypoints", vision::kKeypoints}, {"angle", vision::kAngle}});
    Shape shape = shape_of(data["extra_shape"]);
    data["extra_shape"].require(!shape.empty() && element_count(shape) <= 1 << 16, "that of a few values");
    core.extra_count = int32_t(element_count(shape)), core.point_size = int32_t(shape.back());
  }
  if (core.prototypes.count) {
    for (const Json& row : data["prototype_table"].items()) {
      for (float value : spread(row, 256)) detection.prototype_table.push_back(value);
    }
    data["prototype_table"].require(detection.prototype_table.size() == 256 * size_t(core.extra_count),
                                    "a row for each prototype");
  }
  if (data["maps"]) detection.maps = data["maps"].each(grid_of);
  if (data["programs"]) detection.programs = data["programs"].each(program_of);
  detection.bins = floats(data["bins"]), detection.shifts = floats(data["shifts"]);
  core.corners = is_set(data["corners"]), core.boxes_in_fractions = is_set(data["boxes_in_fractions"]);
  core.points_in_fractions = is_set(data["points_in_fractions"]);
  if (Json own = data["defaults"]) {
    detection.defaults = {float(own["conf"].number()),
                          float(own["iou"].number()),
                          count_of(own["max_det"]),
                          own["agnostic"].flag(),
                          nullptr,
                          0};
  }
  data["grids"].require(!detection.reads_int8() || !subgraphs.empty(), "empty without a subgraph");
  return detection;
}

Points points_of(const Json& data) {
  auto unit = chosen<int32_t>(
      data["unit"], {{"pixels", vision::kPixels}, {"fractions", vision::kFractions}, {"signed", vision::kSigned}});
  return {count_of(data["size"]), unit, count_of(data["score"]), data["y_first"].flag(), data["logits"].flag()};
}

Text text_of(const Json& data, const std::vector<Subgraph>& subgraphs) {
  Text text{count_of(data["blank"]), data["classes_first"].flag(), data["probabilities"].flag(), std::nullopt};
  if (data["port"]) text.port = count_of(data["port"]);
  data["port"].require(!text.port || !subgraphs.empty(), "null without a subgraph");
  return text;
}

// A bundle of format 1 may name no task. These are the rules of the package tasks.
offload_task guessed_task(const TensorSpec& output) {
  const Shape& shape = output.shape;
  bool scores = output.dtype.rfind("float", 0) == 0;
  size_t rank = shape.size();
  if (scores && rank > 1 && shape[1] > 1 && size_t(shape[1]) == element_count(shape)) return OFFLOAD_CLASSIFY;
  bool map = (rank == 4 || (rank == 3 && !scores)) && shape[0] == 1 && shape[rank - 3] <= 255;
  return map && std::min(shape[rank - 2], shape[rank - 1]) >= 8 ? OFFLOAD_SEGMENT : OFFLOAD_RAW;
}

offload_task task_of(const Json& name, const TensorSpec& output) {
  if (!name || name.text().empty()) return guessed_task(output);
  const std::map<std::string, offload_task> known = {
      {"classify", OFFLOAD_CLASSIFY}, {"segment", OFFLOAD_SEGMENT}, {"detect", OFFLOAD_DETECT},
      {"depth", OFFLOAD_DEPTH},       {"points", OFFLOAD_POINTS},   {"text", OFFLOAD_TEXT},
      {"embed", OFFLOAD_EMBED},       {"image", OFFLOAD_IMAGE}};
  auto found = known.find(name.text());
  return found == known.end() ? OFFLOAD_RAW : found->second;  // offload_run gives the outputs of any model
}

Manifest manifest_of(const Json& data) {
  Manifest manifest;
  manifest.model = data["model"].text();
  manifest.fingerprint = std::stoull(data["target"]["fingerprint"].text(), nullptr, 16);
  manifest.cores = int(data["target"]["cores"].whole(1, 64));
  manifest.timing_only = !data["timing_only"].items().empty();
  manifest.preprocessing_guessed = is_set(data["preprocessing_guessed"]);
  manifest.channels_last = is_set(data["channels_last"]);
  if (data["mask_threshold"]) manifest.mask_threshold = float(data["mask_threshold"].number());
  manifest.needs_avx2 = data["needs_avx2"].flag();
  manifest.inputs = data["inputs"].each(tensor_of);
  manifest.outputs = data["outputs"].each(tensor_of);
  data.require(!manifest.inputs.empty() && !manifest.outputs.empty(), "a model with inputs and outputs");
  manifest.task = task_of(data["task"], manifest.outputs[0]);
  manifest.subgraphs = data["subgraphs"].each(subgraph_of);
  for (const Subgraph& subgraph : manifest.subgraphs) {  // and none of TVM's own functions
    data["subgraphs"].require(subgraph.name.rfind("vitis_ai_", 0) == 0, "named vitis_ai_N");
  }
  manifest.command = data["command"].each(&Json::text);
  manifest.preprocessing = preprocessing_of(data["preprocessing"]);
  if (manifest.task == OFFLOAD_DETECT) manifest.detection = detection_of(data["detection"], manifest.subgraphs);
  if (manifest.task == OFFLOAD_POINTS) manifest.points = points_of(data["points"]);
  if (manifest.task == OFFLOAD_TEXT) manifest.text = text_of(data["text"], manifest.subgraphs);
  Json table = data["detection"] && !data["input_table"] ? data["detection"]["input_table"] : data["input_table"];
  if (table)
    manifest.input_table = table.each(table_of);  // format 2 has it in the first place, and format 1 in neither
  if (data["frame_gives"]) manifest.frame_gives = data["frame_gives"].text();
  manifest.classes = data["classes"].each(&Json::text);
  for (const auto& [path, digest] : data["files"].entries()) manifest.files[path] = digest.text();
  return manifest;
}

}  // namespace

Subgraph subgraph_of(const Json& data) {
  Subgraph subgraph{data["name"].text(),
                    data["file"].text(),
                    data["inputs"].each(port_of),
                    data["outputs"].each(port_of),
                    uint64_t(data["code"].items().at(1).whole()),
                    0,
                    0,
                    data["yardstick_cycles"].whole(0, INT64_MAX)};
  std::set<std::string> of_ports;
  for (const char* side : {"inputs", "outputs"}) {
    for (const Json& port : data[side].items()) of_ports.insert(std::to_string(port["region"].whole()));
  }
  for (const auto& [region, size] : data["regions"].entries()) {
    uint64_t& unless_constant = of_ports.count(region) ? subgraph.runner_bytes : subgraph.core_bytes;
    (data["constants"][region.c_str()] ? subgraph.shared_bytes : unless_constant) += size.whole();
  }
  return subgraph;
}

size_t element_count(const Shape& shape) {
  size_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

Manifest parse_manifest(const std::string& text, const std::string& source) try {
  Json data = Json::parse(text);
  if (int64_t format = data["format"].whole(1); format > kFormat) {
    fail(OFFLOAD_NEWER_FORMAT, source, " has format version ", format, ", and this library reads up to ", kFormat,
         ". Build your program with that bundle's own c folder.");
  }
  if (data["kind"].text() != "model") fail(OFFLOAD_BAD_BUNDLE, source, " describes a self-test, not a model.");
  if (!data["awaiting_compiler"].items().empty()) {
    fail(OFFLOAD_BAD_BUNDLE, source,
         " is waiting for AMD's compiler. On the host, run `offload finish` on the bundle.");
  }
  return manifest_of(data);
} catch (const std::logic_error& error) {
  fail(OFFLOAD_BAD_BUNDLE, source, " is damaged (", error.what(), "). Copy the bundle again.");
}

}  // namespace offload
