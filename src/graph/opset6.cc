#include "graph/opset6.h"

#include "graph/composite.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// The op with its second input's axes lined up from `axis` on, and not from the end.
std::shared_ptr<const Op> lined_up(const Op& plain, int64_t axis) {
  const auto expand = [name = plain.name, axis](Composite& c) -> Parts {
    const Part a = c.in(0);
    const Part b = c.in(1);
    Shape shape = b.shape;
    if (element_count(shape) != 1 && b.rank() < a.rank())
      shape.resize(std::max(a.rank() - normalize_axis(axis, a.rank()), b.rank()), 1);
    return {c(name, {a, c.reshape(b, shape)})};
  };
  return std::make_shared<const Op>(make_op(composite(
      {.name = plain.name, .domain = "opset6", .signature = plain.signature, .types = plain.types},
      expand)));
}

}  // namespace

Graph upgrade_opset6(Graph graph) {
  for (Node& node : graph.nodes) {
    const Op* op = node.domain.empty() ? find_op("", node.op) : nullptr;
    if (!op) continue;
    if (op->name == "PRelu" || (node.attrs.flag("broadcast") && node.attrs.has("axis")))
      node.definition = lined_up(*op, node.attrs.integer("axis", 1));
    Attributes kept;
    for (const auto& [name, value] : node.attrs.entries()) {
      if (const auto* body = std::get_if<GraphPtr>(&value)) {
        kept.set(name, std::make_shared<const Graph>(upgrade_opset6(**body)));
      } else if (name != "broadcast" && name != "is_test" && name != "output_sequence" &&
                 (name != "axis" || !op->elementwise)) {
        kept.set(name, value);
      }
    }
    node.attrs = std::move(kept);
  }
  return graph;
}

}  // namespace opscope
