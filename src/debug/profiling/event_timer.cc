#include "debug/profiling/event_timer.h"

#include <algorithm>

namespace opscope {
namespace {

/// The most steps, or calls of one, between two waits.
constexpr int kBatch = 511;

}  // namespace

void EventTimer::run_marked(Runner& runner, int first, int last, int64_t count,
                            const std::function<void()>& queue) {
  const Plan& plan = *runner.frame().plan();
  Device& device = *runner.target().device();
  device.reserve_events(last - first + 2);
  if (plan.steps[first].transfers) {
    queue();
  } else {
    Recording& recording = recordings_[{plan.id, runner.frame().binding().moves, first, count}];
    if (!recording) recording = device.record(queue);
    runner.queue().launch(recording, plan.steps[first], plan.steps[last]);
  }
  runner.queue().drain();
}

void EventTimer::time_each(Runner& runner, int first, int end, RunContext& context,
                           const std::function<void(int, double)>& take) {
  Device& device = *runner.target().device();
  for (; first < end; first += kBatch) {
    const int count = std::min(kBatch, end - first);
    run_marked(runner, first, first + count - 1, count, [&] {
      device.mark(0);
      for (int i = 0; i < count; ++i) {
        runner.run_step(first + i, context);
        device.mark(i + 1);
      }
    });
    for (int i = 0; i < count; ++i) take(first + i, device.elapsed_us(i, i + 1));
  }
}

double EventTimer::time_calls(Runner& runner, int step, int64_t number, RunContext& context,
                              void* output) {
  Device& device = *runner.target().device();
  double us = 0;
  for (; number > 0; number -= kBatch) {
    const int64_t count = std::min<int64_t>(kBatch, number);
    run_marked(runner, step, step, count, [&] {
      device.mark(0);
      for (int64_t i = 0; i < count; ++i) runner.run_step(step, context, output);
      device.mark(1);
    });
    us += device.elapsed_us(0, 1);
  }
  return us;
}

}  // namespace opscope
