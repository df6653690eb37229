#include "vectors/spec_case.h"

#include <algorithm>
#include <cfloat>
#include <nlohmann/json.hpp>

#include "formats/json/tensor.h"
#include "formats/model_files.h"
#include "opscope/tensor_files.h"
#include "runtime/errors.h"
#include "runtime/random.h"
#include "vectors/data_text.h"
#include "vectors/layer.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostElements = 1 << 24;

/// Each key, and the ops that take it, with a letter for each in the order of `Layer::Op`:
/// conv, depthwise, fully connected, average and max pool, + and *, softmax.
constexpr std::string_view kOpLetters = "cdfam+*s";
const std::map<std::string, std::string_view>& keys() {
  static const std::map<std::string, std::string_view> table = [] {
    const std::initializer_list<std::pair<std::string_view, std::string_view>> groups{
        {kOpLetters,
         "name op shape type rounding seed metadata input input_range input_scale "
         "input_zero_point"},
        {"cdfam+*", "activation clamp"},
        {"cdf+*", "output_scale output_zero_point"},
        {"cdf",
         "out_channels weights weight_range weight_scale weight_type per_channel bias bias_range "
         "bias_type"},
        {"cdam", "filter stride padding"},
        {"cd", "dilation"},
        {"c", "groups"},
        {"+*", "input2 input2_range input2_scale input2_zero_point"}};
    std::map<std::string, std::string_view> all;
    for (const auto& [ops, names] : groups) {
      for (const std::string_view name : split(names, ' ')) all.emplace(name, ops);
    }
    return all;
  }();
  return table;
}

/// Where a tensor comes from, if the case does not give it.
struct Source {
  const char* key;
  const char* range_key;
  const char* file;
  const char* group;  ///< For --regenerate.
  bool SpecVectorOptions::* regenerate;
  double reach;  ///< Of the default range.
};
constexpr Source kInput{
    "input", "input_range", "input.txt", "input", &SpecVectorOptions::regenerate_input, 4};
constexpr Source kInput2{
    "input2", "input2_range", "input2.txt", "input", &SpecVectorOptions::regenerate_input, 4};
constexpr Source kWeights{
    "weights", "weight_range", "kernel.txt", "weights", &SpecVectorOptions::regenerate_weights, 1};
constexpr Source kBias{
    "bias", "bias_range", "bias.txt", "biases", &SpecVectorOptions::regenerate_biases, 1};

int64_t integer_within(const JsonField& field, int64_t low, int64_t high) {
  const int64_t value = field.integer();
  if (value < low || value > high)
    throw field.expected(strf("an integer from {} to {}", low, high));
  return value;
}

void check_size(const char* tensor, const Shape& shape) {
  if (element_count(shape) > kMostElements)
    throw invalid("expected at most {} elements in the {}, found {}", kMostElements, tensor, shape);
}

class CaseReader {
 public:
  CaseReader(const JsonField& field, const SpecContext& context)
      : field_(field), context_(context) {}

  Golden read() {
    golden_.name = c_identifier(field_.at("name").text());
    field_.at("op");
    layer_.op = static_cast<Layer::Op>(choice("op", Layer::op_names()));
    check_keys();
    read_arithmetic();
    const Shape shape = read_shape();
    const Ints filter = layer_.has_window() ? read_window(shape) : Ints{};
    read_activation();
    layer_.inputs.push_back({data(kInput, shape), levels("input")});
    if (layer_.op == Layer::kAdd || layer_.op == Layer::kMul)
      layer_.inputs.push_back({data(kInput2, shape), levels("input2")});
    if (layer_.has_weights()) read_weights(shape, filter);
    layer_.output = levels("output");
    quantize_layer(layer_, golden_);
    return std::move(golden_);
  }

 private:
  /// In any letter case; the first if the key is missing.
  int choice(const char* key, const std::vector<std::string>& choices) const {
    const std::optional<JsonField> field = field_.find(key);
    if (!field) return 0;
    const auto found = std::find(choices.begin(), choices.end(), lower_case(field->text()));
    if (found == choices.end()) throw field->expected("one of " + quoted_list(choices));
    return static_cast<int>(found - choices.begin());
  }

  int64_t size(const char* key, int64_t fallback) const {
    const std::optional<JsonField> field = field_.find(key);
    return field ? integer_within(*field, 1, kMostElements) : fallback;
  }

  /// [y, x], or one number for both.
  Ints sizes(const char* key) const {
    const std::optional<JsonField> field = field_.find(key);
    if (!field || !field->json().is_array()) return Ints(2, size(key, 1));
    const std::vector<JsonField> both = field->elements();
    if (both.size() != 2) throw field->expected("a number, or [y, x]");
    return {integer_within(both[0], 1, kMostElements), integer_within(both[1], 1, kMostElements)};
  }

