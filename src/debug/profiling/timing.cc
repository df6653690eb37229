// run_individual.
#include "debug/profiling/timing.h"

#include <algorithm>
#include <cmath>

#include "debug/profiling/cache_evictor.h"
#include "debug/profiling/profiler.h"
#include "debug/profiling/statistics.h"
#include "debug/profiling/step_timer.h"
#include "runtime/log.h"

namespace opscope {
namespace {

// Together these bound the work on any clock, even one that has stopped.
constexpr int64_t kMostCalls = 1'000'000'000;
constexpr int kMostBatchesOfNoTime = 10;

constexpr const char* kPastDeadline = "stopped by the deadline";
constexpr const char* kHasBody = "its time is in the rows of its body";

void check(const TimingOptions& options) {
  if (options.number < 1) throw invalid("number: expected 1 or more, found {}", options.number);
  if (options.repeat < 1) throw invalid("repeat: expected 1 or more, found {}", options.repeat);
  if (options.cooldown_every < 1)
    throw invalid("cooldown_every: expected 1 or more, found {}", options.cooldown_every);
  for (const auto& [name, value] : {std::pair{"min_repeat_ms", options.min_repeat_ms},
                                    {"cooldown_ms", options.cooldown_ms},
                                    {"deadline_ms", options.deadline_ms}}) {
    if (!(value >= 0 && value <= 1e9))
      throw invalid("{}: expected 0 to 1e9, found {}", name, value);
  }
}

/// The repeats of one measurement: grows the batch, pauses, and keeps to the deadline.
class Sampler {
 public:
  Sampler(const TimingOptions& options, const Stopwatch& watch)
      : options_(options), watch_(watch), start_(watch.now()) {}

  double remaining_us() const {
    return options_.deadline_ms > 0 ? options_.deadline_ms * 1000 - watch_.since_us(start_)
                                    : INFINITY;
  }

  /// `batch(number)` makes that many calls and returns the microseconds that count towards the
  /// minimum. `keep(number)` takes the last batch as a sample. Returns a note, or "".
  template <class Batch, class Keep>
  std::string measure(double call_us, const Batch& batch, const Keep& keep) const {
    const double least_us = options_.min_repeat_ms * 1000;
    int64_t number = options_.number;
    for (int repeat = 0, timeless = 0; repeat < options_.repeat;) {
      const double left_us = remaining_us();
      if (left_us <= 0) return kPastDeadline;
      const bool cut_short = static_cast<double>(number) * call_us > left_us;
      if (cut_short && repeat > 0) return kPastDeadline;
      if (cut_short) number = std::max<int64_t>(static_cast<int64_t>(left_us / call_us), 1);

      const double us = batch(number);
      call_us = us / static_cast<double>(number);
      if (us <= 0 && ++timeless == kMostBatchesOfNoTime) return kTooFast;
      if (us <= 0 || (us < least_us && number < kMostCalls && !cut_short)) {
        const double grown =
            us <= 0 ? 2.0 * static_cast<double>(number)
                    : std::max(least_us / call_us + 1, 1.618 * static_cast<double>(number));
        number = static_cast<int64_t>(std::min<double>(grown, kMostCalls));
        continue;
      }
      keep(number);
      if (cut_short) return kPastDeadline;
      ++repeat;
      const double pause_us = std::min(options_.cooldown_ms * 1000, remaining_us());
      if (pause_us > 0 && (repeat - 1) % options_.cooldown_every == 0)
        Clock::current().sleep_ns(static_cast<int64_t>(pause_us * 1000));
    }
    return "";
  }

 private:
  const TimingOptions& options_;
  const Stopwatch& watch_;
  int64_t start_;
};

class Timing final : public StepTimer {
 public:
  Timing(GraphExecutor::Impl& executor, const TimingOptions& options, const ResolvedNode* node)
      : executor_(executor), options_(options), node_(node), sampler_(options, watch()) {}

  TimingReport measure() {
    executor_.run({this, true});
    for (const Total& first : take_totals()) {
      StepTiming& row = results_.emplace_back();
      row.calls = first.calls;
      row.first_us = first.us / static_cast<double>(first.calls);
    }
    if (options_.mode == TimingMode::kInOrder) {
      time_in_order();
    } else {
      isolating_ = true;
      executor_.run({this, true});
    }
    return report();
  }

  // Just before its call in a run is the one moment when a step's real inputs are all there.
  void before(Runner& runner, const Plan& plan, int step) override {
    if (!isolating_) return StepTimer::before(runner, plan, step);
    const int row = row_of(runner, plan, step);
    if (row >= std::ssize(results_) || !is_wanted(row)) return;
    StepTiming& result = results_[row];
    if (result.number > 0 || !result.note.empty()) return;  // A later trip of a loop.
    const NodeId main = plan.steps[step].main;
    if (main != kNone && !runner.graph().nodes[main].subgraphs.empty()) {
      result.note = kHasBody;
    } else if (plan.steps[step].opens != kNone && plan.steps[step].outputs.empty()) {
      result.number = options_.number;
      result.samples_us.assign(options_.repeat, 0);
    } else if (plan.steps[step].kernel != "none") {
      time_alone(runner, plan, step, result);
    }
    if (options_.progress) options_.progress(row + 1, std::ssize(results_));
  }

