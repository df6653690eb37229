#include "opscope/graph_view.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "debug/profiling/modules.h"
#include "executor/model_impl.h"
#include "formats/json/text.h"
#include "reports/page.h"
#include "reports/table.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// What is said of one node.
struct NodeMarks {
  enum Alert : std::uint8_t { kQuiet, kInherited, kAtFault };

  double value = kNotMeasured;
  Alert alert = kQuiet;
  int step = kNone;  ///< Shared by the nodes that are fused.
  std::vector<std::pair<std::string, std::string>> facts{};

  /// Of several outputs, calls or trips, the worst speaks for the node.
  void offer(NodeMarks other) {
    if (facts.empty() || std::pair(other.alert, other.value) > std::pair(alert, value))
      *this = std::move(other);
  }
};

std::string tensor_text(const NodeOutput& row) {
  return strf("{} {}{}", row.name, row.dtype, row.shape);
}

}  // namespace

struct GraphView::Impl {
  Impl(const Model& shown, const char* page_script, std::string page_report, const char* name)
      : model(shown),
        script(page_script),
        report(std::move(page_report)),
        measure(name),
        marks(graph().nodes.size()) {
    for (NodeId id = 0; id < std::ssize(marks); ++id) ids.emplace(graph().nodes[id].name, id);
  }

  const ResolvedGraph& graph() const { return model.impl().graph(); }

  /// Those of a subgraph's node are not drawn.
  NodeMarks& at(const std::string& node) {
    const auto found = ids.find(node);
    return found == ids.end() ? undrawn : marks[found->second];
  }

  /// The inputs and then the nodes, each with the numbers of those that it reads. A node that
  /// computes only on weights or shapes is left out, unless the report points at it.
  OrderedJson drawing() const {
    const ResolvedGraph& whole = graph();
    const std::vector<std::string> modules = modules_of(whole);
    std::vector<int> sources(whole.values.size(), kNone);
    OrderedJson nodes = OrderedJson::array();
    for (std::size_t i = 0; i < model.inputs().size(); ++i) {
      sources[whole.inputs[i]] = static_cast<int>(nodes.size());
      nodes.push_back(
          {{"name", model.inputs()[i].name},
           {"facts",
            OrderedJson::array({OrderedJson::array({"type", to_string(model.inputs()[i])})})}});
    }
    for (const NodeId id : whole.order) {
      const ResolvedNode& node = whole.nodes[id];
      const NodeMarks& own = marks[id];
      std::set<int> from;
      std::vector<std::string> inputs;
      for (const ValueId input : node.inputs) {
        if (input == kNone) continue;
        inputs.push_back(whole.values[input].name);
        if (sources[input] != kNone && !node.op->value) from.insert(sources[input]);
      }
      if (from.empty() && own.alert != NodeMarks::kAtFault && own.step == kNone &&
          node.name != finding)
        continue;
      std::vector<std::string> outputs;
      for (const ValueId output : node.outputs) {
        sources[output] = static_cast<int>(nodes.size());
        if (!whole.values[output].name.empty()) outputs.push_back(whole.values[output].name);
      }
      OrderedJson facts = OrderedJson::array();
      for (const auto& [key, text] : own.facts) facts.push_back(OrderedJson::array({key, text}));
      facts.push_back(OrderedJson::array({"reads", join(inputs, ", ")}));
      facts.push_back(OrderedJson::array({"writes", join(outputs, ", ")}));
      nodes.push_back({{"name", node.name},
                       {"op", node.op->name},
                       {"module", modules[id]},
                       {"from", from},
                       {"value", std::min(own.value, kLargest)},
                       {"alert", own.alert},
                       {"step", own.step},
                       {"facts", std::move(facts)}});
    }
    const std::size_t hidden = whole.order.size() + model.inputs().size() - nodes.size();
    return {{"measure", measure}, {"finding", finding}, {"hidden", hidden}, {"nodes", nodes}};
  }

  static constexpr double kLargest = 1e300;  ///< JSON has no infinity.

  Model model;
  std::string script;
  std::string report;
  std::string measure;  ///< What the values are.
  std::string finding;
  std::vector<NodeMarks> marks;
  NodeMarks undrawn;
  std::unordered_map<std::string, NodeId> ids;
};

GraphView::GraphView(const Model& model)
    : impl_(std::make_shared<Impl>(
          model, "model.js",
          format_json({{"model", model.impl().source}, {"warnings", OrderedJson::array()}}), "")) {}