  void check_keys() const {
    for (const auto& [key, value] : field_.members()) {
      const auto found = keys().find(key);
      if (found == keys().end())
        throw invalid("unknown key '{}'{}", key, did_you_mean(key, keys_of(keys())));
      if (!value.json().is_null() &&
          found->second.find(kOpLetters[layer_.op]) == std::string_view::npos)
        throw invalid("the key '{}' does not apply to {}", key, Layer::op_names()[layer_.op]);
    }
  }

  void read_arithmetic() {
    VectorArithmetic& arithmetic = layer_.arithmetic;
    arithmetic.activation_bits = 8 << choice("type", {"int8", "int16"});
    arithmetic.weight_bits = 8 >> choice("weight_type", {"int8", "int4"});
    if (field_.find("bias_type"))
      arithmetic.bias_bits = 32 << choice("bias_type", {"int32", "int64"});
    if (const auto field = field_.find("per_channel")) arithmetic.per_channel = field->boolean();
    arithmetic.rounding = static_cast<Rounding>(choice("rounding", {"double", "single"}));
    check_arithmetic(arithmetic);
  }

  Shape read_shape() const {
    const JsonField field = field_.at("shape");
    Shape shape;
    for (const JsonField& each : field.elements())
      shape.push_back(integer_within(each, 1, kMostElements));
    if (layer_.has_window() && shape.size() != 4)
      throw field.expected("[batches, height, width, channels]");
    if (shape.size() < (layer_.has_weights() ? 2U : 1U))
      throw field.expected(layer_.has_weights() ? "the batches and at least one more size"
                                                : "at least one size");
    check_size("input", shape);
    return shape;
  }

  Ints read_window(const Shape& shape) {
    const JsonField field = field_.at("filter");
    Ints filter = sizes("filter");
    check_size("filter", filter);
    const Ints dilations = sizes("dilation");
    const bool pads = choice("padding", {"valid", "same"}) == 1;
    for (const int axis : {0, 1}) {
      const int64_t extent = (filter[axis] - 1) * dilations[axis] + 1;
      if (extent <= (pads ? kMostElements : shape[axis + 1])) continue;
      throw field.locate(invalid("expected a window within the input's {} of {}, found {}",
                                 axis == 0 ? "height" : "width", shape[axis + 1], extent));
    }
    layer_.window = {{"strides", sizes("stride")}, {"auto_pad", pads ? "SAME_UPPER" : "VALID"}};
    layer_.is_pool() ? layer_.window.set("kernel_shape", filter)
                     : layer_.window.set("dilations", dilations);
    return filter;
  }

  void read_activation() {
    const int activation = choice("activation", {"none", "relu", "relu6"});
    if (activation > 0) layer_.low = 0;
    if (activation > 1) layer_.high = 6;
    const std::optional<JsonField> clamp = field_.find("clamp");
    if (!clamp) return;
    const std::vector<JsonField> ends = clamp->elements();
    if (ends.size() != 2) throw clamp->expected("[least, largest]");
    const auto [least, largest] = signed_range(layer_.arithmetic.activation_bits);
    layer_.clamp.first = integer_within(ends[0], least, largest);
    layer_.clamp.second = integer_within(ends[1], layer_.clamp.first, largest);
  }

  static float scale_from(const JsonField& field) {
    if (!(field.real() >= FLT_MIN && field.real() <= FLT_MAX))
      throw field.expected("a scale above 0");
    return static_cast<float>(field.real());
  }

  std::optional<Levels> levels(const std::string& tensor) const {
    const std::optional<JsonField> zero = field_.find(tensor + "_zero_point");
    if (!zero && !field_.find(tensor + "_scale")) return std::nullopt;
    if (zero && layer_.arithmetic.activation_bits == 16 && zero->integer() != 0)
      throw zero->expected("0 for int16");
    return Levels{{scale_from(field_.at(tensor + "_scale"))},
                  zero ? integer_within(*zero, -128, 127) : 0};
  }

