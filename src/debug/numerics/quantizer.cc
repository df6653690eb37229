// The quantizer's names for a tensor T: in the QDQ form, T or T_QuantizeLinear_Input becomes
// T_QuantizeLinear_Output and then T_DequantizeLinear_Output or T. Otherwise it is T_quantized.
#include "debug/numerics/quantizer.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/definitions.h"
#include "graph/ops/quantized.h"
#include "opscope/numerics.h"
#include "runtime/layout.h"
#include "runtime/tensor_stats.h"
#include "runtime/text.h"

namespace opscope {
namespace {

constexpr std::string_view kCodedSuffix = "_quantized";

bool is_level_type(DType dtype) {
  return !is_float(dtype) && dtype != DType::kBool && size_of(dtype) <= 2;
}

/// The name up to the last `marker`, or all of it.
std::string before(const std::string& name, std::string_view marker) {
  return name.substr(0, name.rfind(marker));
}

template <class Convert>
Tensor converted(const Tensor& tensor, const Coding& coding, const Convert& convert) {
  Tensor result = tensor.cast(DType::kFloat32).clone();
  const int64_t count = std::ssize(coding.scales);
  const int64_t inner = count > 1 ? split_at(tensor.shape(), coding.axis).inner : 1;
  const std::span<float> values = result.data<float>();
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t channel = i / inner % count;
    values[i] = convert(values[i], coding.scales[channel], coding.zeros[channel]);
  }
  return result;
}

/// Empty unless both are known before the run. `zero` may be kNone.
std::optional<Coding> coding_of(const Program& program, DType dtype, ValueId scale, ValueId zero) {
  if (!program.constants[scale] || (zero != kNone && !program.constants[zero])) return std::nullopt;
  const auto values = [&](ValueId id) {
    const Tensor floats = program.constants[id]->dense().cast(DType::kFloat32);
    return std::vector<float>(floats.data<float>().begin(), floats.data<float>().end());
  };
  Coding coding{dtype, values(scale)};
  coding.zeros = zero == kNone ? std::vector<float>(coding.scales.size()) : values(zero);
  const bool fits = !coding.scales.empty() && coding.zeros.size() == coding.scales.size();
  return fits ? std::optional(coding) : std::nullopt;
}

/// The position of the input that is the output's scale, or kNone.
int output_scale_of(const ResolvedNode& node) {
  const std::vector<Parameter>& list = node.op->input_list;
  for (std::size_t i = 0; i < std::min(list.size(), node.inputs.size()); ++i) {
    if (lower_case(list[i].name) == "y_scale" && node.inputs[i] != kNone)
      return static_cast<int>(i);
  }
  return kNone;
}

/// An activation's one scale, as given by the node that rounded it. Nodes that only move integers
/// about pass it on.
std::optional<Coding> activation_coding(const Program& program, ValueId id) {
  const ResolvedGraph& graph = *program.graph;
  const DType dtype = graph.values[id].dtype;
  while (id != kNone && graph.values[id].dtype == dtype && graph.values[id].producer != kNone) {
    const ResolvedNode& node = graph.nodes[graph.values[id].producer];
    if (const int scale = output_scale_of(node); scale != kNone) {
      const ValueId zero = scale + 1 < std::ssize(node.inputs) ? node.inputs[scale + 1] : kNone;
      const std::optional<Coding> coding = coding_of(program, dtype, node.inputs[scale], zero);
      return coding && coding->scales.size() == 1 ? coding : std::nullopt;
    }
    id = node.inputs.empty() ? kNone : node.inputs[0];
  }
  return std::nullopt;
}

using Readers = std::multimap<ValueId, const ResolvedNode*>;

Readers readers_in(const ResolvedGraph& graph) {
  Readers readers;
  for (const ResolvedNode& node : graph.nodes) {
    for (const ValueId input : node.inputs) readers.emplace(input, &node);
  }
  return readers;
}

/// The QOperator form drops a Relu or a Clip, whose work the rounding then does, and keeps the name
/// of its input. Returns the name of its output.
std::string past_dropped_clamp(const std::string& name, const ResolvedGraph& original,
                               const Readers& readers, const std::set<std::string>& kept_nodes) {
  const auto found = original.by_name.find(name);
  if (found == original.by_name.end() || readers.count(found->second) != 1) return name;
  const ResolvedNode& next = *readers.find(found->second)->second;
  const std::string& output = original.values[next.outputs[0]].name;
  const bool clamps = next.op->name == "Relu" || next.op->name == "Clip";
  return clamps && !kept_nodes.contains(output) ? output : name;
}

/// The axis of a weight's output channels.
int channel_axis(const ResolvedNode& reader, int rank) {
  const std::string& op = reader.op->name;
  if (op == "Gemm") return reader.attrs().flag("transB") ? 0 : 1;
  return op == "MatMul" ? rank - 1 : op == "ConvTranspose" ? 1 : 0;
}

/// What a node lets through of its first input, given the same for its output.
Range range_read_by(const Program& program, const ResolvedNode& node, const Range& after) {
  const std::string& op = node.op->name;
  if (op == "Relu") return {0, INFINITY};
  if (op.ends_with("uantizeLinear") || op == "Identity" || op == "MaxPool")
    return op.starts_with("Dynamic") ? Range{} : after;
  if (op != "Clip") return {};
  const auto bound = [&](std::size_t input, const char* attribute, float none) -> double {
    if (input >= node.inputs.size() || node.inputs[input] == kNone)
      return node.attrs().real_or(attribute, none);
    const Constant& value = program.constants[node.inputs[input]];
    return value && element_count(value->shape) == 1 ? value_at(value->dense(), 0) : none;
  };
  return {bound(1, "min", -INFINITY), bound(2, "max", INFINITY)};
}

/// The positions of a node's 32-bit bias and of the scales whose product is its own. Empty if it
/// has none.
std::vector<std::size_t> bias_inputs(const ResolvedNode& node) {
  const std::string& op = node.op->name;
  if (op == "DequantizeLinear") return {0, 1};
  if (op == "QLinearConv") return {8, 1, 4};
  if (op == "QGemm") return {6, 1, 4};
  return {};
}

}  // namespace

