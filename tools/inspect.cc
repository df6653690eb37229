#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "executor/outline.h"
#include "formats/json/tensor.h"
#include "graph/sequences.h"
#include "reports/table.h"
#include "terminal.h"

namespace opscope::command {
namespace {

/// "float32[N,3]", "sequence(float32[2])" or "string[1]".
std::string type_text(const Declaration& value) {
  const std::string tensor = to_string(static_cast<const TensorInfo&>(value));
  if (value.foreign_type.empty()) return type_name(value.kind, tensor);
  return value.foreign_type + (value.shape ? tensor.substr(tensor.find('[')) : "");
}

/// The names of the top graph's nodes that cannot run, or that hold one that cannot.
std::set<std::string> marked_nodes(const Outline& model) {
  std::set<std::string> names;
  for (const UnsupportedNode& node : model.unsupported) names.insert(node.outer);
  return names;
}

Table node_table(const Outline& model) {
  const std::set<std::string> marked = marked_nodes(model);
  Columns columns{
      {"index", true}, {"node", false, 18}, {"op"}, {"inputs", false, 18}, {"outputs", false, 14}};
  if (!marked.empty()) columns.push_back({"status"});
  Table table(columns);
  for (const NodeInfo& node : model.nodes) {
    Cells cells{std::to_string(node.index), node.name, node.op, join(node.inputs, ", "),
                join(node.outputs, ", ")};
    if (!marked.empty()) cells.emplace_back(marked.contains(node.name) ? "unsupported" : "");
    table.add_row(std::move(cells));
  }
  return table;
}

std::string weights_line(const Outline& model) {
  std::int64_t values = 0;
  std::int64_t bytes = 0;
  for (const StoredTensor& weight : model.weights) {
    const std::int64_t count = element_count(weight.type.shape);
    values += count;
    bytes += count * static_cast<std::int64_t>(size_of(weight.type.dtype));
  }
  const std::size_t others = model.foreign_weights.size();
  return strf("Weights {}, {}, {}{}\n", count_of(model.weights.size(), "tensor"),
              count_of(values, "value"), format_bytes(bytes),
              others == 0 ? "" : strf(", and {} more of unsupported types", others));
}

std::string op_counts(const Outline& model, int width) {
  std::map<std::string, int> counts;
  for (const NodeInfo& node : model.nodes) ++counts[visible(node.op)];
  std::vector<std::string> ops = keys_of(counts);
  std::stable_sort(ops.begin(), ops.end(),
                   [&](const auto& a, const auto& b) { return counts[a] > counts[b]; });
  std::string text;
  std::string line = strf("Nodes   {}{}", model.nodes.size(), ops.empty() ? "" : ":");
  for (const std::string& op : ops) {
    const std::string entry = strf(" {} {}{}", counts[op], op, &op == &ops.back() ? "" : ",");
    if (std::ssize(line + entry) > width) text += std::exchange(line, "       ") + "\n";
    line += entry;
  }
  return text + line + "\n";
}

/// A line for each op and reason.
std::string refusal_lines(const Outline& model, int width) {
  if (model.unsupported.empty())
    return wrapped("This model cannot run: " + visible(model.refusal), width);
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> groups;
  for (const UnsupportedNode& node : model.unsupported) {
    groups[{node.domain.empty() ? node.op : node.domain + "." + node.op, node.reason}].push_back(
        node.name);
  }
  std::string text = strf("This model cannot run. It has {}:\n",
                          count_of(model.unsupported.size(), "unsupported node"));
  for (const auto& [key, names] : groups) {
    const std::string which = names.size() == 1
                                  ? strf("node '{}'", names[0])
                                  : strf("{} nodes, first '{}'", names.size(), names[0]);
    text += wrapped(visible(strf("- {} ({}): {}", key.first, which, key.second)), width);
  }
  return text;
}

std::string summary(const Outline& model, int width) {
  std::string text;
  for (const Declaration& input : model.inputs)
    text += strf("Input   {}  {}\n", visible(input.name), visible(type_text(input)));
  for (const Declaration& output : model.outputs)
    text += strf("Output  {}  {}\n", visible(output.name), visible(type_text(output)));
  for (const Declaration& variable : model.state)
    text += strf("State   {}  {}\n", visible(variable.name), visible(type_text(variable)));
  text += weights_line(model) + op_counts(model, width) + "\n";
  return model.refusal.empty() ? text : text + refusal_lines(model, width) + "\n";
}

OrderedJson declarations_json(const std::vector<Declaration>& values) {
  OrderedJson list = OrderedJson::array();
  for (const Declaration& value : values) {
    OrderedJson object = info_to_json(value);
    if (value.kind.sequence) object["sequence"] = true;
    if (value.kind.optional) object["optional"] = true;
    if (!value.foreign_type.empty()) object["dtype"] = value.foreign_type;
    list.push_back(std::move(object));
  }
  return list;
}

OrderedJson model_json(const Outline& model) {
  OrderedJson weights = OrderedJson::array();
  for (const StoredTensor& weight : model.weights) {
    weights.push_back({{"name", weight.name},
                       {"dtype", to_string(weight.type.dtype)},
                       {"shape", weight.type.shape}});
    if (!weight.node.empty()) weights.back()["node"] = weight.node;
  }
  for (const OrderedJson& weight : declarations_json(model.foreign_weights))
    weights.push_back(weight);

  const std::set<std::string> marked = marked_nodes(model);
  OrderedJson nodes = OrderedJson::array();
  for (const NodeInfo& node : model.nodes) {
    nodes.push_back({{"name", node.name},
                     {"op", node.op},
                     {"domain", node.domain},
                     {"inputs", node.inputs},
                     {"outputs", node.outputs},
                     {"index", node.index},
                     {"supported", !marked.contains(node.name)}});
  }
  OrderedJson lacking = OrderedJson::array();
  for (const UnsupportedNode& node : model.unsupported) {
    lacking.push_back(
        {{"node", node.name}, {"op", node.op}, {"domain", node.domain}, {"reason", node.reason}});
  }
  return {{"inputs", declarations_json(model.inputs)},
          {"outputs", declarations_json(model.outputs)},
          {"state", declarations_json(model.state)},
          {"weights", std::move(weights)},
          {"nodes", std::move(nodes)},
          {"unsupported", std::move(lacking)},
          {"refusal", model.refusal.empty() ? OrderedJson() : OrderedJson(model.refusal)}};
}

struct Description {
  Outline model;
  std::optional<PlanReport> plan{};

