#include "graph/support.h"

#include <algorithm>
#include <map>

#include "graph/functions.h"
#include "graph/old_opsets.h"
#include "graph/ops/control_flow.h"
#include "graph/ops/random.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

std::string qualified_op(const Node& node) {
  return node.domain.empty() ? node.op : node.domain + "." + node.op;
}

std::string op_suggestion(const std::string& op) {
  std::vector<std::string> known;
  for (const Op* each : all_ops()) known.push_back(each->name);
  return did_you_mean(op, known);
}

/// By name, the tensors in scope whose types opscope lacks.
using ForeignTensors = std::map<std::string, std::string>;

class Surveyor {
 public:
  explicit Surveyor(const Opsets& opsets) : opsets_(opsets) {}

  void survey(const Graph& graph, const std::string& prefix, const std::string& outer) {
    for (const auto* list : {&graph.inputs, &graph.foreign_weights, &graph.value_info}) {
      for (const Declaration& each : *list) {
        if (!each.foreign_type.empty()) foreign_[each.name] = each.foreign_type;
      }
    }
    const std::vector<std::string> names = unique_node_names(graph.nodes);
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Node& node = graph.nodes[i];
      UnsupportedNode entry{prefix + names[i], outer.empty() ? names[i] : outer, node.op,
                            node.domain, ""};
      explain(node, entry);
      if (!entry.reason.empty()) found.push_back(entry);
      for (const auto& [attribute, value] : node.attrs.entries()) {
        if (const auto* body = std::get_if<GraphPtr>(&value))
          survey(**body, strf("{}/{}/", entry.name, attribute), entry.outer);
      }
    }
  }

  std::vector<UnsupportedNode> found;

 private:
  void explain(const Node& node, UnsupportedNode& entry) {
    const Op* op = op_of(node, opsets_);
    if (!op) {
      const auto [known, is_new] = misspelt_.try_emplace(qualified_op(node));
      if (is_new) known->second = !op_suggestion(known->first).empty();
      entry.reason = "opscope has no such op";
      entry.looks_misspelt = known->second;
      return;
    }
    entry.reason = node.unreadable;
    if (entry.reason.empty()) explain_attributes(*op, node, entry);
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) {
        if (entry.reason.empty() && foreign_.contains(name))
          entry.reason = strf("opscope has no type {}", foreign_[name]);
      }
    }
  }

  static void explain_attributes(const Op& op, const Node& node, UnsupportedNode& entry) {
    for (const auto& attribute : node.attrs.entries()) {
      if (op.attrs == "*" || op.takes(attribute.first)) continue;
      entry.reason = strf("opscope has no attribute '{}' for it", attribute.first);
      entry.looks_misspelt = !did_you_mean(attribute.first, parameter_names(op.attr_list)).empty();
      return;
    }
    try {
      op.check(node);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kUnsupported) entry.reason = error.what();
    }
  }

  const Opsets& opsets_;
  ForeignTensors foreign_;
  std::map<std::string, bool> misspelt_;
};

struct MissingOp {
  int count = 0;
  std::string first_node;
};

void find_missing_ops(const Graph& graph, std::map<std::string, MissingOp>& missing) {
  for (const Node& node : graph.nodes) {
    if (!node.definition && !find_op(node.domain, node.op)) {
      MissingOp& entry = missing[qualified_op(node)];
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

}  // namespace

Opsets opsets_of(const GraphFile& file) {
  Opsets opsets = file.opsets;
  for (const Function& function : file.functions) {
    opsets.insert(function.opsets.begin(), function.opsets.end());
  }
  opsets.emplace("", kDefaultOpset);
  return opsets;
}

GraphPtr expanded_graph(const std::shared_ptr<const GraphFile>& file) {
  GraphPtr graph = file->functions.empty() ? GraphPtr(file, &file->graph)
                                           : std::make_shared<const Graph>(inline_functions(*file));
  return upgrade_old_opset(std::move(graph), opsets_of(*file).at(""));
}

const Op* op_of(const Node& node, const Opsets& opsets) {
  if (node.definition) return node.definition.get();
  const Op* op = find_op(node.domain, node.op);
  if (!op || !op->domain.empty()) return op;
  if (op->name == "Scan" && opsets.at("") < 9) return &batched_scan();
  if (op->name == "Dropout" && opsets.at("") < 10) return &dropout_with_real_mask();
  return op;
}

std::vector<UnsupportedNode> unsupported_nodes(const Graph& graph, const Opsets& opsets) {
  Surveyor surveyor(opsets);
  surveyor.survey(graph, "", "");
  return std::move(surveyor.found);
}

void check_supported(const Graph& graph) {
  std::map<std::string, MissingOp> missing;
  find_missing_ops(graph, missing);
  std::vector<std::string> parts;
  parts.reserve(missing.size());
  for (const auto& [op, use] : missing) {
    parts.push_back(use.count == 1
                        ? strf("'{}' (node '{}')", op, use.first_node)
                        : strf("'{}' ({} nodes, first '{}')", op, use.count, use.first_node));
  }
  if (!missing.empty()) {
    throw unsupported("unsupported op{} {}; expected built-in or registered ops{}",
                      missing.size() > 1 ? "s" : "", join(parts, ", "),
                      missing.size() == 1 ? op_suggestion(missing.begin()->first) : "");
  }
  for (const Declaration& input : graph.inputs) {
    if (!input.foreign_type.empty()) throw foreign_type_error(input);
  }
}

Error foreign_type_error(const Declaration& tensor) {
  return unsupported(
      "tensor '{}' has the type {}, which is not supported; expected bool, integers of 8 to 64 "
      "bits or floats of 16 to 64, in a tensor, a sequence or an optional",
      tensor.name, tensor.foreign_type);
}

}  // namespace opscope
