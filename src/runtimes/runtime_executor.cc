// RuntimeExecutor's running and timing.
#include "opscope/runtime_executor.h"

#include "debug/profiling/executor_steps.h"
#include "executor/executor_impl.h"
#include "runtime/log.h"
#include "runtimes/steps/runtime_steps.h"

namespace opscope {
namespace {

RuntimeSteps steps_of(RuntimeExecutor& executor) { return {executor.impl(), true}; }
ExecutorSteps steps_of(DebugExecutor& executor) { return ExecutorSteps(executor.impl()); }

template <class Before, class After>
Comparison compare_by_turns(Before& before, After& after, const CompareOptions& options) {
  return guarded([&] {
    auto first = steps_of(before);
    auto second = steps_of(after);
    return compare_steps(first, second, options);
  });
}

void pass_on_warning(const std::string& warning) {
  if (!warning.empty()) log_message(LogLevel::kWarn, warning);
}

}  // namespace

RuntimeExecutor::RuntimeExecutor(const std::filesystem::path& model, const RuntimeOptions& runtime,
                                 const LoadOptions& load)
    : impl_(guarded([&] { return std::make_unique<Impl>(model, runtime, load); })) {}
RuntimeExecutor::RuntimeExecutor(RuntimeExecutor&&) noexcept = default;
RuntimeExecutor& RuntimeExecutor::operator=(RuntimeExecutor&&) noexcept = default;
RuntimeExecutor::~RuntimeExecutor() = default;

const std::vector<TensorInfo>& RuntimeExecutor::inputs() const { return impl_->model.inputs(); }
const std::vector<TensorInfo>& RuntimeExecutor::outputs() const { return impl_->model.outputs(); }

TensorMap RuntimeExecutor::generate_inputs(const TensorMap& given, const GenerateOptions& options) {
  return guarded(
      [&] { return opscope::generate_inputs(impl_->model.runnable({}, {}), given, options); });
}

void RuntimeExecutor::set_input(const NameOrIndex& input, const Tensor& value) {
  guarded([&] { impl_->set_input(input, value); });
}

void RuntimeExecutor::run() {
  guarded([&] {
    impl_->results.reset();
    Session session(*impl_);
    pass_on_warning(session.about().warning);
    session.run();
    impl_->results = session.tensors();
  });
}

Tensor RuntimeExecutor::get_output(const NameOrIndex& output) {
  const std::string& name = outputs()[position_in(outputs(), output, "output")].name;
  const std::optional<TensorMap>& results = impl_->results;
  if (!results) throw stale_output(name);
  return guarded([&] { return results->at(name).clone(); });
}

BenchReport RuntimeExecutor::bench(const BenchOptions& options) {
  return guarded([&] {
    expect_one_call(options);
    RuntimeSteps steps(*impl_, false);
    ReportHeader header;
    steps.describe(header);
    std::ranges::for_each(header.warnings, pass_on_warning);
    return time_whole_runs(steps, options);
  });
}

Profile RuntimeExecutor::profile(const ProfileOptions& options) {
  return guarded([&] {
    expect_one_call(options);
    if (!options.collectors.empty() || options.device_kernels)
      throw unsupported("metrics and device kernels are counted only for opscope's own steps");
    RuntimeSteps steps(*impl_, true);
    return profile_steps(steps, options);
  });
}

Comparison compare(RuntimeExecutor& before, RuntimeExecutor& after, const CompareOptions& options) {
  return compare_by_turns(before, after, options);
}

Comparison compare(DebugExecutor& before, RuntimeExecutor& after, const CompareOptions& options) {
  return compare_by_turns(before, after, options);
}

Comparison compare(RuntimeExecutor& before, DebugExecutor& after, const CompareOptions& options) {
  return compare_by_turns(before, after, options);
}

}  // namespace opscope
