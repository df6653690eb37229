// Shape inference and constant folding, one node at a time.
#pragma once

#include <optional>
#include <vector>

#include "graph/resolved.h"
#include "opscope/error.h"

namespace opscope {

struct Program;

/// A node's inputs do not suit it. `reason` leaves out their shapes.
struct ShapeError : Error {
  ShapeError(const Error& whole, NodeId at, std::string why)
      : Error(whole), node(at), reason(std::move(why)) {}

  NodeId node;
  std::string reason;
};

/// Throws a ShapeError that names the node and lists its inputs.
Shapes infer_shapes(const ResolvedGraph& graph, NodeId id, const OpContext& op);

/// Whether a node may be evaluated ahead of the run, given its inputs' values.
bool is_foldable(const ResolvedNode& node);

/// A node whose inputs are all among `values`, which is by value.
OpContext constant_context(const ResolvedNode& node, const std::vector<Constant>& values);

/// Evaluates a node whose inputs are constants, or whose op has a `value`. A view of a large
/// constant stays a view, so that a transposed weight is not copied before it is packed. What is
/// computed from large weights goes through their cache, so that every plan shares it.
std::vector<Constant> fold(const ResolvedGraph& graph, NodeId id, OpContext op,
                           const Shapes& shapes);

/// If a node dequantizes a constant matrix that a product can keep in 4 or 8 bits: the depths that
/// share a scale, rounded up to a multiple of 16. Otherwise 0.
int64_t weight_block_of(const Program& program, NodeId id);

/// Row-major and aligned if it is small, and otherwise as it is.
Constant tidied(Constant constant);

inline Operand operand_of(const Constant& constant) {
  return {true, constant->dtype, constant->shape, {}, constant};
}

}  // namespace opscope
