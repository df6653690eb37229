#include "opscope/debug_executor.h"

#include "debug/calls/calls.h"
#include "debug/capture/board_dump.h"
#include "debug/capture/capture.h"
#include "debug/capture/saving.h"
#include "debug/numerics/check.h"
#include "debug/numerics/diff.h"
#include "debug/numerics/renames.h"
#include "debug/numerics/sensitivity.h"
#include "debug/profiling/executor_steps.h"
#include "debug/profiling/timing.h"
#include "debug/samples/over_samples.h"

namespace opscope {
namespace {

template <class Work>
decltype(auto) with_impl(const DebugExecutor& self, const Work& work) {
  return self.impl().call([&] { return work(DebugImpl::of(self)); });
}

DiffReport diff_stored(DebugImpl& executor, TensorSource& stored, const DiffOptions& options) {
  return makes_calls(options) ? diff_calls(executor, stored, options)
                              : diff_with(executor, stored, options);
}

}  // namespace

DebugExecutor::DebugExecutor(const Model& model, const ExecutorOptions& options)
    : GraphExecutor(guarded([&] { return std::make_unique<DebugImpl>(model, options); })) {}

PlanReport DebugExecutor::plan() {
  return with_impl(*this, [](DebugImpl& executor) {
    executor.partial_run().note_run(false);  // Binding may put another plan in the arena.
    return describe_plan(executor);
  });
}

BenchReport DebugExecutor::bench(const BenchOptions& options) {
  if (makes_calls(options))
    return with_impl(*this, [&](DebugImpl& executor) { return bench_calls(executor, options); });
  ExecutorSteps steps(impl());
  return impl().call([&] { return time_whole_runs(steps, options); });
}

TimingReport DebugExecutor::run_individual(const TimingOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    if (makes_calls(options)) return time_calls(executor, options);
    const ResolvedGraph& graph = executor.graph();
    return time_steps(executor, options,
                      options.node ? &graph.nodes[find_node(graph, *options.node)] : nullptr);
  });
}

Profile DebugExecutor::profile(const ProfileOptions& options) {
  if (makes_calls(options))
    return with_impl(*this, [&](DebugImpl& executor) { return profile_calls(executor, options); });
  ExecutorSteps steps(impl());
  return impl().call([&] { return profile_steps(steps, options); });
}

void DebugExecutor::trace(Timeline& timeline) {
  with_impl(*this, [&](DebugImpl& executor) { executor.trace(timeline); });
}

TuningReport DebugExecutor::tune(const std::filesystem::path& path, const Progress& progress) {
  return with_impl(*this,
                   [&](DebugImpl& executor) { return tune_kernels(executor, path, progress); });
}

void DebugExecutor::execute_node(const NameOrIndex& node) {
  with_impl(*this, [&](DebugImpl& executor) {
    executor.partial_run().execute(find_node(executor.graph(), node));
  });
}

Tensor DebugExecutor::get_node_output(const NameOrIndex& node, int output) {
  return with_impl(*this, [&](DebugImpl& executor) {
    const ResolvedNode& found = executor.graph().nodes[find_node(executor.graph(), node)];
    if (output < 0 || output >= std::ssize(found.outputs)) {
      throw invalid("{}: output {} is out of range; it has {}", found.label(), output,
                    count_of(found.outputs.size(), "output"));
    }
    return executor.partial_run().fetch(found.outputs[output]).value;
  });
}

Tensor DebugExecutor::get_tensor(const std::string& name) {
  return with_impl(*this, [&](DebugImpl& executor) {
    return executor.partial_run().fetch(find_tensor(executor.graph(), name)).value;
  });
}

Tensor DebugExecutor::debug_get_output(const NameOrIndex& tensor_or_node) {
  const bool is_tensor =
      !tensor_or_node.index && impl().graph().by_name.contains(tensor_or_node.name);
  return is_tensor ? get_tensor(tensor_or_node.name) : get_node_output(tensor_or_node);
}

