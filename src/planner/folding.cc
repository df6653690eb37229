#include "planner/folding.h"

#include "executor/emulation.h"
#include "kernels/reference/reference.h"
#include "planner/composite.h"
#include "runtime/errors.h"
#include "runtime/memory.h"
#include "runtime/watch.h"

namespace opscope {
namespace {

std::vector<Constant> fold_view(const Op& def, OpContext op, const Shapes& shapes) {
  for (Operand& input : op.inputs) {
    if (input.constant) input.strides = input.constant->strides;
  }
  std::vector<Constant> results;
  for (int i = 0; i < op.output_count;) {
    Operand& source = op.inputs[def.views_each_input ? i : 0];
    const std::optional<View> view = def.view(op, shapes, i);
    if (!view) {
      source.constant = make_constant(source.constant->copy());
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

std::vector<Constant> fold_by_kernel(const ResolvedGraph& graph, const ResolvedNode& node,
                                     OpContext op, const Shapes& shapes) {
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
  std::vector<Constant> results;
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

}  // namespace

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
    if (node.op->acts_as_view(op)) return fold_view(*node.op, std::move(op), shapes);
    std::vector<Constant> results = node.op->value
                                        ? std::vector{tidied(make_constant(node.op->value(op)))}
                                        : fold_by_kernel(graph, node, std::move(op), shapes);
    for (Constant& result : results) {
      if (graph.rounds_to) result = make_constant(rounded(result->dense(), *graph.rounds_to));
    }
    return results;
  } catch (const std::exception&) {
    throw current_error().within(node.label());
  }
}

Constant tidied(Constant constant) {
  constexpr int64_t kSmall = 8192;
  if (element_count(constant->shape) > kSmall ||
      (constant->aligned() && is_row_major(constant->shape, constant->strides))) {
    return constant;
  }
  return make_constant(constant->copy());
}

}  // namespace opscope
