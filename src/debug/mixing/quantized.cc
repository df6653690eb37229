// The two graphs are cut at the tensors that they have in common. A piece is what computes one such
// tensor from earlier ones, and it is a layer if the quantizer has touched it. A mixture takes a
// restored layer from the original, and every other piece from the quantized model.
#include <algorithm>
#include <set>

#include "debug/mixing/counterparts.h"
#include "debug/mixing/lowering.h"
#include "debug/numerics/tensor_error.h"

namespace opscope {
namespace {

struct Piece {
  std::vector<NodeId> nodes;    ///< The last first.
  std::vector<ValueId> inputs;  ///< The common tensors that they read.
};

template <class IsCommon>
Piece piece_ending_in(const ResolvedGraph& graph, NodeId last, const IsCommon& is_common) {
  Piece piece{{last}, {}};
  std::set<NodeId> seen{last};
  for (std::size_t i = 0; i < piece.nodes.size(); ++i) {
    for (const ValueId id : graph.nodes[piece.nodes[i]].inputs) {
      if (id == kNone) continue;
      const NodeId maker = graph.values[id].producer;
      if (is_common(id)) {
        piece.inputs.push_back(id);
      } else if (maker != kNone && seen.insert(maker).second) {
        piece.nodes.push_back(maker);
      }
    }
  }
  return piece;
}

bool works_on_levels(const ResolvedNode& node) {
  return std::ranges::any_of(node.op->input_list,
                             [](const Parameter& input) {
                               return input.name.ends_with("_zero_point") ||
                                      input.name == "zero_points";
                             }) ||
         node.op->name == "DynamicQuantizeLinear";
}

/// ONNX Runtime quantizes the float weights of a convolution or a Gemm that it finds between a
/// DequantizeLinear and a QuantizeLinear. A Sum of one tensor is the least that it does not see
/// through.
void keep_from_being_quantized(Assembly& parts) {
  const auto passes_on = [](const Node& node) {
    return std::ranges::count(
               split("Identity Cast Reshape Flatten Transpose Squeeze Unsqueeze Slice "
                     "MaxPool Relu Clip Add Mul BatchNormalization",
                     ' '),
               node.op) > 0;
  };
  const auto origin = [&](const Node& reader, bool is_before) {
    Node* node = parts.producer(reader.inputs[0]);
    while (node && passes_on(*node) && !(is_before && (node->op == "Add" || node->op == "Mul")))
      node = parts.producer(node->inputs[0]);
    return node;
  };
  for (const Node* node : parts.needed()) {
    Node* product = node->op == "QuantizeLinear" ? origin(*node, false) : nullptr;
    if (!product || !product->outputs[0].starts_with('b') ||
        !(product->op.starts_with("Conv") || product->op == "Gemm" || product->op == "MatMul"))
      continue;
    if (const Node* source = origin(*product, true); !source || source->op != "DequantizeLinear")
      continue;
    product->inputs[0] = parts.add({.name = product->name + "_keep_float",
                                    .op = "Sum",
                                    .inputs = {product->inputs[0]},
                                    .outputs = {"x" + product->name + "_float_input"}});
  }
}

class QuantizedLowering final : public Lowering {
 public:
  QuantizedLowering(const Model& original, const Model& quantized)
      : Lowering(original),
        quantized_(quantized),
        low_(quantized.impl().graph()),
        pairs_(*original.impl().program, *quantized.impl().program),
        layer_of_(graph().nodes.size(), kNone),
        reads_levels_(low_.nodes.size()) {
    check_ends();
    for (const NodeId id : graph().order) find_layer(id);
    if (layers_.empty())
      throw invalid("{}: expected a quantized model, found nothing quantized in it", name());
    for (const auto& [name, value] : low_.source->constants) {
      const auto own = graph().source->constants.find(name);
      if (own != graph().source->constants.end() && same_bits(own->second, value))
        shared_.insert(name);
    }
  }