Tensor Range::clamp(const Tensor& values) const {
  if (!is_bounded() || !values.defined() || !is_float(values.dtype())) return values;
  Tensor result = values.cast(DType::kFloat64).clone();
  for (double& x : result.data<double>()) x = x < low ? low : x > high ? high : x;
  return result.cast(values.dtype());
}

std::map<std::string, Range> ranges_in_use(const Program& program) {
  const ResolvedGraph& graph = *program.graph;
  std::vector<std::optional<Range>> used(graph.values.size());  // Empty until a reader is met.
  for (const ValueId id : graph.outputs) used[id] = Range{};
  for (auto id = graph.order.rbegin(); id != graph.order.rend(); ++id) {
    const ResolvedNode& node = graph.nodes[*id];
    if (node.op->value) continue;
    const Range after =
        node.outputs.size() == 1 ? used[node.outputs[0]].value_or(Range{}) : Range{};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNone) continue;
      const Range read = i == 0 ? range_read_by(program, node, after) : Range{};
      const Range others = used[node.inputs[i]].value_or(read);
      used[node.inputs[i]] =
          Range{std::min(read.low, others.low), std::max(read.high, others.high)};
    }
  }
  std::map<std::string, Range> ranges;
  for (std::size_t id = 0; id < used.size(); ++id) {
    if (const Range range = used[id].value_or(Range{}); range.is_bounded())
      ranges[graph.values[id].name] = range;
  }
  return ranges;
}

