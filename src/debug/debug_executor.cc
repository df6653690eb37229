#include "opscope/debug_executor.h"

#include "debug/capture/capture.h"
#include "debug/capture/saving.h"
#include "debug/numerics/check.h"
#include "debug/numerics/diff.h"
#include "debug/numerics/renames.h"
#include "debug/numerics/sensitivity.h"
#include "debug/profiling/executor_steps.h"
#include "debug/profiling/timing.h"

namespace opscope {
namespace {

template <class Work>
decltype(auto) with_impl(const DebugExecutor& self, const Work& work) {
  return self.impl().call([&] { return work(DebugImpl::of(self)); });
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
  ExecutorSteps steps(impl());
  return impl().call([&] { return time_whole_runs(steps, options); });
}

TimingReport DebugExecutor::run_individual(const TimingOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    const ResolvedGraph& graph = executor.graph();
    return time_steps(executor, options,
                      options.node ? &graph.nodes[find_node(graph, *options.node)] : nullptr);
  });
}

Profile DebugExecutor::profile(const ProfileOptions& options) {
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
    capture_tensors(executor, options, false, [&](const ObservedTensor& seen) {
      receive({seen.name(), seen.node().name,
               seen.known.constant ? seen.known.constant->copy() : seen.known.tensor,
               seen.recomputed, seen.trips});
    });
  });
}

int64_t DebugExecutor::dump(const std::filesystem::path& path, const CaptureOptions& options) {
  return with_impl(*this,
                   [&](DebugImpl& executor) { return dump_tensors(executor, path, options); });
}

DiffReport DebugExecutor::diff(DebugExecutor& reference, const DiffOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    if (&reference == this)
      throw invalid("expected another executor as the reference, found the same one");
    DebugImpl& theirs = DebugImpl::of(reference);
    within("the reference", [&] {
      theirs.take_inputs(executor, [&](const std::string& name) { return renamed(name, options); });
      theirs.take_inputs(executor, [](const std::string& name) { return name; });
      theirs.check_inputs();
    });
    return diff_with(executor, *running_source(theirs), options);
  });
}

DiffReport DebugExecutor::diff(const TensorMap& reference, const DiffOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    return diff_with(executor, *stored_source(reference, "the given tensors"), options);
  });
}

DiffReport DebugExecutor::diff(const std::filesystem::path& dump_or_tensor_file,
                               const DiffOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) {
    return diff_with(executor, *stored_source(dump_or_tensor_file), options);
  });
}

DiffReport DebugExecutor::diff_reference_kernels(const DiffOptions& options) {
  DebugExecutor reference(model(), {.threads = this->options().threads,
                                    .kernels = Kernels::kReference,
                                    .checkpoint_root = this->options().checkpoint_root});
  reference.impl().call([&] { reference.impl().take_weights(impl()); });
  return diff(reference, options);
}

SensitivityReport DebugExecutor::sensitivity(const SensitivityOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) { return rank_by_harm(executor, options); });
}

CheckReport DebugExecutor::check(const CheckOptions& options) {
  return with_impl(*this, [&](DebugImpl& executor) { return check_tensors(executor, options); });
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