  /// Each heavy layer. And for each rounded tensor, all that must go for it to stay in floats: its
  /// layer and its readers, on through those that only pass it along.
  std::vector<LayerGroup> groups() const override {
    std::vector<std::vector<int>> readers(layers_.size());
    for (int i = 0; i < std::ssize(layers_); ++i) {
      for (const int input : layers_[i].inputs) readers[input].push_back(i);
    }
    const auto passes_on = [&](int i) {
      return !layers_[i].is_heavy && layers_[i].inputs.size() == 1;
    };
    std::vector<LayerGroup> groups;
    for (int i = 0; i < std::ssize(layers_); ++i) {
      if (passes_on(i)) continue;
      LayerGroup group{i};
      for (std::size_t at = 0; at < group.size(); ++at) {
        if (at > 0 && !passes_on(group[at])) continue;
        for (const int reader : readers[group[at]]) {
          if (std::ranges::count(group, reader) == 0) group.push_back(reader);
        }
      }
      if (layers_[i].is_heavy && group.size() > 1) groups.push_back({i});
      groups.push_back(std::move(group));
    }
    return groups;
  }

  Mixture build(const Restored& restored) const override {
    Builder builder{*this, restored, std::ranges::count(restored, true) > 0, Assembly(original_)};
    for (const auto& [name, value] : graph().source->constants)
      builder.parts.add_constant("b" + name, value);
    for (const auto& [name, value] : low_.source->constants)
      builder.parts.add_constant("c" + name, value);
    for (const ResolvedNode& node : graph().nodes)
      builder.add(node, "b", [&](const std::string& name) { return builder.exact(name); });
    for (std::size_t i = 0; i < low_.nodes.size(); ++i) {
      builder.add(low_.nodes[i], "c", [&](const std::string& name) {
        return builder.low(name,
                           reads_levels_[i] || low_.nodes[i].op->name.ends_with("uantizeLinear"));
      });
    }
    for (const std::string& name : graph().source->outputs)
      builder.parts.set_output(name, builder.any ? builder.exact(name) : builder.low(name, true));
    keep_from_being_quantized(builder.parts);
    Opsets opsets = opsets_of(*quantized_.impl().file);
    opsets.merge(opsets_of(*original_.impl().file));
    return builder.parts.finish(std::move(opsets));
  }

 private:
  // The keys are "b" for the original's tensors, "c" for the quantized model's, and "x" for new
  // ones.
  struct Builder {
    const QuantizedLowering& self;
    const Restored& restored;
    bool any;
    Assembly parts;

    int layer_of(ValueId id) const {
      const NodeId maker = self.graph().values[id].producer;
      return maker == kNone ? kNone : self.layer_of_[maker];
    }

    std::string convert(const std::string& op, const std::string& from, const std::string& name,
                        const Coding& coding) {
      Tensor scale(DType::kFloat32, {});
      scale.data<float>()[0] = coding.zeros[0];
      parts.add_constant("x" + name + "_zero_point", scale.cast(coding.dtype));
      scale.data<float>()[0] = coding.scales[0];
      parts.add_constant("x" + name + "_scale", scale);
      return parts.add({.name = name + "_" + op,
                        .op = op,
                        .inputs = {from, "x" + name + "_scale", "x" + name + "_zero_point"},
                        .outputs = {"x" + name}});
    }

    /// The best that there is of one of the original's tensors, for a reader that works in floats.
    std::string exact(const std::string& name) {
      const ValueId id = self.graph().by_name.at(name);
      const auto found = self.pairs_.common.find(id);
      if (std::ranges::count(self.graph().inputs, id) > 0) return Assembly::input_key(name);
      const int layer = layer_of(id);
      if (found == self.pairs_.common.end() || (layer != kNone && restored[layer]))
        return "b" + name;
      const auto& [computed, rounded, coding] = found->second;
      const std::string key =
          "c" + self.low_.values[layer != kNone && rounded != kNone ? rounded : computed].name;
      return coding && rounded == kNone ? convert("DequantizeLinear", key, name, *coding) : key;
    }

    /// One of the quantized model's tensors. A reader in floats gets it unrounded, if it can be.
    std::string low(const std::string& name, bool as_it_is) {
      const ValueId id = self.low_.by_name.at(name);
      if (self.shared_.contains(name)) return "b" + name;
      if (std::ranges::count(self.low_.inputs, id) > 0) return Assembly::input_key(name);
      const ValueId same = self.pairs_.original_of[id];
      if (same == kNone) return "c" + name;
      const std::string& original = self.graph().values[same].name;
      if (any && !as_it_is && is_float(self.low_.values[id].dtype)) return exact(original);
      if (const int layer = layer_of(same);
          layer == kNone || !restored[layer] || self.pairs_.is_conversion(id))
        return "c" + name;
      const std::optional<Coding>& coding = self.pairs_.common.at(same).coding;
      return coding ? convert("QuantizeLinear", "b" + original, name, *coding) : "b" + original;
    }