GraphView::GraphView(const Model& model, const Profile& profile)
    : impl_(std::make_shared<Impl>(model, "profile.js", profile.to_json(), "time_us")) {
  const Profile& shown = profile.phases.empty() ? profile : profile.phases.back();
  std::unordered_map<std::string, double> parts_us;
  for (const StepProfile& step : shown.steps) {
    if (!step.parent.empty() && step.median_us > 0)
      parts_us[step.part_of.empty() ? step.parent : step.part_of] += step.median_us;
  }
  double longest_us = 0;
  for (int index = 0; index < std::ssize(shown.steps) && shown.grouped_by.empty(); ++index) {
    const StepProfile& step = shown.steps[index];
    if (step.nodes.empty() || !step.parent.empty()) continue;
    const double us = step.median_us + parts_us[step.name];
    const bool is_named = std::ranges::count(step.nodes, step.name) > 0;
    const std::string& main = is_named ? step.name : step.nodes[0];
    for (const std::string& node : step.nodes) {
      NodeMarks& marks = impl_->at(node);
      marks.step = index;
      marks.facts = {{"step", step.name}, {"time", format_time(us)}, {"kernel", step.kernel}};
      if (!step.bound.empty()) marks.facts.emplace_back("bound by", step.bound);
      if (step.winnable_us > 0) marks.facts.emplace_back("to win", format_time(step.winnable_us));
      if (!step.outputs.empty())
        marks.facts.emplace_back("result", to_string(step.outputs[0].type));
      for (const std::string& reason : step.declined) marks.facts.emplace_back("declined", reason);
    }
    impl_->at(main).value = us;
    if (us > longest_us) impl_->finding = main;
    longest_us = std::fmax(longest_us, us);
  }
}

GraphView::GraphView(const Model& model, const DiffReport& report)
    : impl_(std::make_shared<Impl>(model, "diff.js", report.to_json(), "relative_error")) {
  for (const TensorDiff& row : report.tensors) {
    NodeMarks marks{row.error.max_rel, row.verdict == "differs" || row.verdict == "unknown"
                                           ? NodeMarks::kAtFault
                                       : row.verdict == "inherited" ? NodeMarks::kInherited
                                                                    : NodeMarks::kQuiet};
    marks.facts = {{"verdict", row.verdict},
                   {"tensor", tensor_text(row)},
                   {"relative error", strf("{:.3g}", row.error.max_rel)},
                   {"SQNR", strf("{:.1f} dB", row.error.sqnr_db)}};
    if (row.own) marks.facts.emplace_back("its own error", strf("{:.3g}", row.own->max_rel));
    if (!row.note.empty()) marks.facts.emplace_back("note", row.note);
    impl_->at(row.node).offer(std::move(marks));
  }
  if (report.first_divergence) impl_->finding = report.first_divergence->node;
}

GraphView::GraphView(const Model& model, const CheckReport& report)
    : impl_(std::make_shared<Impl>(model, "check.js", report.to_json(), "magnitude")) {
  for (const TensorCheck& row : report.tensors) {
    const auto size = [](double bound) { return bound > kMasked ? std::abs(bound) : 0; };
    NodeMarks marks{std::max(size(row.stats.min), size(row.stats.max)),
                    row.origin == "created"     ? NodeMarks::kAtFault
                    : row.origin == "inherited" ? NodeMarks::kInherited
                                                : NodeMarks::kQuiet};
    marks.facts = {{"tensor", tensor_text(row)},
                   {"range", strf("{:.4g} to {:.4g}", row.stats.min, row.stats.max)}};
    if (!row.origin.empty()) {
      marks.facts.emplace_back("not finite", strf("{} and {}, {}", count_of(row.stats.infs, "Inf"),
                                                  count_of(row.stats.nans, "NaN"), row.origin));
    }
    impl_->at(row.node).offer(std::move(marks));
  }
  if (const auto& first = report.first_nonfinite ? report.first_nonfinite : report.first_bad_scale)
    impl_->finding = first->node;
}

std::string GraphView::to_html() const {
  return html_page(impl_->script, impl_->report, format_json(impl_->drawing()));
}

std::string GraphView::to_model_explorer() const {
  Json results = Json::object();
  for (const NodeId id : impl_->graph().order) {
    const NodeMarks& marks = impl_->marks[id];
    if (std::isnan(marks.value)) continue;
    Json& result = results[impl_->graph().nodes[id].name];
    result["value"] = std::min(marks.value, Impl::kLargest);
    if (marks.alert != NodeMarks::kQuiet)
      result["bgColor"] = marks.alert == NodeMarks::kAtFault ? "#f08080" : "#f3d27a";
  }
  const OrderedJson gradient{{{"stop", 0}, {"bgColor", "#ffffff"}},
                             {{"stop", 1}, {"bgColor", "#5b91ee"}}};
  return format_json({{"results", results}, {"gradient", gradient}});
}

std::string GraphView::to_netron() const {
  OrderedJson metrics = OrderedJson::array();
  OrderedJson metadata = OrderedJson::array();
  for (const NodeId id : impl_->graph().order) {
    const NodeMarks& marks = impl_->marks[id];
    const auto entry = [&](const std::string& name, const OrderedJson& value, const char* type) {
      return OrderedJson{{"kind", "node"},
                         {"target", impl_->graph().nodes[id].name},
                         {"name", name},
                         {"value", value},
                         {"type", type}};
    };
    if (!std::isnan(marks.value))
      metrics.push_back(entry(impl_->measure, std::min(marks.value, Impl::kLargest), "float64"));
    for (const auto& [key, text] : marks.facts) metadata.push_back(entry(key, text, "string"));
  }
  return format_json(
      {{"signature", "netron:attachment"}, {"metadata", metadata}, {"metrics", metrics}});
}

}  // namespace opscope
