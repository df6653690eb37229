// Every node that ONNX allows in 16 bits is a layer. Casts go wherever the two precisions meet.
#include <algorithm>
#include <array>

#include "debug/mixing/lowering.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// The ops that take float16, by the first opset in which they take bfloat16 too.
constexpr auto kHalfOps = std::to_array<std::pair<int, std::string_view>>({
    {13,
     "Abs Add Cast Ceil Clip Concat DepthToSpace Div Erf Exp Expand Flatten Floor Gather "
     "GatherElements GatherND Gemm Identity LRN Log LogSoftmax MatMul Max Mean Min Mul Neg Pad "
     "Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare Relu Reshape Resize ScatterElements ScatterND Sigmoid Sign Slice "
     "Softmax SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Unsqueeze"},
    {14, "BatchNormalization Trilu"},
    {15, "Pow"},
    {16, "LeakyRelu PRelu Where"},
    {17, "LayerNormalization"},
    {18, "GroupNormalization"},
    {20, "Gelu"},
    {22,
     "AveragePool Conv ConvTranspose Cos Dropout Elu GRU GlobalAveragePool GlobalMaxPool "
     "GridSample HardSigmoid HardSwish InstanceNormalization LSTM LpNormalization MaxPool Mish RNN "
     "Selu Sin Softplus Softsign"},
    {23, "Attention RMSNormalization RotaryEmbedding"},
    {24, "Swish"},
    {28, "Einsum"},
    {kNewestOpset + 1, "SimplifiedLayerNormalization"},
});

constexpr std::string_view kMicrosoftHalfOps =
    "Attention BiasGelu EmbedLayerNormalization FastGelu FusedMatMul Gelu GroupQueryAttention "
    "MultiHeadAttention QuickGelu RotaryEmbedding SkipLayerNormalization "
    "SkipSimplifiedLayerNormalization";

bool onnx_allows(const ResolvedNode& node, DType dtype) {
  const auto lists = [&](std::string_view names) {
    return std::ranges::count(split(names, ' '), node.op->name) > 0;
  };
  if (!node.source->domain.empty())
    return node.source->domain == "com.microsoft" && dtype == DType::kFloat16 &&
           lists(kMicrosoftHalfOps);
  return std::ranges::any_of(kHalfOps, [&](const auto& row) {
    return (dtype == DType::kFloat16 || node.opset >= row.first) && lists(row.second);
  });
}

class HalfLowering final : public Lowering {
 public:
  HalfLowering(const Model& original, DType dtype)
      : Lowering(original), program_(*original.impl().program), dtype_(dtype) {
    std::vector<bool> lowers(graph().nodes.size());
    for (const NodeId id : graph().order) lowers[id] = can_lower(id);
    make_layers(lowers);
    const std::vector<bool> useless = stranded(Restored(layers_.size()));
    for (std::size_t i = 0; i < layers_.size(); ++i) lowers[layers_[i].head] = !useless[i];
    make_layers(lowers);
    if (layers_.empty()) {
      throw invalid(
          "expected a float32 convolution or matrix product that ONNX allows in {} at opset {}, "
          "found none{}",
          dtype, opsets_of(*original.impl().file)[""],
          dtype == DType::kBFloat16 ? "; MatMul needs opset 13, and Conv 22" : "");
    }
  }

  /// Each heavy layer, and each run of light ones between two.
  std::vector<LayerGroup> groups() const override {
    std::vector<LayerGroup> groups;
    for (int i = 0; i < std::ssize(layers_); ++i) {
      if (i == 0 || layers_[i].is_heavy || layers_[i - 1].is_heavy) groups.emplace_back();
      groups.back().push_back(i);
    }
    return groups;
  }

  Mixture build(const Restored& restored) const override {
    Builder builder{*this, restored, Assembly(original_)};
    for (const auto& [name, value] : graph().source->constants)
      builder.parts.add_constant("o" + name, value);
    for (const NodeId id : graph().order) builder.add(id);
    for (const std::string& name : graph().source->outputs)
      builder.parts.set_output(name, builder.wide(name));
    return builder.parts.finish(opsets_of(*original_.impl().file));
  }

 private:
  // The keys are "h" for a tensor that is computed or stored in 16 bits, "o" for one as the
  // original has it, and "x" for a conversion.
  struct Builder {
    const HalfLowering& self;
    const Restored& restored;
    Assembly parts;

    const Value& value(const std::string& name) const {
      return self.graph().values[self.graph().by_name.at(name)];
    }

    bool is_low(NodeId id) const {
      return id != kNone && self.layer_of_[id] != kNone && !restored[self.layer_of_[id]];
    }

    /// The tensor as its node gives it.
    std::string own(const std::string& name) const {
      if (name.empty()) return "";
      const Value& it = value(name);
      if (it.producer == kNone && !self.graph().source->constants.contains(name))
        return Assembly::input_key(name);
      return (is_low(it.producer) && it.dtype == DType::kFloat32 ? "h" : "o") + name;
    }

