#include "planner/folding.h"

#include "kernels/reference/reference.h"
#include "kernels/weight_cache.h"
#include "planner/composite.h"
#include "planner/conversions.h"
#include "planner/program.h"
#include "runtime/errors.h"
#include "runtime/memory.h"
#include "runtime/watch.h"

namespace opscope {
namespace {

using Constants = std::vector<Constant>;

/// Up to this many elements, a constant costs less to make again than to keep track of.
constexpr int64_t kSmallConstant = 8192;

Constants evaluate(const ResolvedGraph& graph, NodeId id, OpContext op, const Shapes& shapes);

Constants fold_view(const Op& def, OpContext op, const Shapes& shapes) {
  for (Operand& input : op.inputs) {
    if (input.constant) input.strides = input.constant->strides;
  }
  Constants results;
  for (int i = 0; i < op.output_count;) {
    Operand& source = op.inputs[def.views_each_input ? i : 0];
    const std::optional<View> view = def.view(op, shapes, i);
    if (!view) {
      source.constant = row_major_weights(source.constant);
      source.strides = source.constant->strides;
      continue;
    }
    const int64_t offset = element_count(shapes[i]) == 0 ? 0 : view->offset;
    results.push_back(tidied(std::make_shared<const Strided>(
        source.constant->view({shapes[i], view->strides, offset}))));
    ++i;
  }
  return results;
}

Constants fold_composite(const KernelRequest& request) {
  const Expansion inner = expand_composite(request);
  const ResolvedGraph& graph = *inner.graph;
  Constants values(graph.values.size());
  for (const auto& [id, constant] : graph.constants) values[id] = constant;
  for (const auto& [id, position] : inner.inputs) values[id] = request.inputs[position].constant;
  for (const NodeId id : graph.order) {
    const ResolvedNode& node = graph.nodes[id];
    const OpContext op = constant_context(node, values);
    Constants results = evaluate(graph, id, op, infer_shapes(graph, id, op));
    for (std::size_t i = 0; i < results.size(); ++i)
      values[node.outputs[i]] = std::move(results[i]);
  }
  Constants results;
  for (const ValueId id : graph.outputs) results.push_back(values[id]);
  return results;
}

Constants fold_by_kernel(const ResolvedGraph& graph, const ResolvedNode& node, OpContext op,
                         const Shapes& shapes) {
  KernelRequest request;
  static_cast<OpContext&>(request) = std::move(op);
  request.op = node.op->qualified_name();
  request.resolved = &node;
  for (int i = 0; i < request.output_count; ++i)
    request.outputs.push_back({graph.values[node.outputs[i]].dtype, shapes[i]});
  if (node.op->expand) return fold_composite(request);
  std::vector<void*> pointers;
  for (Operand& input : request.inputs) {
    if (input.present &&
        !(input.constant->aligned() && is_row_major(input.shape, input.constant->strides))) {
      input.constant = make_constant(input.constant->copy());
    }
    pointers.push_back(input.present ? const_cast<std::byte*>(input.constant->data) : nullptr);
  }
  Constants results;
  for (const TensorType& type : request.outputs) {
    const Tensor output = uninitialized(type);
    pointers.push_back(output.raw_data());
    results.push_back(make_constant(output));
  }
  if (std::any_of(shapes.begin(), shapes.end(),
                  [](const Shape& shape) { return element_count(shape) > 0; }))
    run_reference(
        {request, {.inputs = pointers.data(), .outputs = pointers.data() + request.input_count()}});
  return results;
}

Constants evaluate(const ResolvedGraph& graph, NodeId id, OpContext op, const Shapes& shapes) {
  const ResolvedNode& node = graph.nodes[id];
  if (node.op->acts_as_view(op)) return fold_view(*node.op, std::move(op), shapes);
  Constants results = node.op->value ? std::vector{tidied(make_constant(node.op->value(op)))}
                                     : fold_by_kernel(graph, node, std::move(op), shapes);
  for (Constant& result : results) {
    if (graph.rounds_to) result = make_constant(rounded(result->dense(), *graph.rounds_to));
  }
  return results;
}

/// What tells a node's work apart, but for its inputs. Empty unless that is worth sharing, as it is
/// when the node computes on large weights.
std::string sharing_key(const ResolvedGraph& graph, const ResolvedNode& node, const OpContext& op) {
  const auto is_large = [](const Operand& x) { return element_count(x.shape) > kSmallConstant; };
  if (node.op->value || node.op->acts_as_view(op) || node.op->custom || graph.rounds_to ||
      std::none_of(op.inputs.begin(), op.inputs.end(), is_large))
    return "";
  std::string key = strf("{} {} to {}", node.op->qualified_name(), node.opset, op.output_count);
  for (const auto& [name, value] : node.source->attrs.entries()) {
    if (const auto* number = std::get_if<int64_t>(&value)) {
      key += strf(" {}={}", name, *number);
    } else if (const auto* numbers = std::get_if<Ints>(&value)) {
      key += strf(" {}={}", name, *numbers);
    } else {
      return "";
    }
  }
  return key;
}

}  // namespace

OpContext constant_context(const ResolvedNode& node, const std::vector<Constant>& values) {
  OpContext op = node.context();
  for (const ValueId input : node.inputs)
    op.inputs.push_back(input == kNone ? Operand{} : operand_of(values[input]));
  return op;
}

Shapes infer_shapes(const ResolvedGraph& graph, NodeId id, const OpContext& op) {
  const ResolvedNode& node = graph.nodes[id];
  try {
    Shapes shapes = node.op->shapes(op);
    shapes.resize(node.outputs.size());
    for (const Shape& shape : shapes) element_count(shape);
    return shapes;
  } catch (const std::exception&) {
    const Error error = current_error();
    constexpr int kMostShown = 6;
    std::vector<std::string> inputs;
    for (int i = 0; i < std::min(op.input_count(), kMostShown); ++i) {
      if (op.has(i))
        inputs.push_back(
            strf("'{}' {}{}", graph.values[node.inputs[i]].name, op.dtype(i), op.shape(i)));
    }
    throw ShapeError(
        {error.code(), strf("{}: {} (inputs: {})", node.label(), error.what(), join(inputs, ", "))},
        id, error.what());
  }
}

bool is_foldable(const ResolvedNode& node) {
  const bool needs_library = node.op->compiled && !node.op->view;
  return !node.has_side_effects && !node.varies_by_trip && !needs_library &&
         (node.op->shapes || node.op->value);
}

std::vector<Constant> fold(const ResolvedGraph& graph, NodeId id, OpContext op,
                           const Shapes& shapes) {
  const ResolvedNode& node = graph.nodes[id];
  poll_watcher();
  const Watched watched([&](Watcher& watcher) { watcher.enter(node.name, node.op->name); });
  try {
    const std::string key = sharing_key(graph, node, op);
    if (key.empty()) return evaluate(graph, id, std::move(op), shapes);
    Constants sources;
    for (const Operand& input : op.inputs) sources.push_back(input.constant);
    const auto made = cached_weights(key, sources, [&] { return evaluate(graph, id, op, shapes); });
    Constants results;  // Each keeps the cache's entry, and so do views of it.
    for (const Constant& result : *made) {
      Strided held = *result;
      held.owner = made;
      results.push_back(std::make_shared<const Strided>(std::move(held)));
    }
    return results;
  } catch (const std::exception&) {
    throw current_error().within(node.label());
  }
}

int64_t weight_block_of(const Program& program, NodeId id) {
  const ResolvedNode& node = program.graph->nodes[id];
  const auto is_weight = [&](ValueId v) { return v == kNone || program.constants[v]; };
  if (dequantizer_of(*program.graph, node.outputs[0]) != id ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), is_weight))
    return 0;
  const Strided& levels = *program.constants[node.inputs[0]];
  const int64_t block = node.attrs().integer("block_size");
  const int64_t axis = node.attrs().integer("axis");
  if (levels.shape.size() != 2 || element_count(levels.shape) == 0) return 0;
  if (block > 0) {
    const bool fits = is_nibble(levels.dtype) || (only(levels.dtype) & kBytes);
    return fits && block % 16 == 0 && (axis == 0 || axis == -2)
               ? std::min(block, round_up(levels.shape[0], 32))
               : 0;
  }
  const Shape& scales = program.constants[node.inputs[1]]->shape;
  const bool by_column =
      scales.size() < 2 && (element_count(scales) == 1 || axis == 1 || axis == -1);
  return is_nibble(levels.dtype) && by_column ? round_up(levels.shape[0], 32) : 0;
}

Constant tidied(Constant constant) {
  if (element_count(constant->shape) > kSmallConstant ||
      (constant->aligned() && is_row_major(constant->shape, constant->strides))) {
    return constant;
  }
  return make_constant(constant->copy());
}

}  // namespace opscope
