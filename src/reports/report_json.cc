// The reports on plans and times, to and from JSON.
#include "reports/report_json.h"

#include "opscope/profile.h"
#include "opscope/timers.h"

namespace opscope {

template <class Io>
void fields(Io& io, StepTensor& it) {
  FIELD(name);
  io("dtype", it.type.dtype);
  std::optional<Shape> shape;
  if (it.layout != "dynamic") shape = it.type.shape;
  io("shape", shape);
  if constexpr (std::is_same_v<Io, JsonReader>) it.type.shape = shape.value_or(Shape{});
  FIELD(layout);
}

template <class Io>
void fields(Io& io, StepInfo& it) {
  FIELD(name), FIELD(op), FIELD(kernel), FIELD(device), FIELD(nodes), FIELD(ops);
  io.if_any("parent", it.parent);
  io.if_any("module", it.module);
  io.if_any("attributes", it.attributes);
  FIELD(flops), FIELD(kernel_flops), FIELD(bytes), FIELD(weight_bytes), FIELD(live_bytes);
  FIELD(inputs), FIELD(outputs), FIELD(declined);
}

template <class Io>
void fields(Io& io, ElidedNode& it) {
  FIELD(name), FIELD(op), FIELD(reason);
}

template <class Io>
void fields(Io& io, Machine& it) {
  FIELD(cpu), FIELD(simd), FIELD(cores);
  io.if_any("accelerator", it.accelerator);
  FIELD(system), FIELD(compiler), FIELD(opscope), FIELD(flush_to_zero);
}

template <class Io>
void fields(Io& io, RunOptions& it) {
  FIELD(kernels), FIELD(fuse), FIELD(disabled_fusions), FIELD(precision), FIELD(emulate);
  FIELD(tuning);
}

/// A seed may be too large for the signed integers that are read elsewhere.
template <class Io>
void seed_field(Io& io, std::optional<std::uint64_t>& seed) {
  if constexpr (std::is_same_v<Io, JsonReader>) {
    const std::optional<JsonField> given = io.object.find("seed");
    if (given && given->json().is_number_unsigned()) {
      seed = given->json().get<std::uint64_t>();
      return;
    }
  }
  io("seed", seed);
}

template <class Io>
void fields(Io& io, MemoryUse::Live& it) {
  FIELD(name), FIELD(bytes);
}

template <class Io>
void fields(Io& io, MemoryUse& it) {
  FIELD(weight_bytes), FIELD(arena_bytes), FIELD(scratch_bytes);
  FIELD(peak_bytes), FIELD(peak_step), FIELD(peak_tensors);
}

template <class Io, std::derived_from<ReportHeader> Report>
void fields(Io& io, Report& it) {
  FIELD(model), FIELD(device), FIELD(threads), FIELD(options), FIELD(machine), FIELD(inputs);
  seed_field(io, it.seed);
  FIELD(warnings);
  if constexpr (std::is_same_v<Report, Profile>) {
    io.if_any("grouped_by", it.grouped_by);
    FIELD(run), FIELD(ceilings);
  }
  FIELD(memory), FIELD(steps), FIELD(elided);
  if constexpr (std::is_same_v<Report, Profile>) FIELD(timeline);
}

template <class Io>
void fields(Io& io, BenchReport& it) {
  FIELD(model), FIELD(device), FIELD(threads), FIELD(options), FIELD(machine);
  seed_field(io, it.seed);
  FIELD(median_us), FIELD(ci95_us), FIELD(first_us), FIELD(samples_us);
}

template <class Io>
void fields(Io& io, StepTiming& it) {
  fields(io, static_cast<StepInfo&>(it));
  FIELD(number), FIELD(samples_us), FIELD(median_us), FIELD(first_us), FIELD(calls), FIELD(note);
}

template <class Io>
void fields(Io& io, Statistics& it) {
  FIELD(count), FIELD(median_us), FIELD(ci95_us), FIELD(mean_us), FIELD(min_us), FIELD(max_us);
  FIELD(variance_us2), FIELD(p90_us), FIELD(outliers);
  FIELD(trimmed_mean_us), FIELD(trimmed_variance_us2);
}

template <class Io>
void fields(Io& io, DeviceKernel& it) {
  FIELD(name), FIELD(us);
}

template <class Io>
void fields(Io& io, StepProfile& it) {
  fields(io, static_cast<StepInfo&>(it));
  fields(io, static_cast<Statistics&>(it));
  FIELD(first_us), FIELD(calls), FIELD(flops_per_s), FIELD(bytes_per_s), FIELD(bound);
  FIELD(winnable_us), FIELD(subnormal_inputs), FIELD(note);
  io.if_any("metrics", it.metrics);
  io.if_any("device_kernels", it.device_kernels);
  io.if_any("samples_us", it.samples_us);
}

template <class Io>
void fields(Io& io, Profile::Run& it) {
  FIELD(runs), FIELD(warmup_runs), FIELD(first_us), FIELD(plain_us), FIELD(plain_ci95_us);
  FIELD(profiled_us), FIELD(steps_us), FIELD(timer_us), FIELD(other_us);
  FIELD(observer_us), FIELD(observer_ci95_us), FIELD(noise), FIELD(target_noise), FIELD(budget_ms);
  io.if_any("plain_samples_us", it.plain_samples_us);
  io.if_any("profiled_samples_us", it.profiled_samples_us);
}

template <class Io>
void fields(Io& io, Ceiling::Bandwidth& it) {
  FIELD(working_set_bytes), FIELD(bytes_per_s);
}

template <class Io>
void fields(Io& io, Ceiling& it) {
  FIELD(device), FIELD(flops_per_s), FIELD(bandwidths);
}

template <class Io>
void fields(Io& io, Span& it) {
  FIELD(name), FIELD(category), FIELD(track), FIELD(start_us), FIELD(duration_us);
}

template <class Io>
void fields(Io& io, Change& it) {
  FIELD(name), FIELD(op), FIELD(verdict), FIELD(before_us), FIELD(after_us);
  FIELD(ratio), FIELD(ratio_ci95), FIELD(note);
}

template <class Io>
void fields(Io& io, Comparison& it) {
  FIELD(threshold), FIELD(runs), FIELD(warnings), FIELD(run), FIELD(steps);
}

template <class Io>
void fields(Io& io, TimerSummary& it) {
  FIELD(name), FIELD(calls), FIELD(total_us);
  fields(io, static_cast<Statistics&>(it));
  FIELD(samples_us);
}

template <class Io>
void fields(Io& io, TimerReport& it) {
  FIELD(timers);
}

template <class Io>
void fields(Io& io, TuningReport::Choice& it) {
  FIELD(step), FIELD(default_kernel), FIELD(default_us), FIELD(kernel), FIELD(us);
}

template <class Io>
void fields(Io& io, TuningReport& it) {
  FIELD(choices);
}

void check_report_json(const JsonField& root, const std::string& kind, const char* required) {
  const std::optional<JsonField> format = root.find("format");
  if (format && format->text() != "opscope-" + kind)
    throw format->expected(strf("\"opscope-{}\"", kind));
  const std::optional<JsonField> version = root.find("version");
  if (version && version->integer() != kReportVersion) {
    throw version->expected(strf("{}, which this opscope reads", kReportVersion));
  }
  root.at(required).elements();
}

OPSCOPE_JSON_REPORT(PlanReport, "plan", "steps")
OPSCOPE_JSON_REPORT(BenchReport, "bench", "samples_us")
OPSCOPE_JSON_REPORT(TimingReport, "timing", "steps")
OPSCOPE_JSON_REPORT(Profile, "profile", "steps")
OPSCOPE_JSON_REPORT(Comparison, "comparison", "steps")
OPSCOPE_JSON_REPORT(TimerReport, "timers", "timers")
OPSCOPE_JSON_REPORT(TuningReport, "tune", "choices")

}  // namespace opscope
