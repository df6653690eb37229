#include <nlohmann/json.hpp>

#include "formats/extensions.h"
#include "formats/json/text.h"
#include "terminal.h"

namespace opscope::command {
namespace {

std::string listing(const std::vector<VectorCase>& cases, bool as_json) {
  OrderedJson list;
  std::size_t width = 0;
  for (const VectorCase& each : cases) width = std::max(width, each.folder.string().size());
  std::string text;
  for (const VectorCase& each : cases) {
    text += strf("{:{}}  {} -> {}\n", each.folder, width, each.op, each.output);
    list.push_back({{"name", each.name},
                    {"op", each.op},
                    {"folder", each.folder.string()},
                    {"dtype", to_string(each.output.dtype)},
                    {"shape", each.output.shape},
                    {"warnings", each.warnings}});
    if (!each.node.empty()) list.back()["node"] = each.node;
  }
  return as_json ? format_json({{"cases", list}}) : text;
}

void choose_regenerated(const std::vector<std::string>& words, SpecVectorOptions& options) {
  for (const std::string& word : words) {
    if (word != "input" && word != "weights" && word != "biases" && word != "all")
      throw invalid("--regenerate: expected one of input, weights, biases, all, found '{}'", word);
    options.regenerate_input |= word == "input" || word == "all";
    options.regenerate_weights |= word == "weights" || word == "all";
    options.regenerate_biases |= word == "biases" || word == "all";
  }
}

}  // namespace

int vectors(CommandLine& line) {
  Setup setup;
  std::string folder;
  bool as_json = false;
  line.text("SPEC|MODEL", "", "A JSON spec of cases; with --node or --all, a model", setup.model,
            true);
  line.text("-o,--output", "DIR", "Each case gets a folder in this one", folder, true);
  line.choice("--format", {"table", "json"}, "Of the list of cases",
              [&](int index) { as_json = index == 1; });

  line.group("For a spec");
  SpecVectorOptions spec;
  std::vector<std::string> regenerated;
  line.list("--only", "GLOB", "Only cases that match; may repeat", spec.only);
  line.list("--regenerate", "input|weights|biases|all", "Draw new data; may repeat", regenerated);

  line.group("For a model");
  std::optional<NameOrIndex> node;
  NodeVectorOptions options;
  VectorArithmetic& arithmetic = options.arithmetic;
  std::string node_option;
  const auto choice = [&](const char* name, const std::vector<std::string>& choices,
                          const char* help, const std::function<void(int)>& take) {
    line.choice(name, choices, help, [&node_option, name, take](int index) {
      node_option = name;
      take(index);
    });
  };
  declare_node(line, "--node", "The node; a Relu or Clip brings the layer before it", node);
  bool all = false;
  line.flag("--all", "Every layer, each as a case of its own", all);
  line.text("--name", "NAME", "Of the case (the node's)", options.name);
  choice("--type", {"int8", "int16"}, "Of activations (int8)",
         [&](int i) { arithmetic.activation_bits = 8 << i; });
  choice("--weight-type", {"int8", "int4"}, "Of weights (int8)",
         [&](int i) { arithmetic.weight_bits = 8 >> i; });
  choice("--bias-type", {"int32", "int64"}, "Of bias and sums (int64 for int16)",
         [&](int i) { arithmetic.bias_bits = 32 << i; });
  choice("--weight-scales", {"tensor", "channel"}, "One scale, or one for each output channel",
         [&](int i) { arithmetic.per_channel = i == 1; });
  choice("--rounding", {"double", "single"}, "Of the multiplier and shift (double)",
         [&](int i) { arithmetic.rounding = static_cast<Rounding>(i); });
  setup.declare_running(line);
  setup.declare_loading(line);
  line.parse();
  check_folder_name(folder);
  choose_regenerated(regenerated, spec);
  spec.seed = setup.seed;

  std::vector<VectorCase> cases;
  if (node || all) {
    if (!regenerated.empty() || !spec.only.empty())
      throw invalid("--only and --regenerate are for a spec, not for {}", all ? "--all" : "--node");
    if (all && (node || !options.name.empty()))
      throw invalid("--node and --name are for one layer, not for --all");
    DebugExecutor executor = setup.prepare();
    cases = within(setup.model, [&] {
      return node ? std::vector{write_vectors(executor, *node, folder, options)}
                  : write_all_vectors(executor, folder, arithmetic);
    });
  } else {
    if (!options.name.empty()) node_option = "--name";
    for (const std::string& option : options_for_running(line, {"--seed"})) node_option = option;
    if (!node_option.empty())
      throw invalid("{} is for a model, and needs --node or --all", node_option);
    cases = write_vectors(setup.model, folder, spec);
  }
  for (const VectorCase& each : cases) {
    for (const std::string& warning : each.warnings)
      notice(strf("warning: {}: {}", each.name, warning));
  }
  print(listing(cases, as_json));
  return 0;
}

}  // namespace opscope::command
