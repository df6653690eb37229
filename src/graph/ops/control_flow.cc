// Ops that run subgraphs. Their output shapes are known only once they have run.
#include "graph/ops/control_flow.h"

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

std::string describe(const DTypes& dtypes) {
  std::vector<std::string> names;
  for (const DType dtype : dtypes) names.push_back(to_string(dtype));
  return "(" + join(names, ", ") + ")";
}

DTypes if_dtypes(const TypeContext& op) {
  if (op.subgraph_outputs[0] != op.subgraph_outputs[1]) {
    throw invalid("else_branch gives {}; expected {}, like then_branch",
                  describe(op.subgraph_outputs[1]), describe(op.subgraph_outputs[0]));
  }
  return op.subgraph_outputs[0];
}

DTypes loop_body_inputs(const TypeContext& op) {
  DTypes dtypes{DType::kInt64, DType::kBool};
  for (std::size_t i = 2; i < op.inputs.size(); ++i)
    dtypes.push_back(op.inputs[i].value_or(DType{}));
  return dtypes;
}

DTypes loop_dtypes(const TypeContext& op) {
  DTypes expected = loop_body_inputs(op);
  expected.erase(expected.begin());
  const DTypes& found = op.subgraph_outputs[0];
  if (found.size() < expected.size() ||
      !std::equal(expected.begin(), expected.end(), found.begin())) {
    throw invalid("the body gives {}; expected the condition and the carried values {} first",
                  describe(found), describe(expected));
  }
  return {found.begin() + 1, found.end()};
}

DTypes scan_body_inputs(const TypeContext& op) {
  const int64_t scanned = op.attrs.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(op.inputs))
    throw invalid("num_scan_inputs is {}; expected 1 to {}", scanned, op.inputs.size());
  return input_dtypes(op);
}

DTypes scan_dtypes(const TypeContext& op) {
  DTypes expected = scan_body_inputs(op);
  expected.resize(expected.size() - op.attrs.integer("num_scan_inputs"));
  const DTypes& found = op.subgraph_outputs[0];
  if (found.size() < expected.size() ||
      !std::equal(expected.begin(), expected.end(), found.begin()))
    throw invalid("the body gives {}; expected the state {} first", describe(found),
                  describe(expected));
  return found;
}

TypeContext without_lengths(TypeContext op) {
  op.inputs.erase(op.inputs.begin());
  return op;
}

}  // namespace

const Op& batched_scan() {
  static const Op op = make_op(
      {.name = "Scan",
       .signature = "sequence_lens?:int64 inputs*:any -> outputs*:any",
       .attrs = "body:graph num_scan_inputs:int directions?:ints",
       .dtypes = [](const TypeContext& types) { return scan_dtypes(without_lengths(types)); },
       .flops = no_flops,
       .subgraph_inputs =
           [](const TypeContext& types) { return scan_body_inputs(without_lengths(types)); }});
  return op;
}

void define_control_flow_ops(OpDefs& ops) {
  define_sequence_ops(ops);
  define_optional_ops(ops);
  ops.push_back({.name = "If",
                 .signature = "cond:bool -> outputs*:any",
                 .attrs = "then_branch:graph else_branch:graph",
                 .dtypes = if_dtypes,
                 .flops = no_flops,
                 .subgraph_inputs = [](const TypeContext&) { return DTypes{}; }});
  ops.push_back({.name = "Loop",
                 .signature = "M?:int64 cond?:bool carried?*:value -> outputs*:any",
                 .attrs = "body:graph",
                 .dtypes = loop_dtypes,
                 .flops = no_flops,
                 .subgraph_inputs = loop_body_inputs});
  ops.push_back(
      {.name = "Scan",
       .signature = "inputs*:any -> outputs*:any",
       .attrs = "body:graph num_scan_inputs:int scan_input_axes?:ints scan_input_directions?:ints "
                "scan_output_axes?:ints scan_output_directions?:ints",
       .dtypes = scan_dtypes,
       .flops = no_flops,
       .subgraph_inputs = scan_body_inputs});
}

}  // namespace opscope
