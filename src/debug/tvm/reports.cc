// Profiles in the forms of TVM's profiler.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "debug/tvm/view.h"
#include "opscope/tvm.h"
#include "reports/table.h"

namespace opscope::tvm {
namespace {

/// "cpu0", "cuda1".
std::string device_name(std::string device) {
  const std::size_t colon = device.find(':');
  return colon == std::string::npos ? device + "0" : device.erase(colon, 1);
}

std::string describe(const TensorType& type) {
  std::vector<std::string> sizes;
  sizes.reserve(type.shape.size());
  for (const int64_t size : type.shape) sizes.push_back(std::to_string(size));
  return strf("{}[{}]", type.dtype, join(sizes, ", "));
}

/// Each field is an object of one key, which gives its kind.
OrderedJson row_of(const std::string& name, double us, const std::string& device, double total_us) {
  us = std::fmax(us, 0);
  return {{"Name", {{"string", name}}},
          {"Duration (us)", {{"microseconds", us}}},
          {"Percent", {{"percent", total_us > 0 ? us / total_us * 100 : 0}}},
          {"Count", {{"count", 1}}},
          {"Device", {{"string", device_name(device)}}}};
}

OrderedJson call_of(const StepProfile& step, const std::string& name, double total_us) {
  OrderedJson row = row_of(name, step.median_us, step.device, total_us);
  std::vector<std::string> shapes;
  for (const StepTensor& tensor : joined(step.inputs, step.outputs))
    shapes.push_back(describe(tensor.type));
  row["Argument Shapes"] = {{"string", join(shapes, ", ")}};
  for (const auto& [key, value] : step.attributes) {
    if (key == "hash" || key.find("layout") != std::string::npos)
      row[key == "hash" ? "Hash" : key] = {{"string", value}};
  }
  return row;
}

/// For a TVM graph, a row for each operator node, those that do no work included.
OrderedJson calls_of(const Model& model, const Profile& profile) {
  if (!profile.grouped_by.empty())
    throw invalid("expected a profile of steps for TVM's formats, found one grouped by {}",
                  profile.grouped_by);
  OrderedJson calls = OrderedJson::array();
  const std::shared_ptr<const TvmGraph>& view = model.impl().file->tvm;
  if (!view) {
    for (const StepProfile& step : profile.steps)
      calls.push_back(call_of(step, step.name, profile.run.profiled_us));
    return calls;
  }
  const std::vector<const StepProfile*> steps = steps_by_node(model, *view, profile.steps);
  for (std::size_t id = 0; id < steps.size(); ++id) {
    if (view->nodes[id].index < 0) continue;
    const ResolvedNode& node = model.impl().graph().nodes[view->nodes[id].index];
    StepProfile idle;
    idle.device = node.op->compiled->device == CompiledFunction::kCuda ? "cuda" : "cpu";
    idle.outputs = {{"", view->nodes[id].outputs[0].type}};
    for (const TvmGraph::Node& other :
         steps[id] ? std::span<const TvmGraph::Node>() : view->nodes) {
      for (const TvmGraph::Entry& entry : other.outputs) {
        if (std::count(node.source->inputs.begin(), node.source->inputs.end(), entry.tensor) > 0)
          idle.inputs.push_back({"", entry.type});
      }
    }
    if (node.attrs().has("hash")) idle.attributes["hash"] = node.attrs().text("hash");
    calls.push_back(call_of(steps[id] ? *steps[id] : idle, node.op->name, profile.run.profiled_us));
  }
  return calls;
}

}  // namespace

Profile as_profile(const TimingReport& timing) {
  Profile profile;
  static_cast<ReportHeader&>(profile) = timing;
  profile.run.profiled_us = 0;
  for (const StepTiming& timed : timing) {
    StepProfile& step = profile.steps.emplace_back();
    static_cast<StepInfo&>(step) = timed;
    step.median_us = timed.median_us * static_cast<double>(timed.calls);
    profile.run.profiled_us += std::fmax(step.median_us, 0);
  }
  return profile;
}

std::string to_json(const Model& model, const Profile& profile) {
  OrderedJson totals = OrderedJson::object();
  for (const StepProfile& step : profile.steps) {
    totals[device_name(step.device)] =
        row_of("Total", profile.run.profiled_us, step.device, profile.run.profiled_us);
  }
  const OrderedJson configuration{{"Executor", {{"string", "Graph"}}},
                                  {"Number of threads", {{"count", profile.threads}}}};
  return format_json({{"calls", calls_of(model, profile)},
                      {"device_metrics", totals},
                      {"configuration", configuration}});
}

std::string to_csv(const Model& model, const Profile& profile) {
  const OrderedJson calls = calls_of(model, profile);
  std::set<std::string> fields;
  for (const OrderedJson& call : calls) {
    for (auto field = call.begin(); field != call.end(); ++field) fields.insert(field.key());
  }
  Cells titles;
  for (const std::string& field : fields) titles.push_back(csv_cell(field, false));
  std::string text = join(titles, ",") + "\n";
  for (const OrderedJson& call : calls) {
    Cells cells;
    for (const std::string& field : fields) {
      const OrderedJson value = call.contains(field) ? call[field].front() : OrderedJson();
      cells.push_back(value.is_string() ? csv_cell(value.get<std::string>(), false, true)
                      : value.is_null() ? ""
                                        : strf("{:g}", value.get<double>()));
    }
    text += join(cells, ",") + "\n";
  }
  return text;
}

}  // namespace opscope::tvm
