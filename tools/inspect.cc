#include <algorithm>
#include <nlohmann/json.hpp>

#include "debug/reports/table.h"
#include "formats/json_tensor.h"
#include "terminal.h"

namespace opscope::command {
namespace {

std::int64_t element_total(const TensorInfo& weight) {
  std::int64_t count = 1;
  for (const Dim& dim : weight.shape.value_or(std::vector<Dim>{})) count *= dim.size;
  return count;
}

Table node_table(const Model& model) {
  Table table({{"index", true},
               {"node", false, 18},
               {"op"},
               {"inputs", false, 18},
               {"outputs", false, 14}});
  for (const NodeInfo& node : model.nodes()) {
    table.add_row({std::to_string(node.index), node.name, node.op, join(node.inputs, ", "),
                   join(node.outputs, ", ")});
  }
  return table;
}

std::string summary(const Model& model, int width) {
  std::string text;
  for (const TensorInfo& input : model.inputs())
    text += strf("Input   {}  {}\n", visible(input.name), to_string(input));
  for (const TensorInfo& output : model.outputs())
    text += strf("Output  {}  {}\n", visible(output.name), to_string(output));
  std::int64_t values = 0;
  std::int64_t bytes = 0;
  const std::vector<TensorInfo> weights = model.weights();
  for (const TensorInfo& weight : weights) {
    values += element_total(weight);
    bytes += element_total(weight) * static_cast<std::int64_t>(size_of(weight.dtype));
  }
  text += strf("Weights {}, {}, {}\n", count_of(weights.size(), "tensor"),
               count_of(values, "value"), format_bytes(bytes));

  std::map<std::string, int> counts;
  const std::vector<NodeInfo> nodes = model.nodes();
  for (const NodeInfo& node : nodes) ++counts[node.op];
  std::vector<std::string> ops = keys_of(counts);
  std::stable_sort(ops.begin(), ops.end(),
                   [&](const auto& a, const auto& b) { return counts[a] > counts[b]; });
  std::string line = strf("Nodes   {}{}", nodes.size(), ops.empty() ? "" : ":");
  for (const std::string& op : ops) {
    const std::string entry = strf(" {} {}{}", counts[op], op, &op == &ops.back() ? "" : ",");
    if (std::ssize(line + entry) > width) text += std::exchange(line, "       ") + "\n";
    line += entry;
  }
  return text + line + "\n\n";
}

OrderedJson model_json(const Model& model) {
  const auto list = [](const std::vector<TensorInfo>& infos) {
    OrderedJson result = OrderedJson::array();
    for (const TensorInfo& info : infos) result.push_back(info_to_json(info));
    return result;
  };
  OrderedJson nodes = OrderedJson::array();
  for (const NodeInfo& node : model.nodes()) {
    nodes.push_back({{"name", node.name},
                     {"op", node.op},
                     {"domain", node.domain},
                     {"inputs", node.inputs},
                     {"outputs", node.outputs},
                     {"index", node.index}});
  }
  return {{"inputs", list(model.inputs())},
          {"outputs", list(model.outputs())},
          {"weights", list(model.weights())},
          {"nodes", std::move(nodes)}};
}

struct Description {
  Model model;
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
      for (const char* key : {"memory", "steps", "elided"}) root[key] = planned[key];
    }
    return format_json(root);
  }
};

}  // namespace

int inspect(CommandLine& line) {
  Setup setup;
  Output output;
  bool plan = false;
  line.flag("--plan", "Show the steps, kernels and memory instead of the nodes", plan);
  output.declare(line);
  setup.declare(line);
  line.parse();
  Description description{setup.load_model()};
  if (plan) {
    DebugExecutor executor = setup.prepare(description.model);
    description.plan = within(setup.model, [&] { return executor.plan(); });
  }
  output.write_report(description);
  return 0;
}

}  // namespace opscope::command