Coding Coding::spanning(const Tensor& values, bool is_signed) {
  const TensorStats stats = TensorStats::of(values);
  const double low = std::fmin(stats.min, 0);
  const double high = std::fmax(stats.max, 0);
  const double scale = is_signed ? std::max(high, -low) / 127 : (high - low) / 255;
  if (scale == 0) return {};
  return {is_signed ? DType::kInt8 : DType::kUInt8,
          {static_cast<float>(scale)},
          {is_signed ? 0 : static_cast<float>(std::nearbyint(-low / scale))}};
}

Tensor Coding::encode(const Tensor& values) const {
  std::pair<double, double> range = integer_range(dtype);
  range.second = std::min(range.second, 0x1.FFFFFEp30);  // The last float within int32.
  return converted(
             values, *this,
             [&](float value, float scale, float zero) {
               const double rounded = std::nearbyint(value / scale) + zero;
               return static_cast<float>(std::fmin(std::fmax(rounded, range.first), range.second));
             })
      .cast(dtype);
}

Tensor Coding::decode(const Tensor& integers) const {
  return converted(integers, *this,
                   [](float value, float scale, float zero) { return (value - zero) * scale; });
}

double Coding::level() const { return *std::max_element(scales.begin(), scales.end()); }

bool rounds_to_levels(const ResolvedNode& node) {
  return output_scale_of(node) != kNone || node.op->name == "DynamicQuantizeLinear";
}

std::optional<Coding> tflite_coding(const ResolvedNode& node) {
  const AttributeReader attrs = node.attrs();
  if (node.op->domain != kTfliteDomain || attrs.real_or("output_scale", 0) == 0 ||
      is_float(attrs.dtype("to")))
    return {};
  return Coding{attrs.dtype("to"),
                {attrs.real("output_scale")},
                {static_cast<float>(attrs.integer("output_zero_point"))}};
}

bool is_scale(const ResolvedNode& node, std::size_t input) {
  const std::vector<Parameter>& list = node.op->input_list;
  if (node.op->name == "QLinearConcat") return input % 3 == 0;
  return input < list.size() && list[input].name.ends_with("_scale");
}

bool is_quantized(const ResolvedGraph& graph) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [](const ResolvedNode& node) {
    const std::vector<Parameter>& list = node.op->input_list;
    return tflite_coding(node) || std::any_of(list.begin(), list.end(), [](const Parameter& each) {
             return each.name.ends_with("_zero_point");
           });
  });
}

