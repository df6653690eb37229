// Profiles, and comparisons of two.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "opscope/metrics.h"
#include "opscope/reports.h"
#include "opscope/timeline.h"

namespace opscope {

class DebugExecutor;

struct ProfileOptions {
  int runs = 0;             ///< Observed runs. 0: until `noise` or `budget_ms` is reached.
  double noise = 0.01;      ///< What to aim for; see `Profile::Run::noise`.
  double budget_ms = 3000;  ///< For sampling, which makes at least six runs of each kind.
  std::vector<std::shared_ptr<MetricCollector>> collectors{};
  bool device_kernels = false;  ///< Also list each step's GPU kernels, through CUPTI.
  Progress progress{};
  int calls = 0;  ///< These two are as in BenchOptions. `runs` then counts passes over all calls.
  int decode = 0;
};

/// One kernel that a GPU ran for a step, as its driver reports it.
struct DeviceKernel {
  std::string name{};
  double us = kNotMeasured;

  OPSCOPE_FIELDS(name, us)
};

/// A step's time within one run: summed over a loop's trips, and without that of nested steps.
struct StepProfile : StepInfo, Statistics {
  std::vector<double> samples_us{};  ///< One for each observed run.
  double first_us = kNotMeasured;    ///< In the first run, which is no sample.
  std::int64_t calls = 1;

  double flops_per_s = kNotMeasured;  ///< Of `kernel_flops`.
  double bytes_per_s = kNotMeasured;
  std::string bound{};                ///< "compute" or "memory": the ceiling that it is nearer to.
  double winnable_us = kNotMeasured;  ///< How much sooner it would end at that ceiling.
  std::int64_t subnormal_inputs = 0;  ///< Elements, weights included.
  std::string note{};

  Metrics metrics{};
  std::vector<DeviceKernel> device_kernels{};  ///< If asked for; from one further run.

  OPSCOPE_FIELDS(OPSCOPE_BASE(StepInfo), OPSCOPE_BASE(Statistics), (samples_us), first_us, calls,
                 flops_per_s, bytes_per_s, bound, winnable_us, subnormal_inputs, note, (metrics),
                 (device_kernels))
};

/// The most that a device was measured to do.
struct Ceiling {
  struct Bandwidth {
    std::int64_t working_set_bytes = 0;
    double bytes_per_s = kNotMeasured;

    OPSCOPE_FIELDS(working_set_bytes, bytes_per_s)
  };

  std::string device{};
  double flops_per_s = kNotMeasured;
  std::vector<Bandwidth> bandwidths{};  ///< From the smallest working set to the largest.
  std::map<std::string, double> flops_per_s_in{};  ///< For each `precision` that a step has.

  OPSCOPE_FIELDS(device, flops_per_s, bandwidths, (flops_per_s_in))
};

enum class GroupBy {
  kOp,
  kShape,   ///< The op, with its inputs' and outputs' shapes.
  kModule,  ///< Repeated layers merge, as "layer.*.output.dense".
};

/// The result of `profile`, in execution order.
struct Profile : ReportHeader {
  struct Run {
    std::int64_t runs = 0;  ///< Of each kind, plain and profiled.
    std::int64_t warmup_runs = 0;
    double first_us = kNotMeasured;  ///< The first run, with any planning and packing.
    double plain_us = kNotMeasured;  ///< The median unobserved run.
    std::array<double, 2> plain_ci95_us{kNotMeasured, kNotMeasured};

    double profiled_us = kNotMeasured;  ///< The median observed run: the next three together.
    double steps_us = kNotMeasured;     ///< The sum of the steps' medians.
    double timer_us = kNotMeasured;     ///< Reading the clock, and a device's events.
    double other_us = kNotMeasured;     ///< The remainder.

    double observer_us = kNotMeasured;  ///< The median of each observed run less its plain twin.
    std::array<double, 2> observer_ci95_us{kNotMeasured, kNotMeasured};

    /// Half the width of the steps' intervals together, as a share of `steps_us`.
    double noise = kNotMeasured;

