#pragma once

#include <map>
#include <memory>
#include <set>

#include "executor/model_impl.h"
#include "executor/runner.h"
#include "executor/state/roles.h"
#include "opscope/graph_executor.h"
#include "runtime/threads.h"

namespace opscope {

/// An executor's state: its inputs, its own weights, and the runner for them.
class GraphExecutor::Impl {
 public:
  Impl(const Model& model, const ExecutorOptions& options, KernelChoices choices = {});
  virtual ~Impl() = default;

  const Model& model() const { return model_; }
  const Target& target() const { return target_; }
  Runner& runner() const { return *runner_; }

  /// The graph as the model has it. The runner's may differ by replaced tensors.
  const ResolvedGraph& graph() const { return model_.impl().graph(); }

  /// Does a public call's work: on this executor's threads, and throwing only Errors.
  template <class Work>
  decltype(auto) call(Work&& work) const {
    const ThreadScope threads(target_.options().threads, target_.isa_cap());
    return guarded([&]() -> decltype(auto) {
      if (shares_device_memory_) target_.device()->follow(stream_);
      return work();
    });
  }

  void set_input(const NameOrIndex& which, const Tensor& value, bool copy);
  Tensor input(const NameOrIndex& which) const;
  void bind_output(const NameOrIndex& which, const Tensor& destination);
  void keep_outputs_on_device(bool keep);
  void set_stream(std::uintptr_t stream) { stream_ = stream; }
  void load_params(const TensorMap& params, bool copy);

  /// Sets the inputs that have no value from another executor's, whose names go through `rename`.
  void take_inputs(const Impl& other, const std::function<std::string(const std::string&)>& rename,
                   bool for_next_call = false);

  /// Loads what another executor of the same model has loaded.
  void take_weights(const Impl& other);

  int output_index(const NameOrIndex& which) const;

  /// Throws unless those inputs are set that `needed` marks. Warns, once for each name, where
  /// they give a dimension's name unequal sizes.
  void check_inputs(const std::vector<bool>& needed) const;

  /// The same for the inputs that a whole run needs.
  void check_inputs();

  /// Runs, and leaves the state as it was.
  void run(RunContext context);

  /// Runs on the state that the latest such run left, and keeps the next. That takes the inputs'
  /// place only once one is set or it runs again, so that the debugger sees the call just made.
  void advance();

  /// Gives the state's inputs their start, where they have no value.
  void start_state();
  void reset_state();

  /// What `advance` would run on, in host memory. Undefined where not set.
  std::vector<Tensor> next_inputs() const;

  /// See `CacheFill`.
  void grow_in_place(std::shared_ptr<const CacheFill> cache) {
    target_.grow_in_place(std::move(cache));
  }

  /// Lets go of the intermediate tensors. The outputs stay.
  void release_memory() {
    runner_->frame().deactivate();
    runner_->frame().arena().release();
    running(outputs_current_);
  }

  /// Up to date, and in host memory: in place, if it lies there.
  virtual Tensor output(int index);

  /// The same on the side that the caller has chosen.
  Tensor output_in_place(int index);

 protected:
  /// These inputs or weights have new values.
  virtual void changed(const std::vector<ValueId>& /*ids*/) {}

  /// What earlier runs left is gone, or a run has just ended well.
  virtual void running(bool /*done*/) {}

  /// There is a new runner.
  virtual void installed() {}

  /// Runs this variant of the model's graph from now on. `extra` has values for its added inputs.
  void use_graph(std::shared_ptr<const ResolvedGraph> variant, std::map<ValueId, Tensor> extra);

 private:
  struct Input {
    Tensor value;
    bool borrowed = false;
  };

  void install(std::shared_ptr<const Program> program);
  Tensor as_computed(const Tensor& value) const;
  void store_input(int index, const Tensor& given, bool copy);
  void admit(const Tensor& value, const std::string& what, bool in_place);
  Side side_of_output(int index) const;
  void deliver_outputs();
  void take_up_state();

  Model model_;
  Target target_;
  Overlay overlay_;
  std::vector<Input> inputs_;
  std::vector<StatePair> state_;
  std::vector<Tensor> next_state_;
  bool has_next_state_ = false;
  std::map<ValueId, Tensor> extra_inputs_;
  std::map<int, Tensor> destinations_;
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Runner> retired_;  // Keeps unchanged weights packed until the next run has them.
  mutable std::set<std::string> unequal_dims_;  // Those that have had their warning.
  std::uintptr_t stream_ = 0;
  bool shares_device_memory_ = false;  // With the caller, whose stream must then come first.
  bool outputs_on_device_ = false;
  bool inputs_checked_ = false;
  bool outputs_current_ = false;
};

Error stale_output(const std::string& name);

/// The position that `which` names. `role` is "input" or the like.
int position_in(const std::vector<TensorInfo>& list, const NameOrIndex& which,
                std::string_view role);

}  // namespace opscope
