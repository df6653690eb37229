// Results that the standard leaves open, so that two right runtimes may give different ones.
#pragma once

#include <functional>
#include <string>

#include "debug/capture/capture.h"

namespace opscope {

/// One output of a node, with the inputs that the reference had.
struct OpenResult {
  const ObservedTensor& seen;
  std::function<Tensor(int)> input;  ///< Undefined if it is omitted or not known.
  double rtol = 0;                   ///< Of the node's arithmetic.

  /// How far apart two elements of its first input may be, for rounding to decide their order.
  double slack = 0;

  /// On the reference's inputs, the node does give the reference's result, as far as is known.
  bool repeats_theirs = false;
};

/// Whether any output of this op may be open.
bool has_leeway(const Op& op);

/// Why the reference may have other values, judged without them. Empty if it may not.
std::string why_open(const OpenResult& result);

struct Ruling {
  bool allowed = false;
  std::string note{};  ///< Why, or why not. Empty if the result is not open at all.
};

/// Whether both are right, though they differ. They have one shape.
Ruling rule_on(const OpenResult& result, const Tensor& ours, const Tensor& theirs);

}  // namespace opscope
