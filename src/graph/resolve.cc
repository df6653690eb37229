#include <algorithm>
#include <queue>
#include <utility>

#include "graph/resolved.h"
#include "graph/sequences.h"
#include "graph/support.h"
#include "graph/value_kinds.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope {
namespace {

/// Dropout does only if it can be told to train.
bool draws_numbers(const ResolvedNode& node) {
  return node.op->takes("seed") && (node.op->name != "Dropout" || node.source->inputs.size() > 2);
}

class Resolver {
 public:
  Resolver(GraphPtr source, const Opsets& opsets, std::string prefix, bool in_loop)
      : source_(*source), opsets_(opsets), prefix_(std::move(prefix)), in_loop_(in_loop) {
    graph_.source = std::move(source);
  }

  void add_input(const std::string& name, DType dtype, ValueKind kind) {
    if (name.empty()) throw invalid("input {}: expected a name, found none", graph_.inputs.size());
    append(graph_.inputs, define({name, dtype, kNone, kind}));
  }

  std::shared_ptr<const ResolvedGraph> finish() {
    for (const auto& [name, tensor] : source_.constants) {
      graph_.constants[define({name, tensor.dtype()})] = make_constant(tensor);
    }
    const std::vector<std::string> names = unique_node_names(source_.nodes);
    for (std::size_t i = 0; i < names.size(); ++i) add_node(source_.nodes[i], names[i]);
    for_each_node(all_nodes(), &Resolver::connect);
    sort_nodes();
    for_each_node(graph_.order, &Resolver::infer_types);
    const bool acts = std::any_of(graph_.nodes.begin(), graph_.nodes.end(),
                                  [](const auto& node) { return node.has_side_effects; });
    if (source_.outputs.empty() && !acts) throw invalid("expected at least one output, found none");
    for (const std::string& name : source_.outputs) append(graph_.outputs, find(name, "output"));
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

  /// After a sequence comes the table of its shapes, which is defined when it is first listed.
  void append(std::vector<ValueId>& list, ValueId id) {
    list.push_back(id);
    if (id == kNone || !graph_.values[id].kind.sequence) return;
    const auto [table, is_new] = tables_.try_emplace(id);
    if (is_new) {
      const Value& sequence = graph_.values[id];
      table->second =
          define({shapes_name(sequence.name), DType::kInt64, sequence.producer, {}, true});
    }
    list.push_back(table->second);
  }

  ValueId find(const std::string& name, std::string_view role) const {
    const auto found = graph_.by_name.find(name);
    if (found != graph_.by_name.end() && !graph_.values[found->second].holds_shapes)
      return found->second;
    for (const Declaration& weight : source_.foreign_weights) {
      if (weight.name == name) throw foreign_type_error(weight);
    }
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
    node.op = op_of(source, opsets_);
    node.varies_by_trip = in_loop_ && draws_numbers(node);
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
      for (const std::string& name : free_names(*node.attrs().graph(attribute.name))) {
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

  /// What is known of a node's own inputs and of its subgraphs' outputs.
  struct Types : TypeContext {
    ValueKinds input_kinds{};
    std::vector<ValueKinds> subgraph_kinds{};
  };

  void infer_types(ResolvedNode& node) {
    Types types{{node.attrs(), {}, static_cast<int>(node.outputs.size()), {}}};
    for (std::size_t i = 0; i < node.source->inputs.size(); ++i) {
      types.inputs.emplace_back();
      types.input_kinds.emplace_back();
      if (node.inputs[i] == kNone) continue;
      types.inputs[i] = graph_.values[node.inputs[i]].dtype;
      types.input_kinds[i] = graph_.values[node.inputs[i]].kind;
    }
    check_input_kinds(*node.op, *node.source, types.input_kinds);
    for (const Parameter& attribute : node.op->attr_list) {
      if (attribute.type != "graph") continue;
      within(attribute.name, [&] { resolve_subgraph(node, attribute.name, types); });
    }
    const DTypes dtypes = node.op->infer_dtypes(*node.source, types);
    const ValueKinds kinds = infer_kinds(*node.op, *node.source, types.input_kinds,
                                         types.subgraph_kinds, node.outputs.size());
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      graph_.values[node.outputs[i]].dtype = dtypes[i];
      graph_.values[node.outputs[i]].kind = kinds[i];
    }
    node.op = op_for_kinds(node.op, types.input_kinds);
    list_shape_tables(node);
  }

  void list_shape_tables(ResolvedNode& node) {
    for (const ValueId id : std::exchange(node.outputs, {})) append(node.outputs, id);
    std::vector<int> starts{0};  // Where each input has moved to, and then their end.
    for (const ValueId id : std::exchange(node.inputs, {})) {
      append(node.inputs, id);
      if (std::ssize(node.inputs) > starts.back() + 1) node.sequences.push_back(starts.back());
      starts.push_back(static_cast<int>(node.inputs.size()));
    }
    for (Subgraph& subgraph : node.subgraphs) {
      for (const int old : std::exchange(subgraph.captures, {})) {
        for (int at = starts[old]; at < starts[old + 1]; ++at) subgraph.captures.push_back(at);
      }
    }
  }

  void resolve_subgraph(ResolvedNode& node, const std::string& attribute, Types& types) {
    const GraphPtr body = node.attrs().graph(attribute);
    const DTypes own = node.op->subgraph_inputs(types);
    if (body->inputs.size() != own.size()) {
      throw invalid("expected {}, found {}", count_of(own.size(), "input"), body->inputs.size());
    }
    Resolver inner(body, opsets_, strf("{}/{}/", node.name, attribute),
                   in_loop_ || node.op->name != "If");
    for (std::size_t i = 0; i < own.size(); ++i) {
      inner.add_input(body->inputs[i].name, own[i],
                      body_input_kind(*node.op, types.input_kinds, *body, i));
    }
    Subgraph& subgraph = node.subgraphs[types.subgraph_outputs.size()];
    for (const int position : subgraph.captures) {
      const Value& outer = graph_.values[node.inputs[position]];
      inner.add_input(outer.name, outer.dtype, outer.kind);
    }
    subgraph.graph = inner.finish();
    DTypes& dtypes = types.subgraph_outputs.emplace_back();
    ValueKinds& kinds = types.subgraph_kinds.emplace_back();
    for (const ValueId id : subgraph.graph->outputs) {
      const Value& output = subgraph.graph->values[id];
      if (output.holds_shapes) continue;
      dtypes.push_back(output.dtype);
      kinds.push_back(output.kind);
    }
    for (const ResolvedNode& nested : subgraph.graph->nodes) {
      node.has_side_effects |= nested.has_side_effects;
    }
  }

  const Graph& source_;
  const Opsets& opsets_;
  std::string prefix_;
  bool in_loop_;
  ResolvedGraph graph_;
  std::unordered_map<ValueId, ValueId> tables_;  // Of shapes, by sequence.
};

}  // namespace

std::shared_ptr<const ResolvedGraph> resolve(const std::shared_ptr<const GraphFile>& file) {
  const Opsets opsets = opsets_of(*file);
  const int opset = opsets.at("");
  if (opset < kOldestOpset) {
    throw unsupported("opset {} is too old; expected {} or newer", opset, kOldestOpset);
  }
  if (opset > kNewestOpset) {
    log_at(LogLevel::kWarn, "opset {} is newer than this release; its ops are read as in opset {}",
           opset, kNewestOpset);
  }
  const GraphPtr graph = expanded_graph(file);
  check_supported(*graph);
  Resolver resolver(graph, opsets, "", false);
  for (const Declaration& input : graph->inputs) {
    if (!graph->constants.contains(input.name))
      resolver.add_input(input.name, input.dtype, input.kind);
  }
  return resolver.finish();
}

}  // namespace opscope