    std::vector<double> plain_samples_us{};
    std::vector<double> profiled_samples_us{};

    // What ended the sampling, unless the number of runs was given.
    double target_noise = kNotMeasured;
    double budget_ms = kNotMeasured;

    /// Of another runtime's steps: the time in those that have no node and are no layout change.
    std::optional<double> unmapped_us{};

    OPSCOPE_FIELDS(runs, warmup_runs, first_us, plain_us, plain_ci95_us, profiled_us, steps_us,
                   timer_us, other_us, observer_us, observer_ci95_us, noise, target_noise,
                   budget_ms, (unmapped_us), (plain_samples_us), (profiled_samples_us))
  };

  /// What one generated token costs, as medians.
  struct Token {
    std::int64_t context = 0;  ///< The positions that it attends to, its own included.
    double us = kNotMeasured;  ///< Unobserved.
    double attention_us = kNotMeasured;

    OPSCOPE_FIELDS(context, us, attention_us)
  };

  std::vector<StepProfile> steps{};
  Run run{};
  std::vector<Ceiling> ceilings{};
  std::vector<Span> timeline{};  ///< Of one further observed run.
  std::string grouped_by{};      ///< "op", "shape" or "module" if the steps are groups.

  /// For a generation, in place of `steps` and `run`: "prefill", and "decode", whose run is one
  /// token.
  std::vector<Profile> phases{};
  std::string name{};                    ///< Of a phase.
  std::vector<Token> tokens{};           ///< Of the decode phase.
  std::optional<double> tokens_per_s{};  ///< Of a phase, over all rows of the batch.

  /// With a row for each group of steps. A fused step goes with its costliest node. A group's
  /// `op`, `kernel` and `device` list all of its steps', as "highway.conv, onednn.conv".
  Profile grouped(GroupBy key) const;

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  std::string to_trace() const;  ///< For Perfetto.
  std::string to_html() const;   ///< One page that needs no other file.
  static Profile from_json(std::string_view text);

  OPSCOPE_FIELDS((name), (tokens_per_s), OPSCOPE_BASE(ReportHeader), (grouped_by), run, ceilings,
                 steps, timeline, (tokens), (phases))
};

struct CompareOptions {
  double threshold = 0.1;    ///< A smaller change in a step's time counts as none.
  double min_share = 0.001;  ///< So does one of under this share of the whole run.

  // For a live comparison.
  int runs = 0;  ///< Of each side. 0: until every step's verdict is clear, or `budget_ms` is spent.
  double budget_ms = 10'000;
  Progress progress{};
};

struct Change {
  std::string name{};
  std::string op{};
  std::string verdict{};  ///< "slower", "faster", "same", "added" or "removed".
  double before_us = kNotMeasured;
  double after_us = kNotMeasured;
  double ratio = kNotMeasured;  ///< After over before.
  std::array<double, 2> ratio_ci95{kNotMeasured, kNotMeasured};
  std::string note{};                ///< What else differs, such as the kernel.
  std::vector<std::string> nodes{};  ///< Of a group of steps, where a side is another runtime.

  OPSCOPE_FIELDS(name, op, verdict, before_us, after_us, ratio, ratio_ci95, note, (nodes))
};

struct Comparison {
  std::vector<Change> steps{};  ///< The slower ones first, by the time lost.
  Change run{};
  std::int64_t runs = 0;  ///< Of each side, if it was live.
  double threshold = 0;
  std::vector<std::string> warnings{};

  /// Whether any step, or the whole run, is slower.
  bool regressed() const;

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  static Comparison from_json(std::string_view text);

  OPSCOPE_FIELDS(threshold, runs, warnings, run, steps)
};

/// Matches steps by name. One has changed if its median has, and its intervals do not overlap.
/// Another runtime fuses differently, so then a row is the smallest group of nodes that both have.
Comparison compare(const Profile& before, const Profile& after, const CompareOptions& options = {});

/// Runs the two by turns, so that the machine's drift affects both alike.
Comparison compare(DebugExecutor& before, DebugExecutor& after, const CompareOptions& options = {});

}  // namespace opscope
