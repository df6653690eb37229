#pragma once

#include <map>
#include <memory>

#include "planner/plan.h"

namespace opscope {

class Runner;

/// Serves the step that a runner is running. Each subgraph gets a runner of its own.
class StepHost final : public KernelHost {
 public:
  explicit StepHost(Runner& runner);
  ~StepHost();

  void enter(const Step& step) { step_ = &step; }

  Checkpoints& checkpoints() override;
  const std::vector<int64_t>& trips() const override;
  Tensor held_input(int index) const override;
  void set_output(int index, Tensor value) override;
  std::vector<Tensor> run_subgraph(int index, const std::vector<Tensor>& inputs,
                                   std::optional<int64_t> trip) override;
  std::vector<std::optional<Shape>> subgraph_shapes(int index, const std::vector<Tensor>& inputs,
                                                    int first) override;

 private:
  std::unique_ptr<Runner> runner_for(int subgraph) const;

  Runner& runner_;
  const Step* step_ = nullptr;
  std::map<std::pair<NodeId, int>, std::unique_ptr<Runner>> bodies_;
};

}  // namespace opscope
