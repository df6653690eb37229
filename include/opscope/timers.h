// Named timers for the code around a model, such as its pre-processing. All are thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "opscope/reports.h"
#include "opscope/timeline.h"

namespace opscope {

struct TimerOptions {
  int skip_first = 0;           ///< Warm-up samples to leave out.
  int window = 0;               ///< Keep only this many of the latest samples; 0 keeps all.
  bool synchronize = false;     ///< Wait for all of the device's work, at start and at stop.
  bool nvtx = false;            ///< Be an NVTX range, for NVIDIA's profilers.
  std::string device = "cuda";  ///< For those two.

  bool operator==(const TimerOptions&) const = default;
};

struct TimerSummary : Statistics {
  std::string name{};
  std::int64_t calls = 0;  ///< Since the warm-up, whether or not the window still holds them.
  double total_us = 0;     ///< Of all those calls.
  std::vector<double> samples_us{};

  OPSCOPE_FIELDS(name, calls, total_us, OPSCOPE_BASE(Statistics), samples_us)
};

struct TimerReport {
  std::vector<TimerSummary> timers{};  ///< The largest total first.

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;  ///< With the samples.
  std::string to_csv() const;
  static TimerReport from_json(std::string_view text);

  OPSCOPE_FIELDS(timers)
};

/// Each thread's starts and stops pair up on their own, and may nest.
class Timer {
 public:
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  virtual void start() = 0;

  /// Takes a sample and returns it, or NaN if the timer is off. Like `cancel`, it is an error
  /// unless this thread has started the timer.
  virtual double stop() = 0;
  virtual void cancel() = 0;

  /// Forgets the samples, and warms up anew.
  virtual void reset() = 0;

  virtual void set_enabled(bool enabled) = 0;
  bool enabled() const { return on_.load(std::memory_order_relaxed); }

  virtual TimerSummary summary() const = 0;

 protected:
  Timer() = default;
  ~Timer() = default;

  void show_enabled(bool on) { on_ = on; }

 private:
  std::atomic<bool> on_ = true;
};

/// Times a block, unless an exception leaves it. With the timer off, it costs one branch.
class TimerScope {
 public:
  explicit TimerScope(Timer& timer) {
    if (timer.enabled()) begin(timer);
  }
  TimerScope(const TimerScope&) = delete;
  TimerScope& operator=(const TimerScope&) = delete;
  ~TimerScope() {
    if (timer_) end(true);
  }

  /// Takes no sample.
  void cancel() {
    if (timer_) end(false);
  }

 private:
  void begin(Timer& timer);
  void end(bool keep) noexcept;

  Timer* timer_ = nullptr;
  int exceptions_ = 0;
};

/// A set of timers, which live as long as it does.
class Timers {
 public:
  explicit Timers(const TimerOptions& defaults = {});
  Timers(const Timers&) = delete;
  Timers& operator=(const Timers&) = delete;
  ~Timers();

  /// Makes the timer if it is new. Keep the reference where the look-up would matter.
  Timer& operator[](std::string_view name);

  /// The same with its own options, which an existing timer must already have.
  Timer& timer(std::string_view name, const TimerOptions& options);

  /// For all at once. A timer is on if both this and its own switch are.
  void set_enabled(bool enabled);

  /// Samples also become spans in `timeline`, until this is called with null.
  void record_into(Timeline* timeline);

  TimerReport summary() const;

  /// Writes the summary's table, unless quiet, and then gives the summary to each hook.
  void report(std::ostream& stream) const;
  void set_quiet(bool quiet);
  void add_hook(std::function<void(const TimerReport&)> after_report);

  void reset();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace opscope
