#include "planner/composite.h"

#include "graph/composite.h"

namespace opscope {

Expansion expand_composite(const KernelRequest& request) {
  Composite c(request);
  const Parts results = request.resolved->op->expand(c);
  std::vector<std::string> outputs;
  outputs.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.push_back(c("Identity", {c.cast(results[i], request.outputs[i].dtype)}).name);
  auto file = std::make_shared<GraphFile>(GraphFile{c.graph(), {}, {{"", kPartsOpset}}});
  file->graph.outputs = std::move(outputs);

  // Renamed only now that they are numbered, since an input may be called anything.
  const auto graph = std::make_shared<ResolvedGraph>(*resolve(file));
  for (const auto& constant : graph->constants) graph->values[constant.first].name.clear();
  for (NodeId id = 0; id < std::ssize(graph->nodes); ++id) {
    ResolvedNode& node = graph->nodes[id];
    node.name = strf("{}/{}_{}", request.resolved->name, node.op->name, id);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      graph->values[node.outputs[i]].name = i == 0 ? node.name : strf("{}:{}", node.name, i);
  }
  Expansion expansion{graph, {}};
  for (std::size_t i = 0; i < graph->inputs.size(); ++i)
    expansion.inputs[graph->inputs[i]] = c.input_positions()[i];
  return expansion;
}

}  // namespace opscope
