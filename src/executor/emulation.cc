#include "executor/emulation.h"

#include "executor/model_impl.h"
#include "planner/conversions.h"

namespace opscope {
namespace {

std::shared_ptr<const ResolvedGraph> rounding_graph(const ResolvedGraph& graph, DType to) {
  auto copy = std::make_shared<ResolvedGraph>(graph);
  copy->rounds_to = to;
  for (auto& entry : copy->constants)
    entry.second = make_constant(rounded(entry.second->dense(), to));
  for (ResolvedNode& node : copy->nodes) {
    for (Subgraph& subgraph : node.subgraphs) subgraph.graph = rounding_graph(*subgraph.graph, to);
  }
  return copy;
}

}  // namespace

Model emulated(const Model& model, Precision precision) {
  if (precision == Precision::kFp32) return model;
  if (precision == Precision::kTf32) throw invalid("emulate: expected fp16 or bf16, found tf32");
  auto impl = std::make_shared<Model::Impl>(model.impl());
  impl->exact = std::make_shared<const Model>(model);
  impl->program = compile(rounding_graph(
      impl->graph(), precision == Precision::kFp16 ? DType::kFloat16 : DType::kBFloat16));
  return Model(std::move(impl));
}

}  // namespace opscope
