#include <nanobind/make_iterator.h>

#include "records.h"

namespace opscope::python {
namespace {

using namespace nb::literals;

void bind_shared_parts(nb::module_& module) {
  {
    auto it = record<StepTensor>(module, "StepTensor", "A tensor as a step reads or writes it.");
    MEMBER(name), MEMBER(type), MEMBER(layout);
  }
  {
    auto it = record<StepInfo>(module, "StepInfo", "One kernel launch.");
    MEMBER(name), MEMBER(op), MEMBER(kernel), MEMBER(device), MEMBER(nodes), MEMBER(ops);
    MEMBER(parent), MEMBER(module), MEMBER(inputs), MEMBER(outputs), MEMBER(flops);
    MEMBER(kernel_flops), MEMBER(bytes), MEMBER(weight_bytes), MEMBER(live_bytes);
    MEMBER(attributes), MEMBER(declined);
  }
  {
    auto it = record<ElidedNode>(module, "ElidedNode", "A node that is in no step.");
    MEMBER(name), MEMBER(op), MEMBER(reason);
  }
  {
    auto it = record<Machine>(module, "Machine", "Where a report was made.");
    MEMBER(cpu), MEMBER(simd), MEMBER(cores), MEMBER(accelerator), MEMBER(system);
    MEMBER(compiler), MEMBER(opscope), MEMBER(flush_to_zero);
  }
  {
    auto it = record<RunOptions>(module, "RunOptions", "The executor's options in force.");
    MEMBER(kernels), MEMBER(fuse), MEMBER(disabled_fusions), MEMBER(precision), MEMBER(emulate);
    MEMBER(tuning);
  }
  {
    auto it = record<MemoryUse::Live>(module, "LiveTensor", "A tensor that is alive at the peak.");
    MEMBER(name), MEMBER(bytes);
  }
  {
    auto it = record<MemoryUse>(module, "MemoryUse", "In bytes.");
    MEMBER(weight_bytes), MEMBER(arena_bytes), MEMBER(scratch_bytes), MEMBER(peak_bytes);
    MEMBER(peak_step), MEMBER(peak_tensors);
  }
  {
    auto it = record<Statistics>(module, "Statistics", "Of a set of times.");
    add_statistics(it);
    it.def_static("of", &Statistics::of, "samples_us"_a);
  }
  {
    auto it = record<Span>(module, "Span", "A stretch of time that something took.");
    MEMBER(name), MEMBER(category), MEMBER(track), MEMBER(start_us), MEMBER(duration_us);
    it.def(nb::init<std::string, std::string, std::string, double, double>(), "name"_a,
           "category"_a, "track"_a, "start_us"_a, "duration_us"_a);
  }
  nb::class_<ReportHeader> it(module, "ReportHeader", "What a report says about its run.");
  MEMBER(model), MEMBER(device), MEMBER(threads), MEMBER(machine), MEMBER(inputs), MEMBER(memory);
  MEMBER(elided), MEMBER(warnings), MEMBER(options);
  it.def_rw("seed", &ReportHeader::seed, "seed"_a.none());
}

void bind_timings(nb::module_& module) {
  {
    auto it = report<PlanReport, ReportHeader>(module, "PlanReport", "steps", "Steps and memory.");
    MEMBER(steps);
  }
  {
    auto it = report<BenchReport>(module, "BenchReport", "samples_us", "Times of whole runs.");
    MEMBER(model), MEMBER(device), MEMBER(threads), MEMBER(machine), MEMBER(median_us);
    MEMBER(ci95_us), MEMBER(first_us), MEMBER(samples_us), MEMBER(options);
    it.def_rw("seed", &BenchReport::seed, "seed"_a.none());
  }
  {
    auto it = record<StepTiming, StepInfo>(module, "StepTiming", "A step's time by itself.");
    MEMBER(number), MEMBER(samples_us), MEMBER(median_us), MEMBER(first_us), MEMBER(calls);
    MEMBER(note);
  }
  {
    auto it = report<TimingReport, ReportHeader>(module, "TimingReport", "steps",
                                                 "Each step's time, in execution order.");
    MEMBER(steps);
    it.def("__len__", &TimingReport::size)
        .def("__getitem__",
             [](const TimingReport& self, std::int64_t index) {
               return self[index < 0 ? index + self.size() : index];
             })
        .def(
            "__iter__",
            [](const TimingReport& self) {
              return nb::make_iterator<nb::rv_policy::copy>(nb::type<TimingReport>(), "Iterator",
                                                            self.begin(), self.end());
            },
            nb::keep_alive<0, 1>());
  }
  {
    auto it =
        record<TuningReport::Choice>(module, "KernelChoice", "The fastest kernel for a step.");
    MEMBER(step), MEMBER(default_kernel), MEMBER(default_us), MEMBER(kernel), MEMBER(us);
  }
  auto it = report<TuningReport>(module, "TuningReport", "choices", "The result of `tune`.");
  MEMBER(choices);
}

void bind_profiles(nb::module_& module) {
  {
    auto it = record<DeviceKernel>(module, "DeviceKernel", "One kernel that a GPU ran.");
    MEMBER(name), MEMBER(us);
  }
  {
    auto it = record<StepProfile, StepInfo>(module, "StepProfile", "A step's time within a run.");
    add_statistics(it);
    MEMBER(samples_us), MEMBER(first_us), MEMBER(calls), MEMBER(flops_per_s), MEMBER(bytes_per_s);
    MEMBER(bound), MEMBER(winnable_us), MEMBER(subnormal_inputs), MEMBER(note), MEMBER(metrics);
    MEMBER(device_kernels);
  }
  {
    auto it = record<Ceiling::Bandwidth>(module, "Bandwidth", "For one size of working set.");
    MEMBER(working_set_bytes), MEMBER(bytes_per_s);
  }
  {
    auto it = record<Ceiling>(module, "Ceiling", "The most that a device was measured to do.");
    MEMBER(device), MEMBER(flops_per_s), MEMBER(bandwidths);
  }
  {
    auto it = record<Profile::Run>(module, "RunProfile", "Whole runs, plain and observed.");
    MEMBER(runs), MEMBER(warmup_runs), MEMBER(first_us), MEMBER(plain_us), MEMBER(plain_ci95_us);
    MEMBER(profiled_us), MEMBER(steps_us), MEMBER(timer_us), MEMBER(other_us), MEMBER(observer_us);
    MEMBER(observer_ci95_us), MEMBER(noise), MEMBER(plain_samples_us), MEMBER(profiled_samples_us);
    MEMBER(target_noise), MEMBER(budget_ms);
  }
  {
    auto it = report<Profile, ReportHeader>(module, "Profile", "steps",
                                            "Each step's time inside whole runs.");
    MEMBER(steps), MEMBER(run), MEMBER(ceilings), MEMBER(timeline), MEMBER(grouped_by);
    it.def("grouped", &Profile::grouped, "key"_a).def("to_trace", &Profile::to_trace);
  }
  {
    auto it = record<Change>(module, "Change", "A step's time before and after.");
    MEMBER(name), MEMBER(op), MEMBER(verdict), MEMBER(before_us), MEMBER(after_us), MEMBER(ratio);
    MEMBER(ratio_ci95), MEMBER(note);
  }
  auto it = report<Comparison>(module, "Comparison", "steps", "The slower steps come first.");
  MEMBER(steps), MEMBER(run), MEMBER(runs), MEMBER(threshold), MEMBER(warnings);
  it.def_prop_ro("regressed", &Comparison::regressed);
}

void bind_diffs(nb::module_& module) {
  {
    auto it = record<NodeOutput>(module, "NodeOutput", "One of a node's outputs.");
    MEMBER(name), MEMBER(node), MEMBER(op), MEMBER(dtype), MEMBER(shape), MEMBER(recomputed);
    MEMBER(trips);
  }
  {
    auto it = record<TensorError>(module, "TensorError", "How far a tensor is from another.");
    MEMBER(max_abs), MEMBER(max_rel), MEMBER(index), MEMBER(ours), MEMBER(theirs), MEMBER(rel_l2);
    MEMBER(cosine), MEMBER(sqnr_db);
  }
  {
    auto it = record<TensorDiff, NodeOutput>(module, "TensorDiff", "A row of a diff.");
    MEMBER(reference), MEMBER(error), MEMBER(own), MEMBER(inherited), MEMBER(rtol), MEMBER(verdict);
    MEMBER(note);
  }
  {
    auto it = record<DiffReport::Divergence>(module, "Divergence", "Where two runs part.");
    MEMBER(node), MEMBER(tensor), MEMBER(row), MEMBER(reason), MEMBER(suspects);
  }
  {
    auto it = record<DiffReport::Output>(module, "OutputDiff", "One of the model's outputs.");
    MEMBER(name), MEMBER(error), MEMBER(verdict);
  }
  {
    auto it = record<DiffReport::Amplifier>(module, "Amplifier", "Where an error grows most.");
    MEMBER(node), MEMBER(op), MEMBER(tensor), MEMBER(row), MEMBER(input_sqnr_db), MEMBER(sqnr_db);
  }
  {
    auto it = report<DiffReport>(module, "DiffReport", "tensors", "The result of `diff`.");
    MEMBER(model), MEMBER(against), MEMBER(first_divergence), MEMBER(tensors), MEMBER(unmatched);
    MEMBER(only_reference), MEMBER(warnings), MEMBER(outputs), MEMBER(amplifier);
  }
  {
    auto it = record<TensorSensitivity>(module, "TensorSensitivity", "The harm of rounding it.");
    MEMBER(name), MEMBER(node), MEMBER(op), MEMBER(kind), MEMBER(scale), MEMBER(sqnr_db);
    MEMBER(output), MEMBER(harm);
  }
  auto it = report<SensitivityReport>(module, "SensitivityReport", "tensors",
                                      "The most harmful tensors come first.");
  MEMBER(model), MEMBER(quantized), MEMBER(tensors);
}

void bind_checks(nb::module_& module) {
  {
    auto it = record<TensorStats>(module, "TensorStats", "The first four are of finite elements.");
    MEMBER(min), MEMBER(max), MEMBER(mean), MEMBER(deviation), MEMBER(zeros), MEMBER(subnormals);
    MEMBER(infs), MEMBER(nans), MEMBER(float16_overflows);
    it.def_static("of", &TensorStats::of, "tensor"_a);
  }
  {
    auto it = record<TensorCheck, NodeOutput>(module, "TensorCheck", "A row of a check.");
    MEMBER(stats), MEMBER(origin);
  }
  {
    auto it = record<CheckReport::Input>(module, "FindingInput", "An input of a finding's node.");
    MEMBER(name), MEMBER(value), MEMBER(stats);
  }
  {
    auto it = record<CheckReport::Finding>(module, "Finding", "Where an Inf or a NaN is created.");
    MEMBER(node), MEMBER(op), MEMBER(tensor), MEMBER(index), MEMBER(position), MEMBER(trips);
    MEMBER(value), MEMBER(inputs), MEMBER(note), MEMBER(fate);
  }
  auto it = report<CheckReport>(module, "CheckReport", "tensors", "The result of `check`.");
  MEMBER(model), MEMBER(first_inf), MEMBER(first_nan), MEMBER(first_nonfinite);
  MEMBER(first_bad_scale), MEMBER(tensors), MEMBER(warnings);
  it.def_prop_ro("found", &CheckReport::found);
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_shared_parts(module);
  bind_timings(module);
  bind_profiles(module);
  bind_diffs(module);
  bind_checks(module);
}

}  // namespace opscope::python
