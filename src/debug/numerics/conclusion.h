// From the rows of a diff to its findings.
#pragma once

#include <set>

#include "debug/numerics/diff.h"

namespace opscope {

/// What is known about a row, beyond what it shows.
struct RowFacts {
  int64_t position = 0;   ///< In the graph's order.
  ValueId id = kNone;     ///< Unless it is in a subgraph.
  std::string culprit{};  ///< The node to blame if it differs.

  /// Of its worst input. Infinite if all are exact, or if the node is no amplifier in any case.
  double input_sqnr_db = std::numeric_limits<double>::infinity();
  double precision_db = 0;  ///< The SQNR at the tolerance of the coarsest dtype so far.
};

/// Sorts the report's rows, and fills in its outputs, its amplifier and its first divergence.
/// `gaps` are the computed tensors that the reference lacks.
void conclude(DiffReport& report, const std::vector<RowFacts>& facts, const ResolvedGraph& graph,
              const std::set<ValueId>& gaps, const DiffOptions& options);

/// Minus infinity where masks or shapes differ.
double sqnr_or_worst(const TensorError& error);

}  // namespace opscope
