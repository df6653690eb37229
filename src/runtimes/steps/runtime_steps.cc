#include "runtimes/steps/runtime_steps.h"

#include "debug/profiling/explain.h"
#include "debug/profiling/machine.h"
#include "formats/model_files.h"
#include "runtime/threads.h"

namespace opscope {

void read_session_profile(Session& session, KernelLog& log) {
  const Json reply = session.profile();
  within(session.about().runtime.name + "'s profile", [&] {
    const JsonField fields(reply);
    if (const std::optional<JsonField> runs = fields.find("runs"))
      return read_adapter_steps(*runs, log);
    std::optional<GraphFile> optimised;
    if (const std::filesystem::path path = fields.text("graph"); !path.empty())
      optimised = read_onnx(map_own_file(path), {path.parent_path()});
    read_onnxruntime_trace(map_own_file(fields.text("trace")).view,
                           optimised ? &optimised->graph : nullptr, log);
  });
}

RuntimeSteps::RuntimeSteps(RuntimeExecutor::Impl& runtime, bool profiled)
    : runtime_(runtime), plain_(runtime), batches_(!profiled) {
  if (profiled && !plain_.about().profiles)
    throw unsupported("{}: expected an adapter whose Session has steps(), to profile with",
                      runtime.options.name);
  if (profiled) open_profiled();
}

void RuntimeSteps::open_profiled() {
  profiled_ = std::make_unique<Session>(runtime_, std::vector<std::string>(), true);
}

void RuntimeSteps::rest() {
  if (std::exchange(active_, nullptr)) plain_.rest();
}

// Each session may have threads of its own, which spin for a while after a run.
void RuntimeSteps::turn_to(Session& session) {
  if (active_ == &session) return;
  rest();
  active_ = &session;
  if (!std::exchange(has_run_, true)) return;  // The first run is to be cold.
  session.run();
  if (&session != &plain_) is_sample_.push_back(false);
}

double RuntimeSteps::run_plain() {
  constexpr double kBatchSeconds = 0.2;
  if (batch_.empty()) {
    turn_to(plain_);
    std::ranges::copy(plain_.run(batches_ ? kBatchSeconds : 0), std::back_inserter(batch_));
  }
  const double us = batch_.front();
  batch_.pop_front();
  return us;
}

StepSource::Sample RuntimeSteps::run_observed() {
  constexpr std::size_t kMostEvents = 100'000;  // ONNX Runtime stops recording at ten times that.
  const std::size_t events =
      log_.runs.empty() ? runtime_.model.graph().size() : log_.runs.back().calls.size();
  if (is_sample_.size() * events > kMostEvents) drain();
  if (!profiled_) open_profiled();
  turn_to(*profiled_);
  const double us = profiled_->run()[0];
  is_sample_.push_back(true);
  return {us, 0, {}};
}

void RuntimeSteps::drain() {
  if (is_sample_.empty()) return;
  rest();
  std::vector<KernelLog::Run> kept = std::exchange(log_.runs, {});
  read_session_profile(*profiled_, log_);
  profiled_.reset();
  if (log_.runs.size() != is_sample_.size()) {
    throw Error(ErrorCode::kSystem,
                strf("{}'s profiler recorded {} of {} runs; --runs can ask for fewer",
                     plain_.about().runtime.name, log_.runs.size(), is_sample_.size()));
  }
  for (std::size_t i = 0; i < is_sample_.size(); ++i) {
    if (is_sample_[i]) kept.push_back(std::move(log_.runs[i]));
  }
  log_.runs = std::move(kept);
  is_sample_.clear();
}

std::vector<std::vector<StepSource::Total>> RuntimeSteps::take_deferred() {
  drain();
  for (ForeignKernel& kernel : log_.kernels) {
    if (kernel.provider.empty()) kernel.provider = plain_.about().provider;
  }
  rows_ = describe_kernels(runtime_.model, runtime_.inputs, log_.kernels,
                           trace_to_nodes(runtime_.model.graph(), log_.kernels));
  std::vector<std::vector<Total>> totals;
  totals.reserve(log_.runs.size());
  for (const KernelLog::Run& run : log_.runs) totals.push_back(totals_of(run, log_.kernels.size()));
  return totals;
}

void RuntimeSteps::describe(ReportHeader& header) const {
  const Session::About& about = plain_.about();
  header.model = runtime_.model.name();
  header.runtime = about.runtime;
  header.device = device_of(about.provider);
  header.threads = about.threads > 0 ? about.threads : default_thread_count();
  header.machine = describe_machine(nullptr);
  header.machine.flush_to_zero.reset();  // That of this process.
  for (const TensorInfo& input : runtime_.model.inputs())
    header.inputs.push_back({input.name, runtime_.inputs.at(input.name).type(), "row-major"});
  header.elided = rows_.elided;
  header.warnings = rows_.warnings;
  if (!about.warning.empty()) header.warnings.push_back(about.warning);
  std::map<std::string, std::vector<std::string>> elsewhere;
  for (const StepInfo& step : rows_.steps) {
    if (!about.provider.empty() && step.provider != about.provider)
      elsewhere[step.provider].push_back(step.name);
  }
  for (const auto& [provider, steps] : elsewhere) {
    header.warnings.push_back(strf("{} of {} steps ran on {}, and not on {}: {}", steps.size(),
                                   rows_.steps.size(), provider, about.provider,
                                   quoted_list(steps, 2)));
  }
}

void RuntimeSteps::explain(Profile& profile, const ProfileOptions& /*options*/) {
  finish_profile(profile, &log_.runs.back());
  const ThreadScope threads(profile.threads);
  add_ceilings(profile);
}

}  // namespace opscope