  void read_weights(const Shape& input, const Ints& filter) {
    const int64_t channels = input.back();
    if (layer_.op != Layer::kDepthwise) field_.at("out_channels");
    const int64_t filters = size("out_channels", channels);
    const int64_t groups = layer_.op == Layer::kDepthwise ? channels : size("groups", 1);
    if (channels % groups != 0)
      throw field_.at("groups").expected(strf("a divisor of the input's {} channels", channels));
    if (filters % groups != 0)
      throw field_.at("out_channels").expected(strf("a multiple of {}", groups));
    Shape shape{filters, element_count(input) / input[0]};
    if (layer_.op == Layer::kConv) shape = {filters, filter[0], filter[1], channels / groups};
    if (layer_.op == Layer::kDepthwise) shape = {1, filter[0], filter[1], filters};
    check_size("weights", shape);
    check_size("output", filter.empty() ? Shape{input[0], filters}
                                        : Shape{input[0], input[1], input[2], filters});
    layer_.weights.values = data(kWeights, shape);

    if (const std::optional<JsonField> scale = field_.find("weight_scale")) {
      std::vector<float> scales;
      for (const JsonField& each :
           scale->json().is_array() ? scale->elements() : std::vector{*scale})
        scales.push_back(scale_from(each));
      if (scales.size() != 1 && std::ssize(scales) != filters)
        throw scale->expected(strf("one scale, or {}", filters));
      layer_.weights.levels = Levels{scales};
    }
    const std::optional<JsonField> bias = field_.find("bias");
    if (!bias || bias->json() != false) layer_.bias = data(kBias, {filters});
  }

  Tensor data(const Source& source, const Shape& shape) {
    const std::optional<JsonField> own = field_.find(source.key);
    if (!own || own->json() == true) return kept(source, shape).cast(DType::kFloat64);
    Tensor values =
        within(source.key, [&] { return given(own->json(), shape); }).cast(DType::kFloat64);
    const std::span<double> all = values.data<double>();
    if (const auto bad = std::find_if(all.begin(), all.end(), is_off_scale); bad != all.end())
      throw own->locate(invalid("expected values below 1e30 in size, found {}", *bad));
    return values;
  }

  Tensor given(const Json& value, const Shape& shape) const {
    if (!value.is_string())
      return tensor_from_json(JsonField({{"dtype", "float64"}, {"shape", shape}, {"data", value}}));
    const fs::path path = context_.spec_folder / value.get<std::string>();
    if (const std::string kind = lower_case(path.extension().string());
        kind == ".txt" || kind == ".csv") {
      const Bytes content = map_file(path);
      return within(path.string(), [&] { return from_data_text(content.view, shape); });
    }
    const Tensor tensor = load_tensor(path);
    if (tensor.shape() != shape && tensor.shape() != Shape{element_count(shape)})
      throw invalid("{}: expected the shape {}, found {}", path, shape, tensor.shape());
    return reshaped(tensor, shape);
  }

  std::pair<float, float> range_of(const Source& source) const {
    const std::optional<JsonField> field = field_.find(source.range_key);
    if (!field) return {-source.reach, source.reach};
    const std::vector<JsonField> ends = field->elements();
    if (ends.size() != 2 || is_off_scale(ends[0].real()) || is_off_scale(ends[1].real()) ||
        ends[0].real() > ends[1].real())
      throw field->expected("[least, largest]");
    return {ends[0].real(), ends[1].real()};
  }

  Tensor kept(const Source& source, const Shape& shape) {
    const std::pair<float, float> range = range_of(source);
    const fs::path path = context_.output / golden_.name / source.file;
    const bool exists = fs::exists(path);
    const Bytes old = exists ? map_own_file(path) : Bytes();
    if (exists && !(context_.options.*source.regenerate)) {
      const std::string advice = strf("--regenerate {} draws new data", source.group);
      Tensor values;
      try {
        values = from_data_text(old.view, shape);
      } catch (const Error& error) {
        throw invalid("{}: {}; {}", path, error.what(), advice);
      }
      const auto [least, largest] = std::ranges::minmax(values.data<float>());
      if (field_.find(source.range_key) && (least < range.first || largest > range.second))
        golden_.warnings.push_back(
            strf("{} has values outside {}; {}", source.file, source.range_key, advice));
      return values;
    }
    // The old data is part of the seed, so that renewing it gives other data, reproducibly.
    const std::optional<JsonField> seed = field_.find("seed");
    Random random(
        seed && !context_.options.seed ? integer_within(*seed, 0, INT64_MAX) : context_.seed,
        strf("{}/{}{}", golden_.name, source.file, old.view.substr(0, 4096)));
    Tensor values(DType::kFloat32, shape);
    for (float& value : values.data<float>())
      value =
          static_cast<float>(range.first + (double{range.second} - range.first) * random.uniform());
    return from_data_text(golden_.kept[source.file] = to_data_text(values), shape);
  }

  const JsonField& field_;
  const SpecContext& context_;
  Layer layer_;
  Golden golden_;
};

}  // namespace

bool is_case_key(const std::string& key) { return keys().contains(key); }

Golden golden_from_spec(const JsonField& field, const SpecContext& context) {
  return CaseReader(field, context).read();
}

}  // namespace opscope