  std::string to_table(const TableOptions& options) const {
    return summary(model, options.width) +
           (plan ? plan->to_table(options)
                 : node_table(model).to_text(options.width, options.max_rows));
  }

  std::string to_csv() const { return plan ? plan->to_csv() : node_table(model).to_csv(); }

  std::string to_json() const {
    OrderedJson root = model_json(model);
    if (plan) {
      const OrderedJson planned = OrderedJson::parse(plan->to_json());
      for (const char* key : {"options", "seed", "memory", "steps", "elided"})
        root[key] = planned.value(key, OrderedJson());
    }
    return format_json(root);
  }
};

Outline read_outline(const Setup& setup) try {
  return outline_of(setup.load_model());
} catch (const Error& error) {
  std::optional<Outline> outline = outline_of_refused(setup.model, error);
  if (!outline) throw;
  return std::move(*outline);
}

Description with_plan(const Setup& setup) {
  const Model model = setup.load_model();
  DebugExecutor executor = setup.prepare(model);
  PlanReport plan = within(setup.model, [&] { return executor.plan(); });
  plan.seed = setup.seed_used;
  return {outline_of(model), std::move(plan)};
}

}  // namespace

int inspect(CommandLine& line) {
  Setup setup;
  Output output;
  bool plan = false;
  line.flag("--plan", "Show the steps, kernels and memory instead of the nodes", plan);
  output.declare(line, {"html"});
  setup.declare(line);
  line.parse();
  if (!plan)
    warn_of_ignored(line, "inspect without --plan", {"--params", "--lib", "--allow-native"});
  if (output.shows_graph()) {
    if (plan)
      throw invalid("--plan: expected the format table, json or csv; a profile's page has steps");
    output.write_graph(GraphView(setup.load_model()));
    return 0;
  }
  setup.only_plans = setup.save_inputs.empty() && setup.executor.device == "cpu";
  output.write_report(plan ? with_plan(setup) : Description{read_outline(setup)});
  return 0;
}

}  // namespace opscope::command
