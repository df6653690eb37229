#include "debug/profiling/explain.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "debug/capture/recompute.h"
#include "debug/profiling/machine.h"
#include "debug/profiling/profiler.h"
#include "debug/profiling/statistics.h"
#include "debug/profiling/step_table.h"
#include "runtime/files.h"

namespace opscope {
namespace {

/// An observer whose steps are the rows of a profile.
class ProfileRows : public StepTable {
 public:
  explicit ProfileRows(Profile& profile) {
    for (StepProfile& step : profile.steps) by_name_[step.name] = &step;
  }

 protected:
  StepProfile& step_of(const Runner& runner, const Plan& plan, int step) {
    const int row = row_of(runner, plan, step);
    const auto found = by_name_.find(rows()[row].name);
    return found == by_name_.end() ? unlisted_ : *found->second;
  }

 private:
  std::unordered_map<std::string, StepProfile*> by_name_;
  StepProfile unlisted_;  // For a branch that no sampled run took.
};

int64_t count_subnormals(const Strided& tensor) {
  if (!is_compact(tensor.shape, tensor.strides))
    return count_subnormals(Strided::of(tensor.copy()));
  const int64_t size = element_count(tensor.shape);
  int64_t count = 0;
  for (int64_t i = 0; i < size; ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, tensor.data + 4 * i, 4);
    count += (bits & 0x7FFFFFFF) - 1 < 0x7FFFFF ? 1 : 0;
  }
  release_pages(tensor.owner, tensor.data, 4 * size);
  return count;
}

class SubnormalScan final : public ProfileRows {
 public:
  using ProfileRows::ProfileRows;

  void before(Runner& runner, const Plan& plan, int index) override {
    constexpr int64_t kOneIn = 1000;  // Fewer cannot matter to a time.
    StepProfile& row = step_of(runner, plan, index);
    const bool computes = row.flops > 0 && !row.op.starts_with("Gather");
    if (row.device != "cpu" || !computes || row.subnormal_inputs > 0) return;
    for (const int input : plan.steps[index].inputs) {
      if (input == kNone || plan.slots[input].type.dtype != DType::kFloat32) continue;
      const Slot& slot = plan.slots[input];
      const ValueId id = plan.value_of(slot);
      const Constant constant = id == kNone ? nullptr : known_value(runner, &plan, id);
      if (!constant && slot.buffer == kNone) continue;
      const int64_t count =
          count_subnormals(constant ? *constant : Strided::of(runner.frame().read(input)));
      row.subnormal_inputs += count;
      if (count > 0 && count * kOneIn >= element_count(slot.type.shape) && row.note != kNoWork) {
        row.note = "has subnormal inputs, which many CPUs compute slowly";
      }
    }
  }
};

/// Lists each device step's kernels, from a replay of it just before its call.
class KernelLister final : public ProfileRows {
 public:
  using ProfileRows::ProfileRows;

  void before(Runner& runner, const Plan& plan, int step) override {
    StepProfile& row = step_of(runner, plan, step);
    if (plan.steps[step].side != kDevice) return;
    const Memory aside = runner.memory_aside(step);
    RunContext context{.replay = true};
    row.device_kernels =
        runner.target().device()->trace([&] { runner.run_step(step, context, aside.get()); });
  }
};

/// A step with others nested in it is not counted while they run.
class MetricObserver final : public ProfileRows {
 public:
  MetricObserver(Profile& profile, MetricCollector& collector)
      : ProfileRows(profile), collector_(collector) {}

  void before(Runner& runner, const Plan& plan, int step) override {
    if (!open_.empty()) take();
    open_.push_back(&step_of(runner, plan, step));
    collector_.start();
  }

  void after(Runner& /*runner*/, const Plan& /*plan*/, int /*step*/) override {
    take();
    open_.pop_back();
    if (!open_.empty()) collector_.start();
  }

  std::map<StepProfile*, Metrics> take_totals() { return std::exchange(totals_, {}); }

 private:
  void take() {
    for (const auto& [name, amount] : collector_.stop()) totals_[open_.back()][name] += amount;
  }

