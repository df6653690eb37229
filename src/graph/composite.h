// An op that is defined by simpler ones. It needs no kernel: the planner splices those into the
// plan.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/op_def.h"
#include "runtime/text.h"

namespace opscope {

/// A tensor inside a composite op. An empty one stands for an omitted input or output.
struct Part : Operand {
  std::string name;

  explicit operator bool() const { return present; }
  int rank() const { return rank_of(shape); }

  /// A negative axis counts from the end. Throws if there is none.
  int64_t size(int axis) const { return shape[normalize_axis(axis, rank())]; }
};
using Parts = std::vector<Part>;

/// Builds the graph that one node stands for, for its inputs' shapes. Each inner node is checked as
/// it is added.
class Composite {
 public:
  explicit Composite(const OpContext& context) : op(context) {}

  const OpContext& op;
  AttributeReader attrs() const { return op.attrs(); }
  bool wants(int output) const;

  /// 16-bit floats are widened to float32, so that only the outputs are rounded.
  Part in(int index);

  /// An op of another domain than ONNX's is "domain.name".
  Part operator()(const std::string& name, const Parts& inputs, Attributes attributes = {}) {
    return several(1, name, inputs, std::move(attributes))[0];
  }
  Parts several(int outputs, const std::string& name, const Parts& inputs,
                Attributes attributes = {});

  Part constant(const Tensor& value);
  Part ints(const Ints& values) { return constant(Tensor::from({std::ssize(values)}, values)); }
  Part scalar(double value, DType dtype) { return constant(Tensor::from({}, {value}).cast(dtype)); }

  /// `x` and a scalar of its dtype.
  Part with(const std::string& name, const Part& x, double value) {
    return (*this)(name, {x, scalar(value, x.dtype)});
  }

  /// `x` alone if there is no `other`.
  Part maybe(const std::string& name, const Part& x, const Part& other) {
    return other ? (*this)(name, {x, other}) : x;
  }

  Part filled(const Shape& shape, double value, DType dtype);
  Part range(int64_t count, const Shape& shape);  ///< 0, 1, 2 and so on, in that shape.
  Part cast(const Part& x, DType to);
  Part reshape(const Part& x, const Shape& shape);  ///< With at most one -1, and 0 for 0.
  Part transpose(const Part& x, const Ints& order);
  Part slice(const Part& x, int axis, int64_t begin, int64_t end, int64_t step = 1);
  Part concat(const Parts& parts, int axis) { return (*this)("Concat", parts, {{"axis", axis}}); }
  Part reduce(const std::string& name, const Part& x, const Ints& axes, bool keep = true);

  /// A vector as a tensor of this rank, along this axis. Anything else stays as it is.
  Part along(const Part& vector, int axis, int rank);

  const Graph& graph() const { return graph_; }
  const std::vector<int>& input_positions() const { return positions_; }  ///< Among the node's.
  int64_t flops() const { return flops_; }

 private:
  std::string new_name(std::string_view kind);

  Graph graph_;
  std::vector<int> positions_;
  int64_t flops_ = 0;
  int serial_ = 0;
};

/// Completes the definition of an op whose outputs `expand` gives.
OpDef composite(OpDef definition, std::function<Parts(Composite&)> expand);

}  // namespace opscope
