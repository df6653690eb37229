#include <algorithm>
#include <queue>

#include "graph/functions.h"
#include "graph/opset6.h"
#include "graph/resolved.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope {
namespace {

struct MissingOp {
  int count = 0;
  std::string first_node;
};

void find_missing_ops(const Graph& graph, std::map<std::string, MissingOp>& missing) {
  for (const Node& node : graph.nodes) {
    if (!node.definition && !find_op(node.domain, node.op)) {
      MissingOp& entry = missing[node.domain.empty() ? node.op : node.domain + "." + node.op];
      if (entry.count++ == 0) {
        entry.first_node = unique_node_names(graph.nodes)[&node - graph.nodes.data()];
      }
    }
    for (const auto& entry : node.attrs.entries()) {
      if (const auto* body = std::get_if<GraphPtr>(&entry.second))
        find_missing_ops(**body, missing);
    }
  }
}

void check_ops_exist(const Graph& graph) {
  std::map<std::string, MissingOp> missing;
  find_missing_ops(graph, missing);
  if (missing.empty()) return;
  std::vector<std::string> parts;
  parts.reserve(missing.size());
  for (const auto& [op, use] : missing) {
    parts.push_back(use.count == 1
                        ? strf("'{}' (node '{}')", op, use.first_node)
                        : strf("'{}' ({} nodes, first '{}')", op, use.count, use.first_node));
  }
  std::vector<std::string> known;
  for (const Op* op : all_ops()) known.push_back(op->name);
  throw unsupported("unsupported op{} {}; expected built-in or registered ops{}",
                    missing.size() > 1 ? "s" : "", join(parts, ", "),
                    missing.size() == 1 ? did_you_mean(missing.begin()->first, known) : "");
}

class Resolver {
 public:
  Resolver(GraphPtr source, const Opsets& opsets, std::string prefix)
      : source_(*source), opsets_(opsets), prefix_(std::move(prefix)) {
    graph_.source = std::move(source);
  }

  void add_input(const std::string& name, DType dtype) {
    if (name.empty()) throw invalid("input {}: expected a name, found none", graph_.inputs.size());
    graph_.inputs.push_back(define({name, dtype}));
  }

  std::shared_ptr<const ResolvedGraph> finish() {
    for (const auto& [name, tensor] : source_.constants) {
      graph_.constants[define({name, tensor.dtype()})] = make_constant(tensor);
    }
    const std::vector<std::string> names = unique_node_names(source_.nodes);
    for (std::size_t i = 0; i < names.size(); ++i) add_node(source_.nodes[i], names[i]);
    for_each_node(all_nodes(), &Resolver::connect);
    sort_nodes();
    for_each_node(graph_.order, &Resolver::infer_dtypes);
    const bool acts = std::any_of(graph_.nodes.begin(), graph_.nodes.end(),
                                  [](const auto& node) { return node.has_side_effects; });
    if (source_.outputs.empty() && !acts) throw invalid("expected at least one output, found none");
    for (const std::string& name : source_.outputs) graph_.outputs.push_back(find(name, "output"));
    return std::make_shared<const ResolvedGraph>(std::move(graph_));
  }

 private:
  ValueId define(Value value) {
    if (const auto earlier = graph_.by_name.find(value.name); earlier != graph_.by_name.end()) {
      const auto origin = [&](NodeId producer) {
        return producer == kNone ? "an input or weight" : graph_.nodes[producer].label();
      };
      throw invalid("tensor '{}' is defined twice, by {} and by {}; expected one definition",
                    value.name, origin(graph_.values[earlier->second].producer),
                    origin(value.producer));
    }
    return graph_.add_value(std::move(value));
  }

  ValueId find(const std::string& name, std::string_view role) const {
    const auto found = graph_.by_name.find(name);
    if (found != graph_.by_name.end()) return found->second;
    throw invalid("{} '{}' is not defined; expected a graph input, a weight or a node's output{}",
                  role, name, did_you_mean(name, graph_.all_names()));
  }

  std::vector<NodeId> all_nodes() const {
    std::vector<NodeId> ids(graph_.nodes.size());
    for (NodeId id = 0; id < std::ssize(ids); ++id) ids[id] = id;
    return ids;
  }

  void for_each_node(const std::vector<NodeId>& ids, void (Resolver::*work)(ResolvedNode&)) {
    for (const NodeId id : ids) {
      try {
        (this->*work)(graph_.nodes[id]);
      } catch (const Error& error) {
        throw error.within(graph_.nodes[id].label());
      }
    }
  }

  void add_node(const Node& source, const std::string& name) {
    const auto id = static_cast<NodeId>(graph_.nodes.size());
    ResolvedNode& node = graph_.nodes.emplace_back();
    node.name = prefix_ + name;
    node.source = &source;
    node.op = source.definition ? source.definition.get() : find_op(source.domain, source.op);
    node.has_side_effects = node.op->has_side_effects;
    const auto opset = opsets_.find(source.domain);
    node.opset = opset == opsets_.end() ? 1 : opset->second;
    std::size_t count = source.outputs.size();
    const bool trims = !node.op->output_list.back().repeated;
    while (trims && count > 1 && source.outputs[count - 1].empty()) --count;
    for (std::size_t i = 0; i < count; ++i) {
      node.outputs.push_back(define({source.outputs[i], DType::kFloat32, id}));
    }
    // Every step writes something, so a node that is run only for its effect gets a nameless
    // output.
    if (count == 0) node.outputs.push_back(define({"", DType::kFloat32, id}));
  }