  void after(Runner& runner, const Plan& plan, int step) override {
    if (!isolating_) StepTimer::after(runner, plan, step);
  }

  bool run_stretch(Runner& runner, int first, int end, RunContext& context) override {
    return !isolating_ && StepTimer::run_stretch(runner, first, end, context);
  }

 private:
  void evict(Side side) {
    if (side == kHost) return evictor_.evict();
    Device& device = *executor_.target().device();
    device.evict_cache();
    device.synchronize();
  }

  bool is_wanted(int row) const {
    const StepInfo& step = rows()[row];
    return !node_ || std::count(step.nodes.begin(), step.nodes.end(), node_->name) > 0 ||
           step.parent == node_->name || step.part_of == node_->name;
  }

  void time_alone(Runner& runner, const Plan& plan, int index, StepTiming& result) {
    const Step& step = plan.steps[index];
    const Memory aside = runner.memory_aside(index);
    RunContext context{.replay = true};
    EventTimer events;
    const auto time_calls = [&](int64_t number) {
      if (step.side == kDevice)
        return events.time_calls(runner, index, number, context, aside.get());
      const int64_t start = watch().now();
      for (int64_t i = 0; i < number; ++i) runner.run_step(index, context, aside.get());
      return watch().since_us(start);
    };
    double calls_us = 0;
    const auto batch = [&](int64_t number) {
      if (!options_.cold_cache) return calls_us = time_calls(number);
      const int64_t start = watch().now();
      calls_us = 0;
      for (int64_t i = 0; i < number; ++i) {
        evict(step.side);
        calls_us += time_calls(1);
      }
      return watch().since_us(start);
    };
    if (sampler_.remaining_us() <= 0) {
      result.note = kPastDeadline;
      return;
    }
    result.note = sampler_.measure(batch(1), batch, [&](int64_t number) {
      result.number = number;
      result.samples_us.push_back(calls_us / static_cast<double>(number));
    });
  }

  void time_in_order() {
    std::vector<Total> totals;
    const auto batch = [&](int64_t number) {
      const int64_t start = watch().now();
      for (int64_t i = 0; i < number; ++i) {
        if (options_.cold_cache) evict(kHost);
        if (options_.cold_cache && executor_.target().device()) evict(kDevice);
        executor_.run({this, true});
      }
      const double us = watch().since_us(start);
      totals = take_totals();
      return us;
    };
    int64_t repeats = 0;
    const std::string note = sampler_.measure(batch(1), batch, [&](int64_t number) {
      for (std::size_t row = 0; row < results_.size(); ++row) {
        results_[row].number = number;
        results_[row].samples_us.push_back(totals[row].us / static_cast<double>(totals[row].calls));
      }
      if (options_.progress) options_.progress(++repeats, options_.repeat);
    });
    for (StepTiming& result : results_) result.note = note;
  }

  TimingReport report() {
    TimingReport report;
    describe(executor_, report);
    std::size_t late = 0;
    for (int row = 0; row < std::ssize(results_); ++row) {
      if (!is_wanted(row)) continue;
      StepTiming& step = report.steps.emplace_back(std::move(results_[row]));
      static_cast<StepInfo&>(step) = rows()[row];
      if (step.kernel == "none") {
        step.note = kNoWork;
        step.number = options_.number;
        step.samples_us.assign(options_.repeat, 0);
      }
      step.median_us = median(step.samples_us);
      late += step.note == kPastDeadline ? 1 : 0;
      for (std::size_t i = 0; i < step.samples_us.size(); ++i) {
        log_at(LogLevel::kDebug, "step '{}' repeat {}: {:.3f} us a call", step.name, i,
               step.samples_us[i]);
      }
      log_at(LogLevel::kDebug, "step '{}': number {}", step.name, step.number);
    }
    if (late > 0) {
      report.warnings.push_back(strf("the deadline of {} ms cut short the timing of {}",
                                     options_.deadline_ms, count_of(late, "step")));
    }
    if (!node_) return report;
    std::erase_if(report.elided,
                  [&](const ElidedNode& other) { return other.name != node_->name; });
    for (const ElidedNode& node : report.elided) {
      report.warnings.push_back(strf("node '{}' does no work ({})", node.name, node.reason));
    }
    return report;
  }

  GraphExecutor::Impl& executor_;
  const TimingOptions& options_;
  const ResolvedNode* node_;
  Sampler sampler_;
  CacheEvictor evictor_;
  std::vector<StepTiming> results_;
  bool isolating_ = false;
};

}  // namespace

TimingReport time_steps(GraphExecutor::Impl& executor, const TimingOptions& options,
                        const ResolvedNode* node) {
  check(options);
  return Timing(executor, options, node).measure();
}

}  // namespace opscope
