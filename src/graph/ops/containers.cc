// Ops on sequences and optionals. To their shape functions and kernels, a sequence is two inputs or
// outputs; see sequences.h. Its dtype is that of its tensors.
#include "graph/ops/control_flow.h"
#include "graph/ops/definitions.h"
#include "graph/sequences.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

DTypes element_dtype(const TypeContext& op) { return {op.dtype(0)}; }

DTypes inserted_dtype(const TypeContext& op) {
  if (op.dtype(1) == op.dtype(0)) return {op.dtype(0)};
  throw invalid("the tensor is {}; expected {}, like those in the sequence", op.dtype(1),
                op.dtype(0));
}

DTypes optional_dtype(const TypeContext& op) {
  if (op.has(0)) return {op.dtype(0)};
  if (!op.attrs.has("type"))
    throw invalid("expected an input or the attribute 'type', found neither");
  return {parse_type(op.attrs.text("type")).second};
}

bool holds_a_value(const OpContext& op) { return op.has(0) && op.shape(0) != absent_shape(); }

}  // namespace

void define_sequence_ops(OpDefs& ops) {
  const auto add = [&](const char* name, const char* signature, const char* attrs = "") -> OpDef& {
    return ops.emplace_back(OpDef{.name = name,
                                  .signature = signature,
                                  .attrs = attrs,
                                  .dtypes = element_dtype,
                                  .flops = no_flops});
  };
  add("SequenceConstruct", "inputs*:T -> output:sequence");
  add("SequenceInsert", "sequence:sequence tensor:any position?:index -> output:sequence").dtypes =
      inserted_dtype;
  add("SequenceErase", "sequence:sequence position?:index -> output:sequence");
  add("SequenceAt", "sequence:sequence position:index -> tensor:any");
  add("SplitToSequence", "input:any split?:index -> output:sequence", "axis:int=0 keepdims:int=1");
  add("ConcatFromSequence", "sequence:sequence -> result:any", "axis:int new_axis:int=0");
  ops.push_back({.name = "SequenceEmpty",
                 .signature = "-> output:sequence",
                 .attrs = "dtype?:dtype",
                 .shapes = [](const OpContext&) { return Shapes{{0}, {0, 0}}; },
                 .dtypes = stated_or_first_dtype,
                 .flops = no_flops});
  ops.push_back({.name = "SequenceLength",
                 .signature = "sequence:sequence -> length:int64",
                 .value = [](const OpContext& op) {
                   if (op.rank(1) == 2) return Tensor::from({}, {op.shape(1)[0]});
                   throw invalid("expected a table of the sequence's shapes, found shape {}",
                                 op.shape(1));
                 }});
  ops.push_back({.name = "SequenceMap",
                 .signature = "sequence:sequence others?*:value -> outputs*:sequence",
                 .attrs = "body:graph",
                 .dtypes = [](const TypeContext& op) { return op.subgraph_outputs[0]; },
                 .flops = no_flops,
                 .subgraph_inputs = input_dtypes});
}

void define_optional_ops(OpDefs& ops) {
  ops.push_back({.name = "Optional",
                 .signature = "input?:value -> output:value",
                 .attrs = "type?:type",
                 .shapes =
                     [](const OpContext& op) {
                       return op.has(0) ? input_shapes(op) : Shapes{absent_shape(), {0, 0}};
                     },
                 .dtypes = optional_dtype,
                 .view = each_input_as_it_is,
                 .is_view = [](const OpContext& op) { return op.has(0); },
                 .views_each_input = true,
                 .flops = no_flops});
  ops.push_back(
      {.name = "OptionalHasElement",
       .signature = "input?:value -> output:bool",
       .value = [](const OpContext& op) { return Tensor::from({}, {holds_a_value(op)}); }});
  ops.push_back({.name = "OptionalGetElement",
                 .signature = "input:value -> output:value",
                 .shapes =
                     [](const OpContext& op) {
                       if (holds_a_value(op)) return input_shapes(op);
                       throw invalid("expected an optional that holds a value, found an empty one");
                     },
                 .dtypes = element_dtype,
                 .view = each_input_as_it_is,
                 .views_each_input = true,
                 .flops = no_flops});
}

}  // namespace opscope
