#include "debug/mixing/lowering.h"

#include <algorithm>

#include "debug/numerics/quantizer.h"

namespace opscope {

bool is_product(const ResolvedNode& node) {
  const std::string& op = node.op->name;
  return op.ends_with("MatMul") || op.ends_with("Gemm") || op.ends_with("Conv") ||
         op.ends_with("Attention") || op == "ConvTranspose" || op == "Einsum" || op == "LSTM" ||
         op == "GRU" || op == "RNN";
}

bool is_heavy(const Program& program, const ResolvedNode& node) {
  if (is_product(node) || node.op->name == "EmbedLayerNormalization") return true;
  if (node.op->name != "Gather") return false;
  const Constant& table = program.constants[node.inputs[0]];
  return table && table->shape.size() > 1;
}

std::vector<bool> Lowering::stranded(const Restored& restored) const {
  const int count = static_cast<int>(layers_.size());
  std::vector<bool> after(count);  // A heavy layer that is low, or on a low path from one,
  for (int i = 0; i < count; ++i) {
    after[i] = !restored[i] &&
               (layers_[i].is_heavy ||
                std::ranges::any_of(layers_[i].inputs, [&](int j) -> bool { return after[j]; }));
  }
  std::vector<bool> before(count);  // and to one.
  std::vector<bool> result(count);
  for (int i = count - 1; i >= 0; --i) {
    if (restored[i]) continue;
    result[i] = !before[i] && !after[i];
    if (!before[i] && !layers_[i].is_heavy) continue;
    for (const int input : layers_[i].inputs) before[input] = true;
  }
  return result;
}

Restored Lowering::closed(Restored restored) const {
  const std::vector<bool> always = stranded(Restored(restored.size()));
  const std::vector<bool> now = stranded(restored);
  for (std::size_t i = 0; i < restored.size(); ++i) {
    if (now[i] && !always[i]) restored[i] = true;
  }
  return restored;
}

Model with_rounded_factors(const Model& original) {
  const Program& program = *original.impl().program;
  GraphFile file{
      .graph = *program.graph->source, .functions = {}, .opsets = opsets_of(*original.impl().file)};
  Graph& graph = file.graph;
  std::erase_if(graph.inputs,
                [&](const auto& input) { return graph.constants.contains(input.name); });
  graph.nodes.clear();
  for (const ResolvedNode& resolved : program.graph->nodes) {
    Node node = *resolved.source;
    node.name = resolved.name;
    const std::string& op = resolved.op->name;
    const bool rounds = op == "Conv" || op == "ConvTranspose" || op == "MatMul" || op == "Gemm";
    for (int i = 0; rounds && i < 2; ++i) {
      if (program.graph->values[resolved.inputs[i]].dtype != DType::kFloat32) continue;
      const std::string stem = strf("{}/factor{}", node.name, i);
      std::vector<std::string> parts{stem + "_levels", stem + "_step"};
      if (const Constant& weights = program.constants[resolved.inputs[i]]) {
        const Coding coding = Coding::spanning(weights->dense(), true);
        graph.constants[parts[0]] = coding.encode(weights->dense());
        (graph.constants[parts[1]] = Tensor(DType::kFloat32, {})).data<float>()[0] =
            coding.scales[0];
      } else {
        parts.push_back(stem + "_zero");
        graph.nodes.push_back(
            {.op = "DynamicQuantizeLinear", .inputs = {node.inputs[i]}, .outputs = parts});
      }
      graph.nodes.push_back({.op = "DequantizeLinear", .inputs = parts, .outputs = {stem}});
      node.inputs[i] = stem;
    }
    graph.nodes.push_back(std::move(node));
  }
  return model_of(std::move(file));
}

}  // namespace opscope
