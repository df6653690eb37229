#include "debug/step_timer.h"

#include <algorithm>
#include <cmath>

namespace opscope {

Stopwatch::Stopwatch() : cost_ns_(INFINITY) {
  constexpr int kReads = 64;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const int64_t start = now();
    int64_t end = start;
    for (int i = 0; i < kReads; ++i) end = now();
    cost_ns_ = std::min(cost_ns_, static_cast<double>(end - start) / kReads);
  }
}

void StepTimer::before(Runner& runner, const Plan& plan, int step) {
  open_.push_back({row_of(runner, plan, step)});
  totals_.resize(rows().size());
  open_.back().start = watch_.now();
}

void StepTimer::after(Runner& /*runner*/, const Plan& /*plan*/, int /*step*/) {
  const Open done = open_.back();
  const double us = watch_.since_us(done.start);
  open_.pop_back();
  totals_[done.row].us += std::max(us - done.nested_us, 0.0);
  ++totals_[done.row].calls;
  if (!open_.empty()) open_.back().nested_us += us + 2 * watch_.cost_ns() / 1000;
}

bool StepTimer::run_stretch(Runner& runner, int first, int end, RunContext& context) {
  events_.time_each(runner, first, end, context, [&](int step, double us) {
    const int row = row_of(runner, *runner.active_plan(), step);
    totals_.resize(rows().size());
    totals_[row].us += us;
    ++totals_[row].calls;
    if (!open_.empty()) open_.back().nested_us += us;
  });
  return true;
}

std::vector<StepTimer::Total> StepTimer::take_totals() {
  return std::exchange(totals_, std::vector<Total>(rows().size()));
}

}  // namespace opscope
