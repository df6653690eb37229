#include "vectors/spec_case.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/errors.h"
#include "vectors/spec_fields.h"

namespace opscope {
namespace {

/// Those of `Layer::Op` come first.
const std::vector<std::string>& op_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all = Layer::op_names();
    all.insert(all.end(), {"transpose_conv", "batch_matmul", "minimum", "maximum", "pad",
                           "transpose", "svdf", "lstm"});
    return all;
  }();
  return names;
}

/// Each key, and the ops that take it, with a letter for each in that order.
constexpr std::string_view kOpLetters = "cdfam+*stb<>prvl";
const std::map<std::string, std::string_view>& keys() {
  static const std::map<std::string, std::string_view> table = [] {
    const std::initializer_list<std::pair<std::string_view, std::string_view>> groups{
        {kOpLetters, "name op shape seed metadata input input_range input_scale input_zero_point"},
        {"cdfam+*stb<>prl", "type"},
        {"cdfam+*s", "rounding"},
        {"cdfam+*tb", "activation clamp"},
        {"cdf+*tbvl", "output_scale output_zero_point"},
        {"cdftvl", "out_channels weights weight_range bias bias_range"},
        {"cdft", "weight_scale per_channel"},
        {"cdf", "weight_type bias_type"},
        {"cdamt", "filter stride padding"},
        {"cd", "dilation"},
        {"c", "groups"},
        {"+*b<>", "input2 input2_range"},
        {"+*b", "input2_scale input2_zero_point"},
        {"s", "output_type"},
        {"b<>", "shape2"},
        {"b", "adj_x adj_y"},
        {"p", "pad_before pad_after pad_value"},
        {"r", "perm"},
        {"v", "rank memory state_type time_weights"},
        {"l", "time_major cell_clip cell_scale_power hidden_weights hidden_weight_range"}};
    std::map<std::string, std::string_view> all;
    for (const auto& [ops, names] : groups) {
      for (const std::string_view name : split(names, ' ')) all.emplace(name, ops);
    }
    return all;
  }();
  return table;
}

std::size_t op_index(const std::string& op) {
  return std::ranges::find(op_names(), lower_case(op)) - op_names().begin();
}

class LayerCase : CaseFields {
 public:
  LayerCase(const JsonField& field, const SpecContext& context, Layer::Op op)
      : CaseFields(field, context) {
    layer_.op = op;
  }

  Golden read() {
    const Shape shape = read_shape();
    const Ints filter = layer_.has_window() ? read_window(shape) : Ints{};
    read_activation();
    layer_.inputs.push_back({data(kInput, shape), levels("input")});
    if (layer_.op == Layer::kAdd || layer_.op == Layer::kMul)
      layer_.inputs.push_back({data(kInput2, shape), levels("input2")});
    if (layer_.has_weights()) read_filters(shape, filter);
    layer_.output = levels("output");
    layer_.is_widened = layer_.arithmetic.activation_bits == 8
                            ? choice("output_type", {"int8", "int16"}) == 1
                            : choice("output_type", {"int16"}) != 0;
    quantize_layer(layer_, golden_);
    return std::move(golden_);
  }

 private:
  Shape read_shape() const {
    const JsonField field = field_.at("shape");
    Shape shape = shape_at("shape");
    if (layer_.has_window() && shape.size() != 4)
      throw field.expected("[batches, height, width, channels]");
    if (shape.size() < (layer_.has_weights() ? 2U : 1U))
      throw field.expected(layer_.has_weights() ? "the batches and at least one more size"
                                                : "at least one size");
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
      if (extent <= (pads ? kMostCaseElements : shape[axis + 1])) continue;
      throw field.locate(invalid("expected a window within the input's {} of {}, found {}",
                                 axis == 0 ? "height" : "width", shape[axis + 1], extent));
    }
    layer_.window = {{"strides", sizes("stride")}, {"auto_pad", pads ? "SAME_UPPER" : "VALID"}};
    layer_.is_pool() ? layer_.window.set("kernel_shape", filter)
                     : layer_.window.set("dilations", dilations);
    return filter;
  }

  void read_filters(const Shape& input, const Ints& filter) {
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
    read_weights(shape, filters);
  }
};

}  // namespace

// Specs of version 1 could use any name that was not then a key.
bool is_case_key(const std::string& key, const Json& op) {
  const auto found = keys().find(key);
  if (found == keys().end()) return false;
  if (found->second.find_first_of("cdfam+*") != std::string_view::npos) return true;
  const std::size_t index = op.is_string() ? op_index(op.get<std::string>()) : kOpLetters.size();
  return index < kOpLetters.size() &&
         found->second.find(kOpLetters[index]) != std::string_view::npos;
}

Golden golden_from_spec(const JsonField& field, const SpecContext& context) {
  field.at("name").text();
  const std::size_t op = op_index(field.at("op").text());
  if (op == kOpLetters.size())
    throw field.at("op").expected("one of " + quoted_list(op_names(), kOpLetters.size()));
  for (const auto& [key, value] : field.members()) {
    const auto found = keys().find(key);
    if (found == keys().end())
      throw invalid("unknown key '{}'{}", key, did_you_mean(key, keys_of(keys())));
    if (!value.json().is_null() && found->second.find(kOpLetters[op]) == std::string_view::npos)
      throw invalid("the key '{}' does not apply to {}", key, op_names()[op]);
  }
  return op < Layer::op_names().size()
             ? LayerCase(field, context, static_cast<Layer::Op>(op)).read()
             : builtin_from_spec(field, context);
}

}  // namespace opscope