    template <class KeyOf>
    void add(const ResolvedNode& resolved, const char* side, const KeyOf& key_of) {
      Node node = *resolved.source;
      node.name = resolved.name;
      for (std::string& name : node.inputs) name = name.empty() ? "" : key_of(name);
      for (std::string& name : node.outputs) name.insert(0, name.empty() ? "" : side);
      const std::string key = parts.add(std::move(node));
      for (const Subgraph& body : resolved.subgraphs) {
        for (const std::string& name : free_names(*body.graph->source))
          parts.add_capture(key, name, key_of(name));
      }
    }
  };

  const std::string& name() const { return quantized_.impl().source; }

  void check_ends() const {
    const auto describe = [](const std::vector<TensorInfo>& list) {
      std::set<std::string> entries;
      for (const TensorInfo& each : list) entries.insert(strf("'{}' {}", each.name, each.dtype));
      return join({entries.begin(), entries.end()}, ", ");
    };
    for (const auto& [role, list] :
         {std::pair{"inputs", &Model::inputs}, {"outputs", &Model::outputs}}) {
      const std::string expected = describe((original_.*list)());
      if (const std::string found = describe((quantized_.*list)()); found != expected)
        throw invalid("{}: expected the original's {} ({}), found {}", name(), role, expected,
                      found);
    }
  }

  void find_layer(NodeId last) {
    const Program& program = *original_.impl().program;
    LowLayer layer{last};
    std::vector<NodeId> low_nodes;
    bool has_levels = false;
    bool is_rounded = false;
    std::set<ValueId> inputs;
    for (const ValueId id : graph().nodes[last].outputs) {
      const auto found = pairs_.common.find(id);
      if (found == pairs_.common.end()) continue;
      const Piece piece =
          piece_ending_in(low_, low_.values[found->second.computed].producer,
                          [&](ValueId each) { return pairs_.original_of[each] != kNone; });
      low_nodes.insert(low_nodes.end(), piece.nodes.begin(), piece.nodes.end());
      inputs.insert(piece.inputs.begin(), piece.inputs.end());
      has_levels |= found->second.coding.has_value();
      is_rounded |= found->second.rounded != kNone;
    }
    if (low_nodes.empty()) return;
    for (const NodeId id : piece_ending_in(graph(), last, [&](ValueId each) {
                             return pairs_.common.contains(each) || program.constants[each];
                           }).nodes) {
      layer.nodes.push_back(id);
      if (layer.is_heavy) continue;
      layer.head = id;  // The earliest, since a Relu that the quantizer dropped comes last.
      layer.is_heavy = is_heavy(program, graph().nodes[id]);
    }
    for (const NodeId id : low_nodes) {
      has_levels |= works_on_levels(low_.nodes[id]);
      layer.low_nodes.push_back(low_.nodes[id].name);
    }

    // In the QDQ form, a runtime takes a node between conversions to be a quantized one.
    std::erase_if(inputs, [&](ValueId id) {
      return !is_float(graph().values[pairs_.original_of[id]].dtype);
    });
    const bool reads_rounded = !inputs.empty() && std::ranges::all_of(inputs, [&](ValueId id) {
      return pairs_.is_conversion(id);
    });
    if (!has_levels && !(reads_rounded && (is_rounded || layer.is_heavy))) return;
    for (const ValueId id : inputs) {
      const ValueId same = pairs_.original_of[id];
      const NodeId maker = graph().values[same].producer;
      if (maker != kNone && layer_of_[maker] != kNone &&
          (pairs_.is_conversion(id) || pairs_.common.at(same).coding))
        layer.inputs.push_back(layer_of_[maker]);
    }
    for (const NodeId id : low_nodes) reads_levels_[id] = true;
    layer_of_[last] = static_cast<int>(layers_.size());
    layers_.push_back(std::move(layer));
  }

  Model quantized_;
  const ResolvedGraph& low_;
  Counterparts pairs_;
  std::vector<int> layer_of_;       // By the last of the original's nodes in each.
  std::vector<bool> reads_levels_;  // By the quantized model's nodes: it is part of a layer.
  std::set<std::string> shared_;    // Weights that the quantizer left alone.
};

}  // namespace

std::unique_ptr<Lowering> lower_as_in(const Model& original, const Model& quantized) {
  return std::make_unique<QuantizedLowering>(original, quantized);
}

}  // namespace opscope