  void connect(ResolvedNode& node) {
    node.op->check(*node.source);
    for (const std::string& name : node.source->inputs) {
      node.inputs.push_back(name.empty() ? kNone : find(name, "input"));
    }
    for (const Parameter& attribute : node.op->attr_list) {
      if (attribute.type != "graph") continue;
      Subgraph& subgraph = node.subgraphs.emplace_back();
      for (const std::string& name : free_names(*node.source->attrs.graph(attribute.name))) {
        subgraph.captures.push_back(static_cast<int>(node.inputs.size()));
        node.inputs.push_back(find(name, attribute.name + "'s tensor"));
      }
    }
  }

  NodeId producer_of(ValueId id) const { return id == kNone ? kNone : graph_.values[id].producer; }

  void sort_nodes() {
    std::vector<int> waiting(graph_.nodes.size());
    std::vector<std::vector<NodeId>> readers(graph_.nodes.size());
    std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready;
    for (const NodeId id : all_nodes()) {
      for (const ValueId input : graph_.nodes[id].inputs) {
        if (producer_of(input) == kNone) continue;
        readers[producer_of(input)].push_back(id);
        ++waiting[id];
      }
      if (waiting[id] == 0) ready.push(id);
    }
    while (!ready.empty()) {
      graph_.order.push_back(ready.top());
      ready.pop();
      for (const NodeId reader : readers[graph_.order.back()]) {
        if (--waiting[reader] == 0) ready.push(reader);
      }
    }
    if (graph_.order.size() < graph_.nodes.size()) throw cycle_error(waiting);
  }

  // Every node that still waits has a producer that does too, so following those leads to a cycle.
  Error cycle_error(const std::vector<int>& waiting) const {
    std::vector<int> position(waiting.size(), kNone);
    std::vector<std::string> path;
    NodeId id = 0;
    while (waiting[id] == 0) ++id;
    while (position[id] == kNone) {
      position[id] = static_cast<int>(path.size());
      path.push_back(graph_.nodes[id].name);
      for (const ValueId input : graph_.nodes[id].inputs) {
        if (producer_of(input) != kNone && waiting[producer_of(input)] > 0) id = producer_of(input);
      }
    }
    path.erase(path.begin(), path.begin() + position[id]);
    return invalid("expected a graph without cycles, found one through {}", quoted_list(path));
  }

  void infer_dtypes(ResolvedNode& node) {
    TypeContext context{node.source->attrs, {}, static_cast<int>(node.outputs.size()), {}};
    for (std::size_t i = 0; i < node.source->inputs.size(); ++i) {
      context.inputs.emplace_back();
      if (node.inputs[i] != kNone) context.inputs[i] = graph_.values[node.inputs[i]].dtype;
    }
    for (const Parameter& attribute : node.op->attr_list) {
      if (attribute.type != "graph") continue;
      within(attribute.name, [&] { resolve_subgraph(node, attribute.name, context); });
    }
    const DTypes dtypes = node.op->infer_dtypes(*node.source, context);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      graph_.values[node.outputs[i]].dtype = dtypes[i];
    }
  }

  void resolve_subgraph(ResolvedNode& node, const std::string& attribute, TypeContext& context) {
    const GraphPtr body = node.source->attrs.graph(attribute);
    const DTypes own = node.op->subgraph_inputs(context);
    if (body->inputs.size() != own.size()) {
      throw invalid("expected {}, found {}", count_of(own.size(), "input"), body->inputs.size());
    }
    Resolver inner(body, opsets_, strf("{}/{}/", node.name, attribute));
    for (std::size_t i = 0; i < own.size(); ++i) inner.add_input(body->inputs[i].name, own[i]);
    Subgraph& subgraph = node.subgraphs[context.subgraph_outputs.size()];
    for (const int position : subgraph.captures) {
      const Value& outer = graph_.values[node.inputs[position]];
      inner.add_input(outer.name, outer.dtype);
    }
    subgraph.graph = inner.finish();
    DTypes& outputs = context.subgraph_outputs.emplace_back();
    for (const ValueId id : subgraph.graph->outputs) {
      outputs.push_back(subgraph.graph->values[id].dtype);
    }
    for (const ResolvedNode& nested : subgraph.graph->nodes) {
      node.has_side_effects |= nested.has_side_effects;
    }
  }

  const Graph& source_;
  const Opsets& opsets_;
  std::string prefix_;
  ResolvedGraph graph_;
};

}  // namespace

std::shared_ptr<const ResolvedGraph> resolve(const std::shared_ptr<const GraphFile>& file) {
  Opsets opsets = file->opsets;
  for (const Function& function : file->functions) {
    opsets.insert(function.opsets.begin(), function.opsets.end());
  }
  const int opset = opsets.emplace("", kDefaultOpset).first->second;
  if (opset < kOldestOpset) {
    throw unsupported("opset {} is too old; expected {} or newer", opset, kOldestOpset);
  }
  if (opset > kNewestOpset) {
    log_at(LogLevel::kWarn, "opset {} is newer than this release; its ops are read as in opset {}",
           opset, kNewestOpset);
  }
  GraphPtr graph = file->functions.empty() ? GraphPtr(file, &file->graph)
                                           : std::make_shared<const Graph>(inline_functions(*file));
  if (opset == 6) graph = std::make_shared<const Graph>(upgrade_opset6(*graph));
  check_ops_exist(*graph);
  Resolver resolver(graph, opsets, "");
  for (const Declaration& input : graph->inputs) {
    if (!graph->constants.contains(input.name)) resolver.add_input(input.name, input.dtype);
  }
  return resolver.finish();
}

}  // namespace opscope
