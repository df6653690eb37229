#include "debug/numerics/layers.h"

#include <algorithm>
#include <cmath>

#include "debug/numerics/conclusion.h"
#include "planner/folding.h"

namespace opscope {
namespace {

std::set<std::string> blocked_outputs(const Program& program) {
  const ResolvedGraph& graph = *program.graph;
  std::set<std::string> names;
  for (const NodeId id : graph.order) {
    const ResolvedNode& node = graph.nodes[id];
    const std::string& op = node.op->name;
    const NodeId weights = op == "MatMul" ? dequantizer_of(graph, node.inputs[1]) : kNone;
    if (op == "MatMulNBits" || op == "GatherBlockQuantized" ||
        (weights != kNone && weight_block_of(program, weights) > 0))
      names.insert(graph.values[node.outputs[0]].name);
  }
  return names;
}

}  // namespace

std::set<std::string> quantized_layers(const DebugImpl& ours, const TensorSource& reference) {
  if (!reference.program()) return {};
  std::set<std::string> own = blocked_outputs(*ours.model().impl().program);
  std::set<std::string> other = blocked_outputs(*reference.program());
  if (own.empty()) return other;
  return other.empty() ? own : std::set<std::string>();
}

bool may_round_activations(const ResolvedNode& node) {
  return node.op->name == "MatMulNBits" && node.attrs().integer("accuracy_level") == 4;
}

std::vector<DiffReport::Layer> worst_layers(const std::vector<TensorDiff>& rows,
                                            const std::set<std::string>& layers) {
  constexpr std::size_t kMostListed = 10;
  struct Noise {
    const TensorDiff* row = nullptr;
    double sum = 0;  // Of each row's, as a share of its signal.
    double count = 0;
  };
  std::map<std::string, Noise> by_name;
  for (const TensorDiff& row : rows) {
    if (!row.own || !layers.contains(row.name)) continue;
    Noise& noise = by_name[row.name];
    noise = {&row, noise.sum + std::pow(10, -sqnr_or_worst(*row.own) / 10), noise.count + 1};
  }
  std::vector<DiffReport::Layer> worst;
  worst.reserve(by_name.size());
  for (const auto& [name, noise] : by_name)
    worst.push_back(
        {noise.row->node, noise.row->op, name, -10 * std::log10(noise.sum / noise.count)});
  std::ranges::stable_sort(worst, {}, &DiffReport::Layer::sqnr_db);
  worst.resize(std::min(worst.size(), kMostListed));
  return worst;
}

}  // namespace opscope
