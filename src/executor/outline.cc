#include "executor/outline.h"

#include <algorithm>

#include "executor/model_impl.h"
#include "formats/model_files.h"

namespace opscope {
namespace {

/// All but the outputs and the nodes. `graph` is `written` with its functions inlined.
Outline outline_of_graph(const Graph& written, const Graph& graph) {
  Outline outline{written.inputs, {}, stored_tensors(graph), written.foreign_weights, {}};
  std::erase_if(outline.inputs, [&](const Declaration& input) {
    const auto is_it = [&](const Declaration& weight) { return weight.name == input.name; };
    return written.constants.contains(input.name) ||
           std::any_of(written.foreign_weights.begin(), written.foreign_weights.end(), is_it);
  });
  return outline;
}

std::map<std::string, Declaration> declarations_of(const Graph& graph) {
  std::map<std::string, Declaration> declared;
  for (const auto* list : {&graph.inputs, &graph.value_info}) {
    for (const Declaration& each : *list) declared[each.name] = each;
  }
  return declared;
}

/// An op may also refuse an attribute's value, which comes out only with its shapes.
void add_refusing_node(Outline& outline) {
  for (const NodeInfo& node : outline.nodes) {
    const std::string label = strf("node '{}' ({}): ", node.name, node.op);
    if (!outline.refusal.starts_with(label)) continue;
    outline.unsupported.push_back(
        {node.name, node.name, node.op, node.domain, outline.refusal.substr(label.size())});
  }
}

}  // namespace

Outline outline_of(const Model& model) {
  const ResolvedGraph& graph = model.impl().graph();
  Outline outline = outline_of_graph(model.impl().file->graph, *graph.source);
  std::map<std::string, Declaration> declared = declarations_of(*graph.source);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const Value& value = graph.values[graph.outputs[i]];
    if (value.holds_shapes) continue;
    Declaration& output =
        outline.outputs.emplace_back(Declaration{model.outputs()[i], {}, value.kind});
    if (value.kind != ValueKind{}) output.shape = declared[value.name].shape;
  }
  outline.nodes = model.nodes();
  const auto is_state = [&](const Declaration& it) { return is_own_state(model, it.name); };
  std::ranges::copy_if(outline.outputs, std::back_inserter(outline.state), is_state);
  std::erase_if(outline.inputs, is_state);
  std::erase_if(outline.outputs, is_state);
  return outline;
}

bool is_own_state(const Model& model, const std::string& name) {
  return std::ranges::any_of(model.impl().file->state, [&](const StoredState& own) {
    return own.input == name || own.output == name;
  });
}

std::optional<Outline> outline_of_refused(const std::filesystem::path& path,
                                          const Error& error) try {
  const Bytes content = map_file(path);
  const auto file = std::make_shared<const GraphFile>(
      read_graph(content, {.folder = path.parent_path(), .params_optional = true}));
  if (file->tvm) return std::nullopt;
  const GraphPtr graph = expanded_graph(file);
  Outline outline = outline_of_graph(file->graph, *graph);
  outline.unsupported = unsupported_nodes(*graph, opsets_of(*file));

  // The error must be about the model, and not about another file such as its params. People write
  // graph JSON, so a near miss there is a slip of theirs.
  const std::string place = path.string() + ": ";
  const auto is_slip = [&](const UnsupportedNode& node) {
    return node.looks_misspelt && is_text(content.view);
  };
  const std::string_view message = error.what();
  const bool is_unknown_choice = !is_text(content.view) &&
                                 message.find("): attribute '") != std::string_view::npos &&
                                 message.find("': expected one of ") != std::string_view::npos;
  if (!message.starts_with(place) ||
      (outline.unsupported.empty()
           ? error.code() != ErrorCode::kUnsupported && !is_unknown_choice
           : std::all_of(outline.unsupported.begin(), outline.unsupported.end(), is_slip)))
    return std::nullopt;
  outline.refusal = error.what() + place.size();

  const std::map<std::string, Declaration> declared = declarations_of(*graph);
  for (const std::string& name : graph->outputs) {
    outline.outputs.push_back(declared.contains(name) ? declared.at(name)
                                                      : Declaration{{name}, {}, {}, "?"});
  }
  const std::vector<std::string> names = unique_node_names(graph->nodes);
  for (const Node& node : graph->nodes) {
    const Op* op = find_op(node.domain, node.op);
    outline.nodes.push_back({names[outline.nodes.size()], op ? op->name : node.op, node.domain,
                             node.inputs, node.outputs, std::ssize(outline.nodes)});
  }
  if (outline.unsupported.empty()) add_refusing_node(outline);
  return outline;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace opscope
