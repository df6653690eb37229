#pragma once

#include <list>
#include <map>
#include <memory>
#include <vector>

#include "opscope/error.h"
#include "planner/plan.h"
#include "planner/target.h"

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
  bool replay = false;
  std::vector<int64_t> trips{};  ///< Of the loops now running, outermost first.
};

/// Runs one program for one executor: holds its plans, its arena and its boundary tensors.
class Runner final : private KernelHost {
 public:
  /// `parent` is the node whose subgraph this is.
  Runner(std::shared_ptr<const Program> program, const Target& target,
         const ResolvedNode* parent = nullptr);
  ~Runner() = default;

  const Program& program() const { return *program_; }
  const ResolvedGraph& graph() const { return *program_->graph; }
  const Target& target() const { return target_; }
  const ResolvedNode* parent() const { return parent_; }

  /// That of the run in progress.
  const RunContext& context() const { return *context_; }

  /// Gives an input its value, which must be aligned. It is read in place.
  void set_input(ValueId id, Tensor value);

  /// Offers memory for a stage's output, which is used if it has the right type.
  void set_storage(ValueId id, Tensor storage);

  /// A graph input or a stage's output. It is current if `is_fresh`.
  const Tensor& boundary(ValueId id) const { return boundary_[id]; }
  bool is_fresh(ValueId id) const { return fresh_[id]; }
  void mark(ValueId id, bool fresh) { fresh_[id] = fresh; }

  /// One of the graph's outputs after a run, in place.
  Tensor output(int index) const;

  /// Makes every stage's outputs stale.
  void forget_results();

  void run(RunContext& context);

  /// The stage's plan for its fresh inputs, with memory in place. It leaves out what needs others.
  Plan& bind(int stage);

  /// Makes both runners use the same host memory, where it is large enough; `own_memory` ends that.
  /// Neither keeps its intermediate tensors across the other's runs.
  void share_memory(Runner& other);
  void own_memory();

  /// The plan bound last, whose tensors the arena holds.
  const Plan* active_plan() const { return active_; }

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

  /// Queues a recording of steps `first` to `last` of the active plan.
  void replay(const Recording& recording, int first, int last);

  /// Waits for the device, if it has been given work.
  void synchronize();

  /// A row-major copy of what one of the active plan's slots holds now.
  Tensor read(int slot);

  /// The reverse, for a slot that a step writes.
  void write(int slot, const Tensor& value);

 private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
  };

  Plan& find_or_make_plan(int stage);
  bool fits(const Plan& plan) const;
  void provide_memory(Plan& plan);
  void reserve(Block& block, Side side, std::size_t bytes) const;
  void* address_of(const Plan& plan, int slot) const;
  Error failure_of(const Step& step);
  int run_on_device(int first, RunContext& context);
  void note_queued(int first, int last);

  Checkpoints& checkpoints() override { return target_.checkpoints(); }
  const std::vector<int64_t>& trips() const override { return context_->trips; }
  Tensor held_input(int index) const override;
  void set_output(int index, Tensor value) override;
  std::vector<Tensor> run_subgraph(int index, const std::vector<Tensor>& inputs,
                                   std::optional<int64_t> trip) override;
  std::vector<std::optional<Shape>> subgraph_shapes(int index, const std::vector<Tensor>& inputs,
                                                    int first) override;

  std::shared_ptr<const Program> program_;
  const Target& target_;
  const ResolvedNode* parent_;
  std::vector<Tensor> boundary_;
  std::vector<bool> fresh_;
  std::vector<std::list<Plan>> plans_;  // By stage, the most recently used first.
  Plan* active_ = nullptr;
  std::array<Block, 2> arena_;
  std::array<Block, 2> scratch_;
  std::map<std::pair<NodeId, int>, std::unique_ptr<Runner>> subrunners_;
  const Step* step_ = nullptr;  // The one running, and its context.
  RunContext* context_ = nullptr;
  int first_queued_ = kNone;  // The steps that the device may still be working on.
  int last_queued_ = kNone;
};

}  // namespace opscope
