#include "planner/program.h"

#include <algorithm>
#include <set>

#include "planner/folding.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

class Compiler {
 public:
  Compiler(std::shared_ptr<const ResolvedGraph> graph, const Overlay& overlay, bool is_body)
      : graph_(*graph), is_body_(is_body) {
    program_.graph = std::move(graph);
    program_.constants.resize(graph_.values.size());
    program_.decides_shape.resize(graph_.values.size());
    program_.stage_of.assign(graph_.nodes.size(), Program::kUnused);
    for (const Overlay* source : {&graph_.constants, &overlay}) {
      for (const auto& [id, constant] : *source) program_.constants[id] = tidied(constant);
    }
  }

  Program finish() && {
    const std::vector<NodeId> live = live_nodes();
    find_integer_weights(live);
    for (const NodeId id : live) {
      if (!integer_weights_.contains(id) && !try_fold(id)) pending_.push_back(id);
    }
    assign_stages();
    mark_shape_deciders();
    connect_stages();
    for (const NodeId id : pending_) compile_subgraphs(id);
    return std::move(program_);
  }

 private:
  std::vector<NodeId> live_nodes() const {
    std::vector<ValueId> roots = graph_.outputs;
    for (const ResolvedNode& node : graph_.nodes) {
      if (node.has_side_effects) roots.push_back(node.outputs[0]);
    }
    const std::vector<bool> needed = graph_.ancestors(roots);
    std::vector<NodeId> live;
    for (const NodeId id : graph_.order) {
      const std::vector<ValueId>& outputs = graph_.nodes[id].outputs;
      if (std::any_of(outputs.begin(), outputs.end(), [&](ValueId v) { return needed[v]; })) {
        live.push_back(id);
      }
    }
    return live;
  }

  bool is_variable(ValueId id) const { return id != kNone && !program_.constants[id]; }

  /// Weights that are dequantized for a product with a quantized input stay as they are, so that
  /// the product can be one of integers. So do those that a product can read in their blocks.
  void find_integer_weights(const std::vector<NodeId>& live) {
    std::vector<int> readers(graph_.values.size());
    for (const ValueId id : graph_.outputs) ++readers[id];
    for (const NodeId id : live) {
      for (const ValueId input : graph_.nodes[id].inputs) {
        if (input != kNone) ++readers[input];
      }
    }
    const auto variable = [&](ValueId id) { return is_variable(id); };
    for (const NodeId id : live) {
      const ResolvedNode& node = graph_.nodes[id];
      const std::string op = node.op->qualified_name();
      if (op != "Conv" && op != "MatMul" && op != "Gemm") continue;
      const NodeId input = dequantizer_of(graph_, node.inputs[0]);
      const NodeId weights = dequantizer_of(graph_, node.inputs[1]);
      if (weights == kNone || readers[node.inputs[1]] > 1) continue;
      if (input == kNone && (op != "MatMul" || weight_block_of(program_, weights) == 0)) continue;
      const std::vector<ValueId>& sources = graph_.nodes[weights].inputs;
      if (std::none_of(sources.begin(), sources.end(), variable)) integer_weights_.insert(weights);
    }
  }

  bool try_fold(NodeId id) {
    const ResolvedNode& node = graph_.nodes[id];
    if (!is_foldable(node) || std::any_of(node.inputs.begin(), node.inputs.end(),
                                          [&](ValueId v) { return is_variable(v); })) {
      return false;
    }
    OpContext op = constant_context(node, program_.constants);
    std::vector<Constant> results;
    try {
      const Shapes shapes = node.op->value ? Shapes{} : infer_shapes(graph_, id, op);
      results = fold(graph_, id, std::move(op), shapes);
    } catch (const Error& error) {
      // A branch may be wrong for just those constants for which it is not taken.
      if (is_body_ && error.code() == ErrorCode::kInvalidInput) return false;
      throw;
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      program_.constants[node.outputs[i]] = std::move(results[i]);
    }
    program_.stage_of[id] = Program::kFolded;
    return true;
  }

