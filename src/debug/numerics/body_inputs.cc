#include "debug/numerics/body_inputs.h"

#include <algorithm>

#include "graph/ops/control_flow.h"

namespace opscope {
namespace {

BodyInputs::Source source_of(const ResolvedNode& node, const Subgraph& body, int input) {
  const int own = static_cast<int>(body.graph->inputs.size() - body.captures.size());
  if (input >= own) return {node.inputs[body.captures[input - own]]};
  if (node.op->name == "Loop") {
    return input < 2 ? BodyInputs::Source{}
                     : BodyInputs::Source{node.inputs[input], body.graph->outputs[input - 1]};
  }
  const int64_t scanned = input - (own - node.attrs().integer("num_scan_inputs"));
  if (scanned < 0) return {node.inputs[input], body.graph->outputs[input]};
  const auto entry = [&](const char* attribute) {
    const Ints list = node.attrs().integers(attribute);
    return scanned < std::ssize(list) ? list[scanned] : 0;
  };
  return {node.inputs[input], kNone, entry("scan_input_axes"), entry("scan_input_directions") != 0};
}

}  // namespace

BodyInputs::BodyInputs(const ResolvedGraph& root) { add(root); }

void BodyInputs::add(const ResolvedGraph& graph) {
  for (const ResolvedNode& node : graph.nodes) {
    const std::string& op = node.op->name;
    if ((op != "If" && op != "Loop" && op != "Scan") || node.op == &batched_scan()) continue;
    for (const Subgraph& subgraph : node.subgraphs) {
      Body& body = bodies_[subgraph.graph.get()] = {&graph, op != "If"};
      for (int i = 0; i < std::ssize(subgraph.graph->inputs); ++i)
        body.inputs[subgraph.graph->inputs[i]] = source_of(node, subgraph, i);
      add(*subgraph.graph);
    }
  }
}

const BodyInputs::Body* BodyInputs::find(const ResolvedGraph& graph) const {
  const auto found = bodies_.find(&graph);
  return found == bodies_.end() ? nullptr : &found->second;
}

Tensor slice_for_trip(const Tensor& whole, const BodyInputs::Source& source, int64_t trip) {
  Shape shape = whole.shape();
  const int axis = normalize_axis(source.axis.value_or(0), rank_of(shape));
  const int64_t length = shape[axis];
  const int64_t bytes = product(shape, axis + 1, rank_of(shape)) * size_of(whole.dtype());
  const int64_t rows = product(shape, 0, axis);
  const int64_t at = source.backwards ? length - 1 - trip : trip;
  shape.erase(shape.begin() + axis);
  Tensor slice(whole.dtype(), shape);
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(static_cast<const char*>(whole.raw_data()) + (row * length + at) * bytes, bytes,
                static_cast<char*>(slice.raw_data()) + row * bytes);
  }
  return slice;
}

}  // namespace opscope
