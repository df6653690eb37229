// User-defined ops.
#include "kernels/reference/reference.h"
#include "opscope/custom_op.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

class NodeView final : public OpNodeView {
 public:
  explicit NodeView(const OpContext& op) : op_(op) {}

  const std::string& name() const override { return op_.node->name; }

  std::vector<TensorType> input_types() const override {
    std::vector<TensorType> types;
    types.reserve(op_.inputs.size());
    for (const Operand& input : op_.inputs) types.push_back({input.dtype, input.shape});
    return types;
  }

  int64_t int_attr(const std::string& name, int64_t fallback) const override {
    return op_.attrs().integer_or(name, fallback);
  }
  double float_attr(const std::string& name, double fallback) const override {
    return op_.attrs().has(name) ? op_.attrs().real(name) : fallback;
  }
  std::string string_attr(const std::string& name, std::string fallback) const override {
    return op_.attrs().text_or(name, std::move(fallback));
  }
  Ints ints_attr(const std::string& name, Ints fallback) const override {
    return op_.attrs().integers_or(name, std::move(fallback));
  }
  std::vector<double> floats_attr(const std::string& name,
                                  std::vector<double> fallback) const override {
    return op_.attrs().has(name) ? op_.attrs().reals(name) : std::move(fallback);
  }

 private:
  const OpContext& op_;
};

Shapes custom_shapes(const CustomOp& custom, const OpContext& op) {
  if (!custom.output_shapes) {
    if (!op.has(0)) throw invalid("expected an input, or an op that has output_shapes");
    return Shapes(op.output_count, op.shape(0));
  }
  Shapes shapes = custom.output_shapes(NodeView(op));
  if (std::ssize(shapes) < op.output_count) {
    throw invalid("expected {}, found {}", count_of(shapes.size(), "output"), op.output_count);
  }
  shapes.resize(op.output_count);
  return shapes;
}

DTypes custom_dtypes(const CustomOp& custom, const TypeContext& op) {
  if (!custom.output_dtypes.empty()) return custom.output_dtypes;
  const std::optional<DType> first = op.inputs.empty() ? std::nullopt : op.inputs[0];
  if (!first) throw invalid("expected an input, or an op that has output_dtypes");
  return DTypes(op.output_count, *first);
}

}  // namespace

void run_custom_op(const ReferenceCall& call) {
  std::vector<Tensor> inputs(call.op.input_count());
  std::vector<Tensor> outputs(call.op.output_count);
  for (int i = 0; i < call.op.input_count(); ++i) {
    if (call.op.has(i)) inputs[i] = call.in(i).borrowed();
  }
  for (int i = 0; i < call.op.output_count; ++i) outputs[i] = call.out(i).borrowed();
  const NodeView node(call.op);
  call.op.resolved->op->custom->run({node, inputs, outputs, call.args.replay});

  // An op that assigned a tensor of its own to an output, rather than fill the one it was given.
  for (int i = 0; i < call.op.output_count; ++i) {
    const Tensor& given = outputs.at(i);
    if (given.raw_data() == call.out(i).data) continue;
    if (!given.defined() || given.type() != call.op.outputs[i]) {
      throw invalid("output {}: expected {}, found {}", i, call.op.outputs[i], given.type());
    }
    call.out(i).copy(0, {given.dtype(), given.shape(), given.raw_data()}, 0, given.size());
  }
}

OpDef definition_of(CustomOp op) {
  const auto custom = std::make_shared<const CustomOp>(std::move(op));
  return {.name = custom->name,
          .domain = custom->domain,
          .signature = "inputs?*:any -> outputs*:any",
          .attrs = "*",
          .shapes = [custom](const OpContext& node) { return custom_shapes(*custom, node); },
          .dtypes = [custom](const TypeContext& node) { return custom_dtypes(*custom, node); },
          .has_side_effects = custom->has_side_effects,
          .custom = custom};
}

void register_op(CustomOp op) {
  if (op.name.empty() || !op.run) throw invalid("expected a custom op with a name and `run`");
  add_op(definition_of(std::move(op)));
}

}  // namespace opscope
