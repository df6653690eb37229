#include "graph/composite.h"

#include <algorithm>

#include "runtime/errors.h"

namespace opscope {

bool Composite::wants(int output) const {
  return output < op.output_count && !op.node->outputs[output].empty();
}

Part Composite::in(int index) {
  if (!op.has(index)) return {};
  const Part part{op.inputs[index], op.node->inputs[index]};
  const auto is_it = [&](const Declaration& input) { return input.name == part.name; };
  if (std::none_of(graph_.inputs.begin(), graph_.inputs.end(), is_it)) {
    graph_.inputs.push_back({{part.name, part.dtype}, {}});
    positions_.push_back(index);
  }
  return is_half(part.dtype) ? cast(part, DType::kFloat32) : part;
}

// Inside another composite, the node's inputs have such names too.
std::string Composite::new_name(std::string_view kind) {
  std::string name = strf("<{} {}>", kind, serial_++);
  return std::ranges::count(op.node->inputs, name) > 0 ? new_name(kind) : name;
}

Parts Composite::several(int outputs, const std::string& name, const Parts& inputs,
                         Attributes attributes) {
  const std::size_t dot = name.rfind('.');
  const std::string domain = dot == std::string::npos ? "" : name.substr(0, dot);
  const Op* inner = find_op(domain, name.substr(dot + 1));
  if (!inner) throw internal_error("there is no op {}", name);
  Node node{.name = new_name(inner->name),
            .op = inner->name,
            .domain = domain,
            .device = op.node->device,
            .attrs = std::move(attributes)};
  OpContext context{&node, kPartsOpset, outputs, {inputs.begin(), inputs.end()}, inner};
  TypeContext types{context.attrs(), {}, outputs, {}};
  for (const Part& input : inputs) {
    node.inputs.push_back(input.name);
    types.inputs.push_back(input ? std::optional(input.dtype) : std::nullopt);
  }
  for (int i = 0; i < outputs; ++i) node.outputs.push_back(new_name(name));
  inner->check(node);
  const DTypes dtypes = inner->infer_dtypes(node, types);
  const Shapes shapes = inner->shapes(context);
  Parts results;
  for (int i = 0; i < outputs; ++i) {
    element_count(shapes[i]);
    results.push_back({{true, dtypes[i], shapes[i], {}, {}}, node.outputs[i]});
  }
  flops_ += inner->flops_of(context, shapes);
  graph_.nodes.push_back(std::move(node));
  return results;
}

Part Composite::constant(const Tensor& value) {
  Part part{{true, value.dtype(), value.shape(), {}, make_constant(value)}, new_name("constant")};
  graph_.constants[part.name] = value;
  return part;
}

Part Composite::filled(const Shape& shape, double value, DType dtype) {
  return (*this)("Expand", {scalar(value, dtype), ints(shape)});
}

Part Composite::range(int64_t count, const Shape& shape) {
  const auto whole = [&](int64_t value) { return constant(Tensor::from({}, {value})); };
  return reshape((*this)("Range", {whole(0), whole(count), whole(1)}), shape);
}

Part Composite::cast(const Part& x, DType to) {
  return !x || x.dtype == to ? x : (*this)("Cast", {x}, {{"to", onnx_code(to)}});
}

Part Composite::reshape(const Part& x, const Shape& shape) {
  return x.shape == shape ? x : (*this)("Reshape", {x, ints(shape)}, {{"allowzero", 1}});
}

Part Composite::transpose(const Part& x, const Ints& order) {
  return (*this)("Transpose", {x}, {{"perm", order}});
}

Part Composite::slice(const Part& x, int axis, int64_t begin, int64_t end, int64_t step) {
  return (*this)("Slice", {x, ints({begin}), ints({end}), ints({axis}), ints({step})});
}

Part Composite::reduce(const std::string& name, const Part& x, const Ints& axes, bool keep) {
  return (*this)(name, {x, ints(axes)}, {{"keepdims", keep ? 1 : 0}, {"noop_with_empty_axes", 1}});
}

Part Composite::along(const Part& vector, int axis, int rank) {
  if (!vector || vector.rank() != 1) return vector;
  if (vector.shape[0] == 1) return reshape(vector, {});
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = vector.shape[0];
  return reshape(vector, shape);
}

OpDef composite(OpDef definition, std::function<Parts(Composite&)> expand) {
  definition.expand = [expand = std::move(expand)](Composite& c) {
    Parts outputs = expand(c);
    outputs.resize(c.op.output_count);
    for (int i = 0; i < c.op.output_count; ++i) {
      if (!outputs[i] && c.wants(i))
        throw unsupported("expected no output {}, found '{}'", i, c.op.node->outputs[i]);
      if (!c.wants(i)) outputs[i] = c.ints({});
    }
    return outputs;
  };
  definition.shapes = [expand = definition.expand](const OpContext& op) {
    Composite c(op);
    Shapes shapes;
    for (const Part& output : expand(c)) shapes.push_back(output.shape);
    return shapes;
  };
  if (definition.flops) return definition;
  definition.flops = [expand = definition.expand](const OpContext& op, const Shapes&) {
    Composite c(op);
    expand(c);
    return c.flops();
  };
  return definition;
}

}  // namespace opscope
