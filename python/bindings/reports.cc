#include <nanobind/make_iterator.h>

#include "records.h"

namespace opscope::python {
namespace {

using namespace nb::literals;

void bind_shared_parts(nb::module_& module) {
  record<StepTensor>(module, "StepTensor", "A tensor as a step reads or writes it.");
  record<StepInfo>(module, "StepInfo", "One kernel launch.");
  record<ElidedNode>(module, "ElidedNode", "A node that is in no step.");
  record<Machine>(module, "Machine", "Where a report was made.");
  record<RunOptions>(module, "RunOptions", "The executor's options in force.");
  record<RuntimeInfo>(module, "RuntimeInfo", "The other runtime that a report is about.");
  record<MemoryUse::Live>(module, "LiveTensor", "A tensor that is alive at the peak.");
  record<MemoryUse>(module, "MemoryUse", "In bytes.");
  record<Statistics>(module, "Statistics", "Of a set of times.")
      .def_static("of", &Statistics::of, "samples_us"_a);
  record<Span>(module, "Span", "A stretch of time that something took.")
      .def(nb::init<std::string, std::string, std::string, double, double>(), "name"_a,
           "category"_a, "track"_a, "start_us"_a, "duration_us"_a);
  with_fields<ReportHeader>(module, "ReportHeader", "What a report says about its run.")
      .def_rw("seed", &ReportHeader::seed, "seed"_a.none());
}

void bind_timings(nb::module_& module) {
  report<PlanReport, ReportHeader>(module, "PlanReport", "steps", "Steps and memory.");
  report<BenchReport>(module, "BenchReport", "samples_us", "Times of whole runs.")
      .def_rw("seed", &BenchReport::seed, "seed"_a.none());
  record<StepTiming, StepInfo>(module, "StepTiming", "A step's time by itself.");
  report<TimingReport, ReportHeader>(module, "TimingReport", "steps",
                                     "Each step's time, in execution order.")
      .def("__len__", &TimingReport::size)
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
  record<TuningReport::Choice>(module, "KernelChoice", "The fastest kernel for a step.");
  report<TuningReport>(module, "TuningReport", "choices", "The result of `tune`.");
}

void bind_profiles(nb::module_& module) {
  record<DeviceKernel>(module, "DeviceKernel", "One kernel that a GPU ran.");
  record<StepProfile, StepInfo>(module, "StepProfile", "A step's time within a run.");
  record<Ceiling::Bandwidth>(module, "Bandwidth", "For one size of working set.");
  record<Ceiling>(module, "Ceiling", "The most that a device was measured to do.");
  record<Profile::Token>(module, "TokenCost", "What one generated token costs.");
  record<Profile::Run>(module, "RunProfile", "Whole runs, plain and observed.");
  report<Profile, ReportHeader>(module, "Profile", "steps", "Each step's time inside whole runs.")
      .def("grouped", &Profile::grouped, "key"_a)
      .def("to_trace", &Profile::to_trace);
  record<Change>(module, "Change", "A step's time before and after.");
  report<Comparison>(module, "Comparison", "steps", "The slower steps come first.")
      .def_prop_ro("regressed", &Comparison::regressed);
}

void bind_diffs(nb::module_& module) {
  record<NodeOutput>(module, "NodeOutput", "One of a node's outputs.");
  record<TensorError>(module, "TensorError", "How far a tensor is from another.");
  record<Pooled>(module, "Pooled", "A tensor over many samples.");
  record<DataSet>(module, "DataSet", "The samples that a report is about.");
  record<TensorDiff, NodeOutput>(module, "TensorDiff", "A row of a diff.");
  record<DiffReport::Divergence>(module, "Divergence", "Where two runs part.");
  record<DiffReport::Output>(module, "OutputDiff", "One of the model's outputs.");
  record<DiffReport::Layer>(module, "HurtLayer", "A layer that quantized weights hurt.");
  record<DiffReport::Generation>(module, "GenerationDiff",
                                 "How the logits of two generations differ.");
  record<DiffReport::Amplifier>(module, "Amplifier", "Where an error grows most.");
  report<DiffReport>(module, "DiffReport", "tensors", "The result of `diff`.");
  record<TensorSensitivity>(module, "TensorSensitivity", "The harm of rounding it.");
  report<SensitivityReport>(module, "SensitivityReport", "tensors",
                            "The most harmful tensors come first.");
  record<MixReport::Restored>(module, "RestoredNode", "A node that is in float32 again.");
  record<MixReport::Point>(module, "MixPoint", "The model with some groups restored.");
  report<MixReport>(module, "MixReport", "restored", "The result of `mix`.");
}

void bind_checks(nb::module_& module) {
  record<TensorStats>(module, "TensorStats", "The first four are of finite elements.")
      .def_static("of", &TensorStats::of, "tensor"_a);
  record<TensorCheck, NodeOutput>(module, "TensorCheck", "A row of a check.");
  record<CheckReport::Input>(module, "FindingInput", "An input of a finding's node.");
  record<CheckReport::Finding>(module, "Finding", "Where an Inf or a NaN is created.");
  report<CheckReport>(module, "CheckReport", "tensors", "The result of `check`.")
      .def_prop_ro("found", &CheckReport::found);
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_shared_parts(module);
  bind_timings(module);
  bind_profiles(module);
  bind_diffs(module);
  bind_checks(module);
  nb::class_<GraphView>(module, "GraphView",
                        "A model's graph, with what a report says of each node.")
      .def(nb::init<const Model&>(), "model"_a)
      .def(nb::init<const Model&, const Profile&>(), "model"_a, "report"_a)
      .def(nb::init<const Model&, const DiffReport&>(), "model"_a, "report"_a)
      .def(nb::init<const Model&, const CheckReport&>(), "model"_a, "report"_a)
      .def("to_html", &GraphView::to_html, "The report's page, with the graph drawn in it.")
      .def("to_model_explorer", &GraphView::to_model_explorer, "Node data for Model Explorer.")
      .def("to_netron", &GraphView::to_netron, "An attachment for Netron.");
}

}  // namespace opscope::python
