// Reports as JSON.
#include <nlohmann/json.hpp>

#include "formats/json_text.h"
#include "opscope/library.h"
#include "opscope/reports.h"

namespace opscope {
namespace {

constexpr int kReportVersion = 1;

OrderedJson tensors_json(const std::vector<StepTensor>& tensors) {
  OrderedJson list = OrderedJson::array();
  for (const StepTensor& tensor : tensors) {
    list.push_back(
        {{"name", tensor.name},
         {"dtype", to_string(tensor.type.dtype)},
         {"shape", tensor.layout == "dynamic" ? OrderedJson() : OrderedJson(tensor.type.shape)},
         {"layout", tensor.layout}});
  }
  return list;
}

/// `own` holds the members that only this kind of report has.
OrderedJson step_json(const StepInfo& step, const OrderedJson& own) {
  OrderedJson object{{"name", step.name},     {"op", step.op},       {"kernel", step.kernel},
                     {"device", step.device}, {"nodes", step.nodes}, {"ops", step.ops}};
  if (!step.parent.empty()) object["parent"] = step.parent;
  object.update(own);
  object.update({{"flops", step.flops},
                 {"bytes", step.bytes},
                 {"inputs", tensors_json(step.inputs)},
                 {"outputs", tensors_json(step.outputs)},
                 {"declined", step.declined}});
  return object;
}

template <class Report, class StepMembers>
std::string report_json(const char* format, const Report& report, const OrderedJson& own,
                        const StepMembers& members) {
  OrderedJson root{{"format", format},          {"version", kReportVersion},
                   {"opscope", version()},      {"device", report.device},
                   {"threads", report.threads}, {"inputs", tensors_json(report.inputs)}};
  root.update(own);
  root["steps"] = OrderedJson::array();
  for (const auto& step : report.steps) root["steps"].push_back(step_json(step, members(step)));
  root["elided"] = OrderedJson::array();
  for (const ElidedNode& node : report.elided) {
    root["elided"].push_back({{"name", node.name}, {"op", node.op}, {"reason", node.reason}});
  }
  root["warnings"] = report.warnings;
  return format_json(root);
}

}  // namespace

std::string PlanReport::to_json() const {
  const OrderedJson memory{{"weight_bytes", weight_bytes},
                           {"arena_bytes", arena_bytes},
                           {"scratch_bytes", scratch_bytes}};
  return report_json("opscope-plan", *this, {{"memory", memory}},
                     [](const StepInfo&) { return OrderedJson::object(); });
}

std::string TimingReport::to_json() const {
  return report_json("opscope-timing", *this, OrderedJson::object(), [](const StepTiming& step) {
    return OrderedJson{{"number", step.number},       {"samples_us", step.samples_us},
                       {"median_us", step.median_us}, {"first_us", step.first_us},
                       {"calls", step.calls},         {"note", step.note}};
  });
}

std::string Profile::to_json() const {
  const OrderedJson totals{
      {"runs", run.runs},         {"plain_us", run.plain_us}, {"profiled_us", run.profiled_us},
      {"steps_us", run.steps_us}, {"timer_us", run.timer_us}, {"other_us", run.other_us}};
  return report_json("opscope-profile", *this, {{"run", totals}}, [](const StepProfile& step) {
    OrderedJson own{{"median_us", step.median_us},
                    {"ci95_us", step.ci95_us},
                    {"first_us", step.first_us},
                    {"calls", step.calls},
                    {"note", step.note}};
    for (const DeviceKernel& kernel : step.device_kernels) {
      own["device_kernels"].push_back({{"name", kernel.name}, {"us", kernel.us}});
    }
    return own;
  });
}

std::string TuningReport::to_json() const {
  OrderedJson list = OrderedJson::array();
  for (const Choice& choice : choices) {
    list.push_back({{"step", choice.step},
                    {"default_kernel", choice.default_kernel},
                    {"default_us", choice.default_us},
                    {"kernel", choice.kernel},
                    {"us", choice.us}});
  }
  return format_json({{"choices", std::move(list)}});
}

}  // namespace opscope
