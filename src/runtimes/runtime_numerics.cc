// dump, diff and check, for tensors that our own executor did not compute.
#include "debug/capture/saving.h"
#include "debug/numerics/check.h"
#include "debug/numerics/diff.h"
#include "debug/numerics/renames.h"
#include "debug/samples/over_samples.h"
#include "runtime/log.h"
#include "runtimes/observed_run.h"

namespace opscope {
namespace {

using MakeSource = std::function<std::unique_ptr<TensorSource>()>;

/// Sets the reference's inputs that have no value from the other side's.
void lend_inputs(const TensorMap& given, const DiffOptions& options,
                 RuntimeExecutor::Impl& reference) {
  for (const TensorInfo& input : reference.model.inputs()) {
    for (const auto& [name, value] : given) {
      if (!reference.inputs.contains(input.name) &&
          (renamed(name, options) == input.name || name == input.name))
        within("the reference", [&] { reference.set_input(input.name, value); });
    }
  }
}

DiffReport diff_run(ObservedRun& ours, const MakeSource& reference, const DiffOptions& options,
                    ObservedRun* theirs = nullptr) {
  DebugImpl& executor = ours.executor();
  const auto diff = [&] {
    return executor.call(
        [&] { return diff_with(executor, *reference(), options, ours.source().get()); });
  };
  return narrowed_diff(diff, executor.graph(), &ours, theirs);
}

template <class Work>
DiffReport with_run(RuntimeExecutor::Impl& runtime, const DiffOptions& options, const Work& work) {
  return guarded([&] {
    expect_one_call(options);
    ObservedRun run(runtime);
    return work(run);
  });
}

/// Stored tensors in the dtypes of a graph, which its kernels then take.
class InGraphTypes final : public TensorSource {
 public:
  InGraphTypes(std::unique_ptr<TensorSource> source, const ResolvedGraph& graph)
      : source_(std::move(source)), graph_(graph) {}

  std::string description() const override { return source_->description(); }
  std::vector<std::string> names() const override { return source_->names(); }
  Tensor input(const std::string& name) override { return source_->input(name); }

  Tensor take(const std::string& name, const std::vector<int64_t>& trips) override {
    const Tensor tensor = source_->take(name, trips);
    if (!tensor.defined()) return {};
    const DType dtype = graph_.values[graph_.by_name.at(name)].dtype;
    return tensor.dtype() == dtype ? tensor : tensor.cast(dtype);
  }

 private:
  std::unique_ptr<TensorSource> source_;
  const ResolvedGraph& graph_;
};

}  // namespace

int64_t RuntimeExecutor::dump(const std::filesystem::path& path, const CaptureOptions& options) {
  return guarded([&] {
    expect_one_call(options);
    std::optional<ObservedRun> run;
    if (const std::optional<Model>& whole =
            impl_->model.whole()) {  // It asks for no more than it must.
      const ResolvedGraph& graph = whole->impl().graph();
      check_capture(graph, options);
      const std::vector<bool> chosen = chosen_values(graph, options);
      run.emplace(*impl_, [&](const std::string& name) { return chosen[graph.by_name.at(name)]; });
      const bool is_all = options.only.empty() && options.ops.empty();
      if (!is_all && std::ranges::any_of(graph.values, [&](const Value& value) {
            return run->observation().lacks(value.name);
          }))
        run.reset();
    }
    if (!run) run.emplace(*impl_);
    for (const std::string& warning : run->observation().warnings())
      log_message(LogLevel::kWarn, warning);
    DebugImpl& executor = run->executor();
    const ResolvedGraph& graph = executor.graph();
    check_capture(graph, options);
    const std::vector<bool> chosen = chosen_values(graph, options);
    std::vector<ValueId> ids;
    std::vector<bool> is_had(chosen.size());
    for (ValueId id = 0; id < std::ssize(chosen); ++id) {
      if (chosen[id]) ids.push_back(id);
      is_had[id] = run->observation().tensors().contains(graph.values[id].name);
    }
    return executor.call([&] {
      return dump_tensors(path, options, [&](const CallReceiver& receive) {
        walk_tensors(
            executor.runner(), *run->source(true),
            [&](const ObservedTensor& seen) {
              if (chosen[seen.id] && seen.known.defined()) receive(seen, {});
            },
            graph.ancestors(ids, is_had));
      });
    });
  });
}

DiffReport RuntimeExecutor::diff(RuntimeExecutor& reference, const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, reference, options);
  return with_run(*impl_, options, [&](ObservedRun& ours) {
    lend_inputs(impl_->inputs, options, reference.impl());
    ObservedRun theirs = within("the reference", [&] { return ObservedRun(reference.impl()); });
    return diff_run(ours, [&] { return theirs.whole_source(); }, options, &theirs);
  });
}

