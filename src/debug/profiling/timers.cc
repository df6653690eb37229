#include "opscope/timers.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <map>
#include <ostream>
#include <thread>

#include "kernels/backend.h"
#include "runtime/clock.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope {
namespace {

/// What a set's timers have in common.
struct Shared {
  std::atomic<bool> enabled = true;
  std::atomic<Timeline*> timeline = nullptr;
};

void check(const TimerOptions& options) {
  check_not_negative("skip_first", options.skip_first);
  check_not_negative("window", options.window);
}

class NamedTimer final : public Timer {
 public:
  NamedTimer(std::string name, TimerOptions options, const Shared& shared)
      : name_(std::move(name)), options_(std::move(options)), shared_(shared) {
    check(options_);
    if (options_.synchronize || options_.nvtx) {
      const DeviceName device = DeviceName::parse(options_.device);
      if (!device.is_cpu()) device_ = open_backend(device, {}).device;
    }
    refresh();
  }

  const TimerOptions& options() const { return options_; }

  void start() override {
    const bool on = enabled();
    if (on && device_ && options_.synchronize) device_->wait_for_all();
    if (on && device_ && options_.nvtx) device_->push_range(name_);
    const std::lock_guard lock(mutex_);
    std::optional<int64_t>& start = running_[std::this_thread::get_id()].emplace_back();
    if (on) start = Clock::current().now_ns();
  }

  double stop() override {
    if (enabled() && device_ && options_.synchronize) {
      try {
        device_->wait_for_all();
      } catch (const Error&) {
        cancel();
        throw;
      }
    }
    const int64_t end = Clock::current().now_ns();
    const std::optional<int64_t> start = finish("stopped");
    if (!start || !enabled()) return kNotMeasured;
    const double us = static_cast<double>(end - *start) / 1000;
    if (Timeline* timeline = shared_.timeline) {
      timeline->add({name_, "timer", thread_track(), static_cast<double>(*start) / 1000, us});
    }
    const std::lock_guard lock(mutex_);
    if (++seen_ <= options_.skip_first) return us;
    total_us_ += us;
    samples_.push_back(us);
    if (options_.window > 0 && std::ssize(samples_) > options_.window) samples_.pop_front();
    return us;
  }

  void cancel() override { finish("cancelled"); }

  void reset() override {
    const std::lock_guard lock(mutex_);
    samples_.clear();
    seen_ = 0;
    total_us_ = 0;
  }

  void set_enabled(bool enabled) override {
    own_switch_ = enabled;
    refresh();
  }

  void refresh() {
    const std::lock_guard lock(mutex_);
    show_enabled(own_switch_ && shared_.enabled);
  }

  TimerSummary summary() const override {
    std::unique_lock lock(mutex_);
    TimerSummary result{{},
                        name_,
                        std::max<int64_t>(seen_ - options_.skip_first, 0),
                        total_us_,
                        {samples_.begin(), samples_.end()}};
    lock.unlock();
    static_cast<Statistics&>(result) = Statistics::of(result.samples_us);
    return result;
  }

 private:
  /// This thread's latest start; empty if the timer was off then.
  std::optional<int64_t> finish(std::string_view action) {
    const std::lock_guard lock(mutex_);
    const auto starts = running_.find(std::this_thread::get_id());
    if (starts == running_.end()) {
      throw invalid("timer '{}' cannot be {}: this thread has not started it", name_, action);
    }
    const std::optional<int64_t> start = starts->second.back();
    starts->second.pop_back();
    if (starts->second.empty()) running_.erase(starts);
    if (start && device_ && options_.nvtx) device_->pop_range();
    return start;
  }

  std::string name_;
  TimerOptions options_;
  const Shared& shared_;
  std::shared_ptr<Device> device_;
  std::atomic<bool> own_switch_ = true;
  mutable std::mutex mutex_;
  std::map<std::thread::id, std::vector<std::optional<int64_t>>> running_;
  std::deque<double> samples_;
  int64_t seen_ = 0;
  double total_us_ = 0;
};

}  // namespace

void TimerScope::begin(Timer& timer) {
  exceptions_ = std::uncaught_exceptions();
  timer.start();
  timer_ = &timer;
}

void TimerScope::end(bool keep) noexcept {
  Timer& timer = *std::exchange(timer_, nullptr);
  try {
    if (keep && std::uncaught_exceptions() <= exceptions_) {
      timer.stop();
    } else {
      timer.cancel();
    }
  } catch (const std::exception& error) {
    log_at(LogLevel::kWarn, "a timer's scope took no sample: {}", std::string(error.what()));
  }
}

struct Timers::Impl {
  NamedTimer& find_or_make(std::string_view name, const TimerOptions& options) {
    const std::lock_guard lock(mutex);
    const auto found = timers.find(name);
    if (found != timers.end()) return found->second;
    return timers.try_emplace(std::string(name), std::string(name), options, shared).first->second;
  }

  Shared shared;
  TimerOptions defaults;
  std::atomic<bool> quiet = false;
  std::mutex mutex;
  std::map<std::string, NamedTimer, std::less<>> timers;
  std::vector<std::function<void(const TimerReport&)>> hooks;
};

Timers::Timers(const TimerOptions& defaults) : impl_(std::make_unique<Impl>()) {
  check(defaults);
  impl_->defaults = defaults;
}

Timers::~Timers() = default;

Timer& Timers::operator[](std::string_view name) {
  return impl_->find_or_make(name, impl_->defaults);
}

Timer& Timers::timer(std::string_view name, const TimerOptions& options) {
  NamedTimer& found = impl_->find_or_make(name, options);
  if (found.options() != options)
    throw invalid("timer '{}' already exists, with other options", name);
  return found;
}

void Timers::set_enabled(bool enabled) {
  const std::lock_guard lock(impl_->mutex);
  impl_->shared.enabled = enabled;
  for (auto& entry : impl_->timers) entry.second.refresh();
}

void Timers::record_into(Timeline* timeline) { impl_->shared.timeline = timeline; }

TimerReport Timers::summary() const {
  TimerReport result;
  const std::lock_guard lock(impl_->mutex);
  for (const auto& entry : impl_->timers) result.timers.push_back(entry.second.summary());
  std::stable_sort(result.timers.begin(), result.timers.end(),
                   [](const auto& a, const auto& b) { return a.total_us > b.total_us; });
  return result;
}

void Timers::report(std::ostream& stream) const {
  const TimerReport result = summary();
  if (!impl_->quiet) stream << result.to_table();
  std::unique_lock lock(impl_->mutex);
  const auto hooks = impl_->hooks;
  lock.unlock();  // A hook may use the timers, to reset them for one.
  for (const auto& hook : hooks) hook(result);
}

void Timers::set_quiet(bool quiet) { impl_->quiet = quiet; }

void Timers::add_hook(std::function<void(const TimerReport&)> after_report) {
  if (!after_report) throw invalid("expected a hook, found an empty function");
  const std::lock_guard lock(impl_->mutex);
  impl_->hooks.push_back(std::move(after_report));
}

void Timers::reset() {
  const std::lock_guard lock(impl_->mutex);
  for (auto& entry : impl_->timers) entry.second.reset();
}

}  // namespace opscope
