#include "debug/profiling/step_timer.h"

#include <algorithm>

namespace opscope {

StepTimer::Total& StepTimer::total_of(int row) {
  if (row >= std::ssize(totals_)) totals_.resize(rows().size());
  return totals_[row];
}

void StepTimer::before(Runner& runner, const Plan& plan, int step) {
  open_.push_back({row_of(runner, plan, step)});
  open_.back().start = watch_.now();
}

void StepTimer::after(Runner& /*runner*/, const Plan& /*plan*/, int /*step*/) {
  const Open done = open_.back();
  const double us = watch_.since_us(done.start);
  open_.pop_back();
  Total& total = total_of(done.row);
  total.us += std::max(us - done.nested_us, 0.0);
  ++total.calls;
  const double cost_us = watch_.cost_ns() * (2.0 / 1000);
  timer_us_ += cost_us;
  if (!open_.empty()) open_.back().nested_us += us + cost_us;
  if (logging_) log_.push_back({done.row, static_cast<double>(done.start) / 1000, us});
}

bool StepTimer::run_stretch(Runner& runner, int first, int end, RunContext& context) {
  const Plan& plan = *runner.frame().plan();
  const double cost_us = plan.steps[first].transfers ? 0 : runner.target().device()->mark_cost_us();
  double start_us = static_cast<double>(watch_.now()) / 1000;
  events_.time_each(runner, first, end, context, [&](int step, double marked_us) {
    const int row = row_of(runner, plan, step);
    const double us = std::max(marked_us - cost_us, 0.0);
    Total& total = total_of(row);
    total.us += us;
    ++total.calls;
    timer_us_ += marked_us - us;
    if (!open_.empty()) open_.back().nested_us += marked_us;
    if (logging_) log_.push_back({row, start_us, us});
    start_us += marked_us;
  });
  return true;
}

void StepTimer::trace(GraphExecutor::Impl& executor, bool replay, Timeline& timeline) {
  logging_ = true;
  log_.clear();
  log_.reserve(rows().size());
  const int64_t start = watch_.now();
  executor.run({this, replay});
  const int64_t end = watch_.now();
  logging_ = false;
  const std::string thread = thread_track();
  timeline.add({"run", "run", thread, static_cast<double>(start) / 1000,
                static_cast<double>(end - start) / 1000});
  for (const Logged& call : log_) {
    const StepInfo& step = rows()[call.row];
    timeline.add({step.name, step.op, step.device == "cpu" ? thread : step.device, call.start_us,
                  call.duration_us});
  }
  take_totals();
  take_timer_us();
}

std::vector<StepTimer::Total> StepTimer::take_totals() {
  return std::exchange(totals_, std::vector<Total>(rows().size()));
}

}  // namespace opscope
