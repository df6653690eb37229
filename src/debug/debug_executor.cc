#include "opscope/debug_executor.h"

#include "debug/capture/capture.h"
#include "debug/capture/saving.h"
#include "debug/numerics/check.h"
#include "debug/numerics/diff.h"
#include "debug/numerics/sensitivity.h"
#include "debug/profiling/bench.h"
#include "debug/profiling/timing.h"

namespace opscope {
namespace {

template <class Work>
decltype(auto) with_session(GraphExecutor::Impl& impl, const Work& work) {
  return impl.call([&] { return work(static_cast<DebugSession&>(impl)); });
}

}  // namespace

DebugExecutor::DebugExecutor(const Model& model, const ExecutorOptions& options)
    : GraphExecutor(guarded([&] { return std::make_unique<DebugSession>(model, options); })) {}

PlanReport DebugExecutor::plan() {
  return with_session(impl(), [](DebugSession& session) {
    session.partial_run().note_run(false);  // Binding may put another plan in the arena.
    return describe_plan(session);
  });
}

BenchReport DebugExecutor::bench(const BenchOptions& options) {
  return impl().call([&] { return time_whole_runs(impl(), options); });
}

TimingReport DebugExecutor::run_individual(const TimingOptions& options) {
  return with_session(impl(), [&](DebugSession& session) {
    const ResolvedGraph& graph = session.graph();
    return time_steps(session, options,
                      options.node ? &graph.nodes[find_node(graph, *options.node)] : nullptr);
  });
}

Profile DebugExecutor::profile(const ProfileOptions& options) {
  return with_session(impl(),
                      [&](DebugSession& session) { return profile_steps(session, options); });
}

void DebugExecutor::trace(Timeline& timeline) {
  with_session(impl(), [&](DebugSession& session) { session.trace(timeline); });
}

TuningReport DebugExecutor::tune(const std::filesystem::path& path, const Progress& progress) {
  return with_session(impl(),
                      [&](DebugSession& session) { return tune_kernels(session, path, progress); });
}

void DebugExecutor::execute_node(const NameOrIndex& node) {
  with_session(impl(), [&](DebugSession& session) {
    session.partial_run().execute(find_node(session.graph(), node));
  });
}

Tensor DebugExecutor::get_node_output(const NameOrIndex& node, int output) {
  return with_session(impl(), [&](DebugSession& session) {
    const ResolvedNode& found = session.graph().nodes[find_node(session.graph(), node)];
    if (output < 0 || output >= std::ssize(found.outputs)) {
      throw invalid("{}: output {} is out of range; it has {}", found.label(), output,
                    count_of(found.outputs.size(), "output"));
    }
    return session.partial_run().fetch(found.outputs[output]).value;
  });
}

Tensor DebugExecutor::get_tensor(const std::string& name) {
  return with_session(impl(), [&](DebugSession& session) {
    return session.partial_run().fetch(find_tensor(session.graph(), name)).value;
  });
}

Tensor DebugExecutor::debug_get_output(const NameOrIndex& tensor_or_node) {
  const bool is_tensor =
      !tensor_or_node.index && impl().graph().by_name.contains(tensor_or_node.name);
  return is_tensor ? get_tensor(tensor_or_node.name) : get_node_output(tensor_or_node);
}

void DebugExecutor::set_tensor(const std::string& name, const Tensor& value) {
  with_session(impl(), [&](DebugSession& session) { session.replace(name, value); });
}

void DebugExecutor::clear_replacements() {
  with_session(impl(), [](DebugSession& session) { session.use_replacements({}); });
}

void DebugExecutor::capture(const std::function<void(CapturedTensor)>& receive,
                            const CaptureOptions& options) {
  with_session(impl(), [&](DebugSession& session) {
    capture_tensors(session, options, false, [&](const Seen& seen) {
      receive({seen.name(), seen.node().name,
               seen.known.constant ? seen.known.constant->copy() : seen.known.tensor,
               seen.recomputed, seen.trips});
    });
  });
}

int64_t DebugExecutor::dump(const std::filesystem::path& path, const CaptureOptions& options) {
  return with_session(impl(),
                      [&](DebugSession& session) { return dump_tensors(session, path, options); });
}

DiffReport DebugExecutor::diff(DebugExecutor& reference, const DiffOptions& options) {
  return with_session(impl(), [&](DebugSession& session) {
    if (&reference == this)
      throw invalid("expected another executor as the reference, found the same one");
    return diff_with(
        session, *running_reference(session, static_cast<DebugSession&>(reference.impl()), options),
        options);
  });
}

DiffReport DebugExecutor::diff(const TensorMap& reference, const DiffOptions& options) {
  return with_session(impl(), [&](DebugSession& session) {
    return diff_with(session, *stored_reference(reference, "the given tensors"), options);
  });
}

DiffReport DebugExecutor::diff(const std::filesystem::path& dump_or_tensor_file,
                               const DiffOptions& options) {
  return with_session(impl(), [&](DebugSession& session) {
    return diff_with(session, *stored_reference(dump_or_tensor_file), options);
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
  return with_session(impl(),
                      [&](DebugSession& session) { return rank_by_harm(session, options); });
}

CheckReport DebugExecutor::check(const CheckOptions& options) {
  return with_session(impl(),
                      [&](DebugSession& session) { return check_tensors(session, options); });
}

std::vector<std::filesystem::path> DebugExecutor::extract(const std::filesystem::path& path,
                                                          const ExtractOptions& options) {
  return with_session(impl(),
                      [&](DebugSession& session) { return extract_nodes(session, path, options); });
}

void DebugExecutor::save_state(const std::filesystem::path& folder, const NameOrIndex& node) {
  with_session(impl(), [&](DebugSession& session) {
    save_live_tensors(session, folder, find_node(session.graph(), node));
  });
}

void DebugExecutor::resume(const std::filesystem::path& folder) {
  with_session(impl(), [&](DebugSession& session) { restore_live_tensors(session, folder); });
}

}  // namespace opscope
