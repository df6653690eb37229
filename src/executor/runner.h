#pragma once

#include <memory>
#include <vector>

#include "executor/device_queue.h"
#include "executor/plan_cache.h"
#include "executor/step_host.h"

namespace opscope {

class Runner;
struct RunContext;

/// Watches a run, subgraphs included. It may read tensors, and call a step again as a replay.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Around each stage.
  virtual void begin(Runner& /*runner*/, const Plan& /*plan*/) {}
  virtual void end(Runner& /*runner*/, const Plan& /*plan*/) {}

  /// Around each step. The device is idle at both.
  virtual void before(Runner& /*runner*/, const Plan& /*plan*/, int /*step*/) {}
  virtual void after(Runner& /*runner*/, const Plan& /*plan*/, int /*step*/) {}

  /// Offered a stretch of device kernels, or one transfer, of a plan that has run before. If it
  /// runs steps [first, end) itself and says so, `before` and `after` are not called for them.
  virtual bool run_stretch(Runner& /*runner*/, int /*first*/, int /*end*/,
                           RunContext& /*context*/) {
    return false;
  }
};

struct RunContext {
  Observer* observer = nullptr;
  bool replay = false;           ///< Steps have no side effects, such as saving a checkpoint.
  std::vector<int64_t> trips{};  ///< Of the loops now running, outermost first.
};

/// Runs one program for one executor: walks its plans' steps in its frame.
class Runner {
 public:
  /// `parent` is the node whose subgraph this is.
  Runner(std::shared_ptr<const Program> program, const Target& target,
         const ResolvedNode* parent = nullptr);

  const Program& program() const { return *program_; }
  const ResolvedGraph& graph() const { return *program_->graph; }
  const Target& target() const { return target_; }
  const ResolvedNode* parent() const { return parent_; }
  Frame& frame() { return frame_; }
  const Frame& frame() const { return frame_; }
  DeviceQueue& queue() { return queue_; }

  /// That of the run in progress.
  const RunContext& context() const { return *context_; }

  void run(RunContext& context);

  /// Makes the stage's plan for its fresh inputs the frame's active one.
  const Plan& bind(int stage);

  /// Runs the active plan's steps: all, or those for which `chosen`, asked just before, says so.
  void run_steps(RunContext& context, const std::function<bool(int step)>& chosen = {});

  /// Runs one step of the active plan to its end, between the observer's `before` and `after`.
  void run_observed(int step, RunContext& context);

  /// Runs one step of the active plan, unobserved but for its subgraphs. With `output`, the step's
  /// first output goes there instead.
  void run_step(int step, RunContext& context, void* output = nullptr);

  /// Such an `output` for a step that works in place, and so would see other values at each call.
  /// Null for any other step.
  Memory memory_aside(int step) const;

 private:
  Error failure_of(const Step& step);
  int run_on_device(int first, RunContext& context);

  std::shared_ptr<const Program> program_;
  const Target& target_;
  const ResolvedNode* parent_;
  PlanCache plans_{*program_, target_};
  Frame frame_{*program_, target_};
  DeviceQueue queue_{target_.device()};
  StepHost host_{*this};
  RunContext* context_ = nullptr;
};

}  // namespace opscope