  // A value is "static" if it follows from constants and shapes alone, so that binding can work it
  // out. A node waits for its inputs' shapes, and for any other value that decides its own.
  void assign_stages() {
    is_static_.resize(graph_.values.size());
    std::vector<int> shape_known(graph_.values.size());
    program_.stages.resize(1);
    for (const NodeId id : pending_) {
      const ResolvedNode& node = graph_.nodes[id];
      int stage = 0;
      bool static_inputs = true;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        if (!is_variable(input)) continue;
        static_inputs &= is_static_[input];
        stage = std::max(stage, shape_known[input]);
        const NodeId producer = graph_.values[input].producer;
        if (node.op->decides_shape(i) && !is_static_[input] && producer != kNone) {
          stage = std::max(stage, program_.stage_of[producer] + 1);
        }
      }
      for (const ValueId output : node.outputs) {
        is_static_[output] = is_foldable(node) && (static_inputs || node.op->value);
        shape_known[output] = node.op->shapes || node.op->value ? stage : stage + 1;
      }
      program_.stage_of[id] = stage;
      if (stage >= std::ssize(program_.stages)) program_.stages.resize(stage + 1);
      if (const NodeId weights =
              node.inputs.size() > 1 ? dequantizer_of(graph_, node.inputs[1]) : kNone;
          integer_weights_.contains(weights)) {
        program_.stage_of[weights] = stage;
        program_.stages[stage].nodes.push_back(weights);
      }
      program_.stages[stage].nodes.push_back(id);
    }
  }

  void mark_shape_deciders() {
    std::vector<bool>& decides = program_.decides_shape;
    for (auto id = pending_.rbegin(); id != pending_.rend(); ++id) {
      const ResolvedNode& node = graph_.nodes[*id];
      const bool passes_on =
          !node.op->value && std::any_of(node.outputs.begin(), node.outputs.end(),
                                         [&](ValueId v) { return decides[v] && is_static_[v]; });
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (is_variable(node.inputs[i]) && (passes_on || node.op->decides_shape(i))) {
          decides[node.inputs[i]] = true;
        }
      }
    }
  }

  void connect_stages() {
    std::vector<bool> exported(graph_.values.size());
    const auto export_value = [&](ValueId id) {
      const NodeId producer = graph_.values[id].producer;
      if (producer == kNone || exported[id]) return;
      exported[id] = true;
      program_.stages[program_.stage_of[producer]].outputs.push_back(id);
    };
    std::vector<int> imported_by(graph_.values.size(), kNone);
    for (int stage = 0; stage < std::ssize(program_.stages); ++stage) {
      for (const NodeId id : program_.stages[stage].nodes) {
        for (const ValueId input : graph_.nodes[id].inputs) {
          if (!is_variable(input) || imported_by[input] == stage) continue;
          const NodeId producer = graph_.values[input].producer;
          if (producer != kNone && program_.stage_of[producer] == stage) continue;
          imported_by[input] = stage;
          program_.stages[stage].inputs.push_back(input);
          export_value(input);
        }
      }
    }
    for (const ValueId output : graph_.outputs) {
      if (is_variable(output)) export_value(output);
    }
  }

  void compile_subgraphs(NodeId id) {
    const ResolvedNode& node = graph_.nodes[id];
    for (const Subgraph& subgraph : node.subgraphs) {
      Overlay outer_constants;
      auto inner = subgraph.graph->inputs.end() - std::ssize(subgraph.captures);
      for (const int position : subgraph.captures) {
        const Constant& constant = program_.constants[node.inputs[position]];
        if (constant) outer_constants[*inner] = constant;
        ++inner;
      }
      program_.subprograms[id].push_back(std::make_shared<const Program>(
          Compiler(subgraph.graph, outer_constants, true).finish()));
    }
  }

  const ResolvedGraph& graph_;
  bool is_body_;
  Program program_;
  std::vector<NodeId> pending_;
  std::set<NodeId> integer_weights_;  // Each joins the stage of its one reader.
  std::vector<bool> is_static_;
};

}  // namespace

std::shared_ptr<const Program> compile(std::shared_ptr<const ResolvedGraph> graph,
                                       const Overlay& overlay) {
  return std::make_shared<const Program>(Compiler(std::move(graph), overlay, false).finish());
}

}  // namespace opscope
