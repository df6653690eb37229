#pragma once

#include "planner/fusion.h"
#include "planner/placement.h"

namespace opscope {

/// Turns one graph's nodes into steps: the plan's own, or those inside a composite.
class Planner {
 public:
  Planner(Plan& plan, int splice, BoundStage& stage, const Target& target)
      : plan_(plan),
        splice_(splice),
        target_(target),
        graph_(stage.graph()),
        stage_(stage),
        placement_(plan, splice, stage, target) {}

  void plan_stage();

 private:
  using Reasons = std::vector<std::string>;

  void upload_inputs();
  void add_steps(Scope& scope);
  void add_group(const Group& group, Reasons missed);
  void add_node(NodeId id, const Reasons& missed);
  bool try_step(const Group& group, Side side, Reasons& declined, const Reasons& missed);
  void connect(Step& step, const Group& group, const KernelRequest& request, Kernel& kernel);
  void round_result(Step& step, int output) const;

  // In splice.cc.
  void splice(const Group& group, Reasons declined);
  void close(Splice& splice, int index);
  void absorb_only_part(Splice& splice);

  Side preferred_side(const Group& group) const;
  KernelRequest request_for(const Group& group, Side side, const Group* whole = nullptr) const;
  Step step_for(const Group& group, Side side) const;
  int64_t flops_of(NodeId id) const;

  Plan& plan_;
  int splice_;
  const Target& target_;
  const ResolvedGraph& graph_;
  BoundStage& stage_;
  Placement placement_;
  std::vector<NodeId> views_;
};

}  // namespace opscope