DiffReport RuntimeExecutor::diff(DebugExecutor& reference, const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, reference, options);
  return with_run(*impl_, options, [&](ObservedRun& ours) {
    DebugImpl& theirs = DebugImpl::of(reference);
    within("the reference", [&] {
      theirs.take_inputs(ours.executor(),
                         [&](const std::string& name) { return renamed(name, options); });
      theirs.take_inputs(ours.executor(), [](const std::string& name) { return name; });
      theirs.check_inputs();
    });
    return diff_run(ours, [&] { return running_source(theirs); }, options);
  });
}

DiffReport RuntimeExecutor::diff(const TensorMap& reference, const DiffOptions& options) {
  return with_run(*impl_, options, [&](ObservedRun& ours) {
    return diff_run(ours, [&] { return stored_source(reference, "the given tensors"); }, options);
  });
}

DiffReport RuntimeExecutor::diff(const std::filesystem::path& dump_or_tensor_file,
                                 const DiffOptions& options) {
  return with_run(*impl_, options, [&](ObservedRun& ours) {
    return diff_run(ours, [&] { return stored_source(dump_or_tensor_file); }, options);
  });
}

DiffReport RuntimeExecutor::diff_reference_kernels(const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, options);
  impl_->model.expect_whole(
      "a diff against the reference kernels, unlike one against another runtime,");
  DebugExecutor reference(impl_->model.runnable({}, {}), {.kernels = Kernels::kReference});
  return diff(reference, options);
}

DiffReport DebugExecutor::diff(RuntimeExecutor& reference, const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, reference, options);
  return impl().call([&] {
    expect_one_call(options);
    DebugImpl& executor = DebugImpl::of(*this);
    executor.start_state();
    executor.check_inputs();
    TensorMap given;
    for (const TensorInfo& input : inputs()) given[input.name] = get_input(input.name);
    lend_inputs(given, options, reference.impl());
    ObservedRun theirs = within("the reference", [&] { return ObservedRun(reference.impl()); });
    return narrowed_diff([&] { return diff_with(executor, *theirs.whole_source(), options); },
                         executor.graph(), nullptr, &theirs);
  });
}

CheckReport RuntimeExecutor::check(const CheckOptions& options) {
  if (!options.data.empty()) return check_samples(*this, options);
  return guarded([&] {
    expect_one_call(options);
    ObservedRun run(*impl_);
    CheckReport report = run.executor().call(
        [&] { return check_tensors(run.executor(), options, run.source().get()); });
    report.model = run.description();
    std::ranges::move(run.observation().warnings(), std::back_inserter(report.warnings));
    return report;
  });
}

DiffReport diff_files(const std::filesystem::path& ours, const std::filesystem::path& reference,
                      const std::filesystem::path& model, const DiffOptions& options) {
  return guarded([&] {
    expect_one_call(options);
    const SourceModel source(model, {});
    const std::unique_ptr<TensorSource> held = stored_source(ours);
    TensorMap inputs;
    TensorMap foreign;
    for (const TensorInfo& input : source.inputs()) {
      if (const Tensor value = held->input(input.name); value.defined())
        inputs[input.name] = value.cast(input.dtype);
    }
    for (const std::string& name : source.whole() ? std::vector<std::string>() : held->names()) {
      if (const Tensor value = held->take(name, {}); value.defined()) foreign[name] = value;
    }
    DebugExecutor executor(source.runnable(inputs, foreign, true));
    for (const auto& [name, value] : inputs) executor.set_input(name, value);
    DebugImpl& own = DebugImpl::of(executor);
    InGraphTypes judged(stored_source(ours), own.graph());
    const std::vector<std::string> names = judged.names();
    if (std::ranges::none_of(names, [&](const std::string& name) {
          return source.graph().producer_of(name) != kNone;
        }))
      throw invalid("{}: expected tensors of {}, found {}", ours, source.name(),
                    quoted_list(names, 3));
    DiffReport report =
        own.call([&] { return diff_with(own, *stored_source(reference), options, &judged); });
    report.model = ours.string();
    return report;
  });
}

}  // namespace opscope