Quantization follow_quantizer(const Program& quantized, const ResolvedGraph* original) {
  const ResolvedGraph& graph = *quantized.graph;
  const auto name_of = [&](ValueId id) -> const std::string& { return graph.values[id].name; };
  std::set<std::string> computed;  // Outputs of nodes that the quantizer kept or replaced.
  for (const Value& value : graph.values) {
    if (value.producer != kNone && !graph.nodes[value.producer].op->name.ends_with("uantizeLinear"))
      computed.insert(before(value.name, kCodedSuffix));
  }
  const Readers readers = original ? readers_in(*original) : Readers();
  Quantization result;
  for (const NodeId id : graph.order) {
    const ResolvedNode& node = graph.nodes[id];
    if (node.op->domain == kTfliteDomain) {  // Its converter keeps the original's names.
      const std::string& name = name_of(node.outputs[0]);
      if (node.op->name == "QUANTIZE" && !(original && original->by_name.contains(name)))
        result.added.insert(name);
      if (const std::optional<Coding> coding = tflite_coding(node))
        result.counterparts[name] = {name, coding, id};
      continue;
    }
    const bool dequantizes = node.op->name == "DequantizeLinear";
    const bool quantizes = node.op->name == "QuantizeLinear";
    for (const ValueId output : node.outputs) {
      const std::string& name = name_of(output);
      if (!dequantizes) {
        const bool stands_for_one =
            name.ends_with(kCodedSuffix) && !quantizes && is_level_type(graph.values[output].dtype);
        if (const auto coding =
                stands_for_one ? activation_coding(quantized, output) : std::nullopt) {
          const std::string plain = before(name, kCodedSuffix);
          result.counterparts[name] = {
              original ? past_dropped_clamp(plain, *original, readers, computed) : plain, coding,
              id};
        } else if (quantizes || node.op->name == "DynamicQuantizeLinear" ||
                   node.op->name.ends_with("Integer") ||
                   name.find(kCodedSuffix) != std::string::npos ||
                   name.ends_with("_scales_mul:0")) {
          result.added.insert(name);
        }
        continue;
      }
      const NodeId source = graph.values[node.inputs[0]].producer;
      if (source != kNone && graph.nodes[source].op->name == "QuantizeLinear") {
        const ValueId unrounded = graph.nodes[source].inputs[0];
        const NodeId maker = graph.values[unrounded].producer;
        result.added.insert(maker == kNone ? name : name_of(unrounded));
        if (maker == kNone) continue;
        std::string plain = before(name, "_DequantizeLinear_Output");
        // Other quantizers leave the name with the unrounded tensor alone.
        if (original && !original->by_name.contains(plain) &&
            original->by_name.contains(name_of(unrounded)))
          plain = name_of(unrounded);
        result.counterparts[name] = {plain, activation_coding(quantized, node.inputs[0]), maker};
      } else if (source == kNone || result.counterparts.contains(name_of(node.inputs[0]))) {
        result.added.insert(name);
      }
    }
  }
  // Several may stand for one, and the first is the one to compare.
  std::set<std::string> taken;
  for (const NodeId id : graph.order) {
    for (const ValueId output : graph.nodes[id].outputs) {
      const auto found = result.counterparts.find(name_of(output));
      if (found == result.counterparts.end()) continue;
      result.added.erase(found->first);
      if (taken.insert(found->second.original).second) continue;
      result.added.insert(found->first);
      result.counterparts.erase(found);
    }
  }
  return result;
}

std::map<std::string, std::string> misrounded_weights(const Program& quantized,
                                                      const Program& original) {
  // From the nearest level, as a root mean square. Taking either neighbour at random gives 0.71.
  constexpr double kMostRounding = 0.75;
  const ResolvedGraph& graph = *quantized.graph;
  const Readers readers = readers_in(graph);
  std::map<std::string, std::string> faults;
  for (auto& [name, coding] : quantized_tensors(quantized, *original.graph)) {
    const Constant& weights = original.constants[original.graph->by_name.at(name)];
    const auto coded = graph.by_name.find(name + std::string(kCodedSuffix));
    if (!weights || !coding || coded == graph.by_name.end()) continue;
    const Constant& levels = quantized.constants[coded->second];
    if (!levels || levels->shape != weights->shape || levels->shape.empty()) continue;
    if (const auto reader = readers.find(coded->second);
        reader != readers.end() && reader->second->op->name == "DequantizeLinear" &&
        coding->scales.size() > 1) {
      coding->axis =
          normalize_axis(reader->second->attrs().integer("axis"), rank_of(levels->shape));
      if (levels->shape[coding->axis] != std::ssize(coding->scales)) continue;
    }
    const Tensor expected = coding->encode(weights->dense()).cast(DType::kFloat32);
    const Tensor found = levels->dense().cast(DType::kFloat32);
    double squares = 0;
    for (int64_t i = 0; i < found.size(); ++i)
      squares += std::pow(found.data<float>()[i] - expected.data<float>()[i], 2);
    const double off = std::sqrt(squares / static_cast<double>(found.size()));
    if (!(off > kMostRounding)) continue;
    faults[coded->first] = strf(
        "the weights '{}' are {:.3g} levels from the original's, as a wrong scale, zero point or "
        "axis gives",
        name, off);
  }
  return faults;
}