    std::string cast(const std::string& name, DType to) {
      const std::string wanted = strf("{}_{}", name, to);
      return parts.add({.name = wanted + "/Cast",
                        .op = "Cast",
                        .inputs = {own(name)},
                        .outputs = {"x" + wanted},
                        .attrs = {{"to", int64_t{onnx_code(to)}}}});
    }

    std::string wide(const std::string& name) {
      return own(name).starts_with('h') ? cast(name, DType::kFloat32) : own(name);
    }

    /// Weights are converted here, through the nodes that only pass them on.
    std::string narrow(const std::string& name) {
      if (name.empty() || value(name).dtype != DType::kFloat32 || is_low(value(name).producer))
        return own(name);
      const ValueId id = self.graph().by_name.at(name);
      if (!self.program_.constants[id]) return cast(name, self.dtype_);
      if (value(name).producer == kNone) {
        parts.add_constant("h" + name, self.narrowed(id));
        return "h" + name;
      }
      const ResolvedNode& maker = self.graph().nodes[value(name).producer];
      const std::string& op = maker.op->name;
      if (op != "Constant" && op != "Identity" && op != "Transpose") return cast(name, self.dtype_);
      Node node = *maker.source;
      node.name = maker.name;
      node.outputs = {"h" + name};
      if (op == "Constant") node.attrs = {{"value", self.narrowed(id)}};
      for (std::string& input : node.inputs) input = narrow(input);
      return parts.add(std::move(node));
    }

    void add(NodeId id) {
      const ResolvedNode& resolved = self.graph().nodes[id];
      const std::string& op = resolved.op->name;
      Node node = *resolved.source;
      node.name = resolved.name;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        std::string& name = node.inputs[i];
        const bool is_setting = i > 0 && (op == "Resize" || op == "Dropout");
        name = resolved.op->value          ? own(name)
               : is_low(id) && !is_setting ? narrow(name)
                                           : wide(name);
      }
      for (std::string& name : node.outputs) name = own(name);
      if (is_low(id) && op == "Cast") node.attrs = {{"to", int64_t{onnx_code(self.dtype_)}}};
      const std::string key = parts.add(std::move(node));
      for (const Subgraph& body : resolved.subgraphs) {
        for (const std::string& name : free_names(*body.graph->source))
          parts.add_capture(key, name, wide(name));
      }
    }
  };

  bool can_lower(NodeId id) const {
    const ResolvedNode& node = graph().nodes[id];
    if (program_.stage_of[id] < 0 || !onnx_allows(node, dtype_)) return false;
    const auto is_plain_float = [&](ValueId value) {
      return value != kNone && graph().values[value].dtype == DType::kFloat32 &&
             graph().values[value].kind == ValueKind{} && !program_.decides_shape[value];
    };
    const std::string& op = node.op->name;
    if (op.ends_with("Normalization") && !op.starts_with("Embed")) {  // Statistics stay float32.
      for (std::size_t i = 1; i < std::min<std::size_t>(node.outputs.size(), 3); ++i) {
        if (!graph().values[node.outputs[i]].name.empty()) return false;
      }
    }
    return is_plain_float(node.outputs[0]) && std::ranges::any_of(node.inputs, is_plain_float);
  }

  void make_layers(const std::vector<bool>& lowers) {
    layers_.clear();
    layer_of_.assign(graph().nodes.size(), kNone);
    for (const NodeId id : graph().order) {
      if (!lowers[id]) continue;
      const ResolvedNode& node = graph().nodes[id];
      LowLayer layer{id, {id}, {node.name}, {}, is_heavy(program_, node)};
      for (const ValueId input : node.inputs) {
        const NodeId maker = input == kNone ? kNone : graph().values[input].producer;
        if (maker != kNone && layer_of_[maker] != kNone) layer.inputs.push_back(layer_of_[maker]);
      }
      layer_of_[id] = static_cast<int>(layers_.size());
      layers_.push_back(std::move(layer));
    }
  }

  /// A lone number that would become 0 is as a rule an epsilon, so it becomes the least there is.
  const Tensor& narrowed(ValueId id) const {
    Tensor& half = narrowed_[id];
    if (half.defined()) return half;
    const Tensor exact = program_.constants[id]->dense();
    half = exact.cast(dtype_);
    if (exact.size() == 1 && value_at(exact, 0) > 0 && value_at(half, 0) == 0)
      *static_cast<std::uint16_t*>(half.raw_data()) = 1;
    return half;
  }

  const Program& program_;
  DType dtype_;
  std::vector<int> layer_of_;  // By node.
  mutable std::map<ValueId, Tensor> narrowed_;
};

}  // namespace

std::unique_ptr<Lowering> lower_to_half(const Model& original, DType dtype) {
  return std::make_unique<HalfLowering>(original, dtype);
}

}  // namespace opscope