  MetricCollector& collector_;
  std::vector<StepProfile*> open_;
  std::map<StepProfile*, Metrics> totals_;
};

double seconds_to_move(const Ceiling& ceiling, int64_t bytes, int64_t working_set) {
  auto level = ceiling.bandwidths.begin();
  while (level + 1 != ceiling.bandwidths.end() && level->working_set_bytes < working_set) ++level;
  return static_cast<double>(bytes) / level->bytes_per_s;
}

}  // namespace

void set_rates(StepProfile& step, int64_t calls) {
  if (!(step.median_us > 0)) return;
  const double calls_per_s = 1e6 * static_cast<double>(calls) / step.median_us;
  step.flops_per_s = calls_per_s * static_cast<double>(step.kernel_flops);
  step.bytes_per_s = calls_per_s * static_cast<double>(step.bytes);
}

// A weight was last read a whole run ago, so it comes from wherever all the weights fit. Any other
// tensor is fresh.
void add_ceilings(Profile& profile, Device* device, bool has_cache) {
  int64_t whole_run = profile.memory.peak_bytes;
  for (const StepProfile& step : profile.steps) whole_run += step.weight_bytes;
  std::set<std::string> parents;
  for (const StepProfile& step : profile.steps) parents.insert(step.parent);
  for (StepProfile& step : profile.steps) {
    set_rates(step, step.calls);
    // A reference kernel's time is its own doing, whatever the op. An If's or a Loop's is its
    // body's.
    const bool is_plain =
        step.kernel == "reference" && step.bytes > 0 && !parents.contains(step.name);
    const bool unknown_work =
        step.flops == 0 && (step.op != "Copy" || step.bytes == 0) && !is_plain;
    if (!(step.median_us > 0) || unknown_work || (step.device != "cpu" && !device)) continue;
    auto ceiling = std::find_if(profile.ceilings.begin(), profile.ceilings.end(),
                                [&](const Ceiling& each) { return each.device == step.device; });
    if (ceiling == profile.ceilings.end()) {
      ceiling = profile.ceilings.insert(
          ceiling, step.device == "cpu" ? cpu_ceiling(whole_run) : device->ceiling());
    }
    // A decoder's cache, like its weights, was last touched a whole run ago.
    const bool reads_cache = has_cache && step.op.ends_with("Attention");
    const int64_t fresh = reads_cache ? 0 : step.bytes - step.weight_bytes;
    double peak = ceiling->flops_per_s;
    if (step.precision == "int8" || step.precision == "bf16" || step.precision == "fp16") {
      const auto [known, added] = ceiling->flops_per_s_in.try_emplace(step.precision);
      const DType narrow = step.precision == "fp16" ? DType::kFloat16 : DType::kBFloat16;
      if (added)
        known->second =
            step.device == "cpu" ? cpu_peak_in(step.precision) : device->peak_in(narrow);
      peak = known->second;
    }
    const double compute_s = static_cast<double>(step.kernel_flops) / peak;
    const double memory_s = seconds_to_move(*ceiling, step.bytes - fresh, whole_run) +
                            seconds_to_move(*ceiling, fresh, fresh);
    step.bound = compute_s > memory_s || is_plain ? "compute" : "memory";
    const double least_us = 1e6 * static_cast<double>(step.calls) * std::fmax(compute_s, memory_s);
    step.winnable_us = std::max(step.median_us - least_us, 0.0);
  }
}

void add_subnormals(GraphExecutor::Impl& executor, Profile& profile) {
  SubnormalScan scan(profile);
  executor.run({&scan, true});
}

void add_device_kernels(GraphExecutor::Impl& executor, Profile& profile) {
  KernelLister lister(profile);
  executor.run({&lister, true});
}

void add_metrics(GraphExecutor::Impl& executor, MetricCollector& collector, Profile& profile) {
  constexpr int kRuns = 3;
  for (std::string& warning : collector.prepare()) profile.warnings.push_back(std::move(warning));
  MetricObserver observer(profile, collector);
  std::map<StepProfile*, std::map<std::string, std::vector<double>>> samples;
  for (int run = 0; run < kRuns; ++run) {
    executor.run({&observer, true});
    for (const auto& [step, totals] : observer.take_totals()) {
      for (const auto& [name, amount] : totals) samples[step][name].push_back(amount);
    }
  }
  for (const auto& [step, by_name] : samples) {
    for (const auto& [name, amounts] : by_name) step->metrics[name] = median(amounts);
  }
}

}  // namespace opscope
