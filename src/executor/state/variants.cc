#include "executor/state/variants.h"

#include <algorithm>

#include "executor/model_impl.h"

namespace opscope {
namespace {

/// Returns its number. It is not yet in the graph's order.
NodeId add_node(ResolvedGraph& graph, Node node, std::vector<ValueId> inputs, ValueId output) {
  for (const ValueId id : inputs) node.inputs.push_back(graph.values[id].name);
  node.outputs = {graph.values[output].name};
  const auto held = std::make_shared<std::pair<GraphPtr, Node>>(graph.source, std::move(node));
  graph.source = {held, held->first.get()};
  const Node& source = held->second;
  graph.nodes.push_back(
      {source.name, &source, find_op("", source.op), kPartsOpset, std::move(inputs), {output}, {}});
  return graph.values[output].producer = static_cast<NodeId>(graph.nodes.size()) - 1;
}

/// Returns the nodes that take the If's place, in order.
std::vector<NodeId> inline_branch(ResolvedGraph& graph, NodeId id, bool value) {
  const ResolvedNode node = graph.nodes[id];
  const Subgraph& branch = node.subgraphs[value ? 0 : 1];
  const ResolvedGraph& inner = *branch.graph;
  std::vector<ValueId> outer(inner.values.size(), kNone);
  for (std::size_t i = 0; i < branch.captures.size(); ++i)
    outer[inner.inputs[i]] = node.inputs[branch.captures[i]];
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const ValueId result = inner.outputs[i];
    if (inner.values[result].producer != kNone && outer[result] == kNone)
      outer[result] = node.outputs[i];
  }
  for (std::size_t i = 0; i < outer.size(); ++i) {
    if (outer[i] == kNone) outer[i] = graph.add_value(inner.values[i]);
  }
  for (const auto& [own, constant] : inner.constants) graph.constants.emplace(outer[own], constant);
  std::vector<NodeId> order;
  for (const NodeId own : inner.order) {
    order.push_back(static_cast<NodeId>(graph.nodes.size()));
    ResolvedNode& copy = graph.nodes.emplace_back(inner.nodes[own]);
    for (ValueId& input : copy.inputs) input = input == kNone ? kNone : outer[input];
    for (ValueId& output : copy.outputs)
      graph.values[output = outer[output]].producer = order.back();
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (const ValueId result = outer[inner.outputs[i]]; result != node.outputs[i])
      order.push_back(add_node(graph, {strf("{}/output_{}", node.name, i), "Identity"}, {result},
                               node.outputs[i]));
  }
  // The If keeps its number, and the other branch with it, but writes to nowhere.
  const auto held = std::make_shared<std::pair<GraphPtr, ResolvedNode>>(graph.source, node);
  graph.source = {held, held->first.get()};
  graph.nodes[id].subgraphs.clear();
  graph.nodes[id].outputs = {graph.add_value({"", DType::kBool, id})};
  return order;
}

}  // namespace

Model with_graph(const Model& model, std::shared_ptr<const ResolvedGraph> graph) {
  auto impl = std::make_shared<Model::Impl>(model.impl());
  for (std::size_t i = impl->inputs.size(); i < graph->inputs.size(); ++i)
    impl->inputs.push_back(
        {graph->values[graph->inputs[i]].name, graph->values[graph->inputs[i]].dtype});
  impl->program = compile(std::move(graph));
  return Model(std::move(impl));
}

Model with_branch(const Model& model, int condition, bool value) {
  if (condition == kNone) return model;
  const ResolvedGraph& original = model.impl().graph();
  auto graph = std::make_shared<ResolvedGraph>(original);
  graph->order.clear();
  for (const NodeId id : original.order) {
    const ResolvedNode& node = original.nodes[id];
    const bool is_it =
        node.op->qualified_name() == "If" && node.inputs[0] == original.inputs[condition];
    for (const NodeId each : is_it ? inline_branch(*graph, id, value) : std::vector{id})
      graph->order.push_back(each);
  }
  return with_graph(model, std::move(graph));
}

Model without_copies(const Model& model, const std::vector<StatePair>& state) {
  const Program& program = *model.impl().program;
  const ResolvedGraph& original = *program.graph;
  const auto is_empty = [&](ValueId id) {
    return program.constants[id] && element_count(program.constants[id]->shape) == 0;
  };
  std::map<ValueId, ValueId> pasts;  // By their copies.
  for (const ResolvedNode& node : original.nodes) {
    if (node.op->qualified_name() != "Concat" ||
        std::ranges::count_if(node.inputs, is_empty) + 1 != std::ssize(node.inputs))
      continue;
    const ValueId source = *std::ranges::find_if_not(node.inputs, is_empty);
    if (std::ranges::any_of(
            state, [&](const StatePair& pair) { return original.inputs[pair.input] == source; }))
      pasts[node.outputs[0]] = source;
  }
  if (pasts.empty()) return model;
  auto graph = std::make_shared<ResolvedGraph>(original);
  for (ResolvedNode& node : graph->nodes) {
    for (ValueId& input : node.inputs) input = pasts.contains(input) ? pasts[input] : input;
  }
  return with_graph(model, std::move(graph));
}

Model with_one_token(const Model& model, int logits) {
  const Program& program = *model.impl().program;
  const ResolvedGraph& original = *program.graph;
  const std::optional<std::vector<Dim>>& declared = model.outputs()[logits].shape;
  if (!declared || declared->size() != 3 || (*declared)[1].size == 1) return model;
  std::vector<int> readers(original.values.size());
  for (const ValueId id : original.outputs) ++readers[id];
  for (const NodeId id : original.order) {
    for (const ValueId input : original.nodes[id].inputs) {
      if (input != kNone) ++readers[input];
    }
  }
  const auto is_weight = [&](ValueId id) {
    const NodeId source = id == kNone ? kNone : dequantizer_of(original, id);
    return id == kNone ||
           program.constants[source == kNone ? id : original.nodes[source].inputs[0]];
  };
  const auto is_row = [&](ValueId id) {
    return id == kNone ||
           (program.constants[id] &&
            element_count(program.constants[id]->shape) ==
                (program.constants[id]->shape.empty() ? 1 : program.constants[id]->shape.back()));
  };
  // Back through a bias, a cap or a cast, each of which takes the tokens one by one.
  for (ValueId value = original.outputs[logits];
       readers[value] == 1 && original.values[value].producer != kNone;) {
    const NodeId id = original.values[value].producer;
    const ResolvedNode& node = original.nodes[id];
    if (node.inputs.empty()) break;
    if (node.op->elementwise || node.op->name == "Identity") {
      if (std::ranges::count_if(node.inputs, is_row) + 1 != std::ssize(node.inputs)) break;
      value = *std::ranges::find_if_not(node.inputs, is_row);
      continue;
    }
    const bool is_product = node.op->name == "MatMul" || node.op->name == "MatMulNBits";
    if (!is_product || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_weight)) break;
    auto graph = std::make_shared<ResolvedGraph>(original);
    const Value& hidden = original.values[node.inputs[0]];
    graph->inputs.push_back(graph->add_value({"<last token>", DType::kInt64}));
    const ValueId picked = graph->add_value({"<last token>:" + hidden.name, hidden.dtype});
    const NodeId picker = add_node(
        *graph, {.name = "last_token:" + node.name, .op = "GatherND", .attrs = {{"batch_dims", 1}}},
        {node.inputs[0], graph->inputs.back()}, picked);
    graph->nodes[id].inputs[0] = picked;
    graph->order.insert(std::ranges::find(graph->order, id), picker);
    return with_graph(model, std::move(graph));
  }
  return model;
}

}  // namespace opscope
