#include "graph/old_opsets.h"

#include <algorithm>

#include "graph/composite.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

void drop_attribute(Node& node, std::string_view name) {
  node.attrs = AttributeReader(node.attrs).all_but({name});
}

void replace_attribute(Node& node, std::string_view old, std::string name, Attribute value) {
  drop_attribute(node, old);
  node.attrs.set(std::move(name), std::move(value));
}

void default_attribute(Node& node, const std::string& name, Attribute value) {
  if (!node.attrs.has(name)) node.attrs.set(name, std::move(value));
}

void redefine(Node& node, const Op& plain, std::string signature, std::string attrs,
              std::function<Parts(Composite&)> expand) {
  node.definition = std::make_shared<const Op>(
      make_op(composite({plain.name, "opset6", std::move(signature), plain.types, std::move(attrs)},
                        std::move(expand))));
}

/// The op with its second input's axes lined up from `axis` on, and not from the end.
Parts broadcast_from_axis(Composite& c) {
  const Part a = c.in(0);
  const Part b = c.in(1);
  Shape shape = b.shape;
  if (element_count(shape) != 1 && b.rank() < a.rank())
    shape.resize(std::max(a.rank() - c.op.axis(), b.rank()), 1);
  return {c(c.op.node->op, {a, c.reshape(b, shape)})};
}

Parts tile_along_axis(Composite& c) {
  const auto whole = [&](int input) {
    const double value = c.op.scalar(input);
    if (std::abs(value) < 0x1p48) return static_cast<int64_t>(value);
    throw invalid("input '{}': expected a whole number, found {}", c.op.node->inputs[input], value);
  };
  Ints repeats(c.op.rank(0), 1);
  repeats[normalize_axis(whole(2), c.op.rank(0))] = whole(1);
  return {c("Tile", {c.in(0), c.ints(repeats)})};
}

/// What opsets 2 to 7 changed. A node that is already in a later form stays as it is.
void upgrade_to_opset7(Graph& graph, Node& node, const Op& op, int opset) {
  for (const char* name : {"consumed_inputs", "is_test", "output_sequence"})
    drop_attribute(node, name);
  const AttributeReader attrs(node.attrs);
  if (op.name == "PRelu" || (op.elementwise && attrs.is_set("broadcast") && attrs.has("axis")))
    return redefine(node, op, op.signature, "axis:int=1 broadcast?:int", broadcast_from_axis);
  drop_attribute(node, "broadcast");
  if (op.elementwise) drop_attribute(node, "axis");

  if (op.name == "Upsample" && attrs.has("height_scale") && attrs.has("width_scale")) {
    const std::vector<double> scales{1, 1, attrs.real("height_scale"), attrs.real("width_scale")};
    drop_attribute(node, "height_scale");
    replace_attribute(node, "width_scale", "scales", scales);
  } else if (op.name == "Pad" && attrs.has("paddings")) {
    replace_attribute(node, "paddings", "pads", attrs.integers("paddings"));
  } else if (op.name == "Reshape" && attrs.has("shape") && !node.outputs.empty()) {
    const Ints shape = attrs.integers("shape");
    node.inputs.push_back(strf("<shape of {}>", node.outputs[0]));
    graph.constants[node.inputs.back()] = Tensor::from({std::ssize(shape)}, shape);
    drop_attribute(node, "shape");
  } else if (op.name == "Cast" && std::get_if<std::string>(node.attrs.find("to"))) {
    if (attrs.text("to") == "FLOAT") replace_attribute(node, "to", "to", "float32");
    if (attrs.text("to") == "DOUBLE") replace_attribute(node, "to", "to", "float64");
  } else if (op.name == "Concat" && opset < 4) {
    default_attribute(node, "axis", 1);
  } else if (op.name == "Selu" && opset < 6) {
    default_attribute(node, "alpha", 1.6732);
    default_attribute(node, "gamma", 1.0507);
  } else if (op.name == "Tile" && node.inputs.size() == 3) {
    redefine(node, op, "input:T tiles!:number axis!:number -> output:T", "", tile_along_axis);
  }
}

}  // namespace

GraphPtr upgrade_old_opset(GraphPtr graph, int opset) {
  if (opset >= 7) return graph;
  auto upgraded = std::make_shared<Graph>(*graph);
  for (Node& node : upgraded->nodes) {
    const Op* op = node.domain.empty() ? find_op("", node.op) : nullptr;
    if (!op || op->custom) continue;
    Attributes attrs;
    for (const auto& [name, value] : node.attrs.entries()) {
      const auto* body = std::get_if<GraphPtr>(&value);
      attrs.set(name, body ? upgrade_old_opset(*body, opset) : value);
    }
    node.attrs = std::move(attrs);
    try {
      upgrade_to_opset7(*upgraded, node, *op, opset);
    } catch (const Error& error) {
      const std::string name = unique_node_names(graph->nodes)[&node - upgraded->nodes.data()];
      throw error.within(strf("node '{}' ({})", name, op->name));
    }
  }
  return upgraded;
}

}  // namespace opscope
