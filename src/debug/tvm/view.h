#pragma once

#include <memory>

#include "executor/model_impl.h"
#include "formats/tvm/graph.h"
#include "opscope/reports.h"

namespace opscope::tvm {

/// The model's nodes as TVM numbers them. For one that is not TVM's, they are its own nodes, whose
/// entries have no shapes, and then its inputs.
std::shared_ptr<const TvmGraph> view_of(const Model& model);

/// The row of the step that is named after each node; null for a node with none.
template <class Step>
std::vector<const Step*> steps_by_node(const Model& model, const TvmGraph& view,
                                       const std::vector<Step>& steps) {
  std::unordered_map<std::string, const Step*> by_name;
  for (const Step& step : steps) by_name[step.name] = &step;
  std::vector<const Step*> rows;
  rows.reserve(view.nodes.size());
  for (const TvmGraph::Node& node : view.nodes) {
    rows.push_back(node.index < 0 ? nullptr : by_name[model.impl().graph().nodes[node.index].name]);
  }
  return rows;
}

}  // namespace opscope::tvm