std::map<std::string, StoredBias> quantized_biases(const Program& quantized,
                                                   const ResolvedGraph& original) {
  const ResolvedGraph& graph = *quantized.graph;
  std::map<std::string, StoredBias> biases;
  for (const ResolvedNode& node : graph.nodes) {
    std::vector<Tensor> parts;  // The integers, then the scales.
    const std::vector<std::size_t> positions = bias_inputs(node);
    for (const std::size_t i : positions) {
      if (i >= node.inputs.size() || node.inputs[i] == kNone) break;
      const Constant& part = quantized.constants[node.inputs[i]];
      if (!part || (parts.empty() && part->dtype != DType::kInt32)) break;
      parts.push_back(part->dense());
    }
    if (parts.empty() || parts.size() < positions.size()) continue;
    std::string name = before(graph.values[node.inputs[positions[0]]].name, kCodedSuffix);
    if (!original.by_name.contains(name) && node.op->name == "DequantizeLinear")
      name = before(graph.values[node.outputs[0]].name, "_DequantizeLinear_Output");
    const int64_t count = parts[0].size();
    const bool fits = std::all_of(parts.begin(), parts.end(), [&](const Tensor& part) {
      return part.size() == 1 || part.size() == count;
    });
    if (!fits || !original.by_name.contains(name)) continue;
    StoredBias bias{Tensor(DType::kFloat64, parts[0].shape())};
    for (int64_t i = 0; i < count; ++i) {
      double scale = 1;
      for (const Tensor& part : std::span(parts).subspan(1))
        scale *= value_at(part, i % part.size());
      bias.values.data<double>()[i] = value_at(parts[0], i) * scale;
      bias.level = std::max(bias.level, scale);
    }
    biases.emplace(name, std::move(bias));
  }
  return biases;
}

std::map<std::string, std::optional<Coding>> quantized_tensors(const Program& quantized,
                                                               const ResolvedGraph& original) {
  const ResolvedGraph& graph = *quantized.graph;
  const auto id_of = [&](const std::string& name) {
    const auto found = graph.by_name.find(name);
    return found == graph.by_name.end() ? kNone : found->second;
  };
  std::map<std::string, std::optional<Coding>> tensors;
  for (const auto& entry : follow_quantizer(quantized, &original).counterparts)
    tensors.emplace(entry.second.original, entry.second.coding);
  for (const ResolvedNode& node : graph.nodes) {
    if (node.op->name == "QuantizeLinear" &&
        (graph.values[node.inputs[0]].producer == kNone ||
         graph.values[node.outputs[0]].name.ends_with(kCodedSuffix))) {
      tensors.emplace(graph.values[node.inputs[0]].name,
                      activation_coding(quantized, node.outputs[0]));
    } else if (node.op->name.starts_with("DynamicQuantize")) {
      tensors.emplace(graph.values[node.inputs[0]].name, std::nullopt);
    }
  }
  const Readers readers = readers_in(original);
  for (const auto& [id, weight] : original.constants) {
    const std::string& name = original.values[id].name;
    const ValueId coded = id_of(name + std::string(kCodedSuffix));
    const ValueId scale = id_of(name + "_scale");
    if (coded == kNone || scale == kNone || !is_level_type(graph.values[coded].dtype) ||
        !readers.contains(id))
      continue;
    std::optional<Coding> coding =
        coding_of(quantized, graph.values[coded].dtype, scale, id_of(name + "_zero_point"));
    if (!coding) continue;
    coding->axis = channel_axis(*readers.find(id)->second, rank_of(weight->shape));
    const bool fits = coding->axis >= 0 && coding->axis < rank_of(weight->shape) &&
                      weight->shape[coding->axis] == std::ssize(coding->scales);
    if (fits || coding->scales.size() == 1) tensors[name] = coding;
  }
  std::erase_if(tensors,
                [&](const auto& entry) { return !original.by_name.contains(entry.first); });
  return tensors;
}

}  // namespace opscope