void DebugExecutor::set_tensor(const std::string& name, const Tensor& value) {
  with_impl(*this, [&](DebugImpl& executor) { executor.replace(name, value); });
}

void DebugExecutor::clear_replacements() {
  with_impl(*this, [](DebugImpl& executor) { executor.use_replacements({}); });
}

void DebugExecutor::capture(const std::function<void(CapturedTensor)>& receive,
                            const CaptureOptions& options) {
  with_impl(*this, [&](DebugImpl& executor) {
    capture_calls(executor, options, [&](const ObservedTensor& seen, std::optional<int64_t> call) {
      receive({seen.name(), seen.node().name,
               seen.known.constant ? seen.known.constant->copy() : seen.known.tensor,
               seen.recomputed, seen.trips, call});
    });
  });
}

int64_t DebugExecutor::dump(const std::filesystem::path& path, const CaptureOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    if (!makes_calls(options)) check_capture(executor.graph(), options);
    return dump_tensors(path, options, [&](const CallReceiver& receive) {
      capture_calls(executor, options, receive);
    });
  });
}

DiffReport DebugExecutor::diff(DebugExecutor& reference, const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, reference, options);
  return with_impl(*this, [&](DebugImpl& executor) {
    if (&reference == this)
      throw invalid("expected another executor as the reference, found the same one");
    DebugImpl& theirs = DebugImpl::of(reference);
    if (!makes_calls(options)) executor.start_state();
    within("the reference", [&] {
      theirs.take_inputs(
          executor, [&](const std::string& name) { return renamed(name, options); },
          makes_calls(options));
      theirs.take_inputs(
          executor, [](const std::string& name) { return name; }, makes_calls(options));
      if (!makes_calls(options)) theirs.check_inputs();
    });
    if (makes_calls(options)) return diff_calls(executor, theirs, options);
    return diff_with(executor, *running_source(theirs), options);
  });
}

DiffReport DebugExecutor::diff(const TensorMap& reference, const DiffOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    return diff_stored(executor, *stored_source(reference, "the given tensors"), options);
  });
}

DiffReport DebugExecutor::diff(const std::filesystem::path& dump_or_tensor_file,
                               const DiffOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    const std::filesystem::path& path = dump_or_tensor_file;
    return diff_stored(
        executor,
        *(is_board_dump(path) ? stored_source(read_board_dump(path, *this), path.string())
                              : stored_source(path)),
        options);
  });
}

DiffReport DebugExecutor::diff_reference_kernels(const DiffOptions& options) {
  DebugExecutor reference(model(), {.threads = this->options().threads,
                                    .kernels = Kernels::kReference,
                                    .checkpoint_root = this->options().checkpoint_root,
                                    .state = this->options().state});
  reference.impl().call([&] { reference.impl().take_weights(impl()); });
  return diff(reference, options);
}

SensitivityReport DebugExecutor::sensitivity(const SensitivityOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) { return rank_by_harm(executor, options); });
}

CheckReport DebugExecutor::check(const CheckOptions& options) {
  if (!options.data.empty()) return check_samples(*this, options);
  return with_impl(*this, [&](DebugImpl& executor) {
    return makes_calls(options) ? check_calls(executor, options) : check_tensors(executor, options);
  });
}

std::vector<std::filesystem::path> DebugExecutor::extract(const std::filesystem::path& path,
                                                          const ExtractOptions& options) {
  return with_impl(*this,
                   [&](DebugImpl& executor) { return extract_nodes(executor, path, options); });
}

void DebugExecutor::save_state(const std::filesystem::path& folder, const NameOrIndex& node) {
  with_impl(*this, [&](DebugImpl& executor) {
    save_live_tensors(executor, folder, find_node(executor.graph(), node));
  });
}

void DebugExecutor::resume(const std::filesystem::path& folder) {
  with_impl(*this, [&](DebugImpl& executor) { restore_live_tensors(executor, folder); });
}

}  // namespace opscope
