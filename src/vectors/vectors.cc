#include "opscope/vectors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "debug/debug_impl.h"
#include "formats/model_files.h"
#include "vectors/families.h"
#include "vectors/layer.h"
#include "vectors/node_view.h"
#include "vectors/spec_case.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

constexpr int kSpecVersion = 1;

void check_header(const JsonField& spec) {
  spec.expect_keys({"format", "version", "seed", "cases"});
  if (const auto format = spec.find("format"); format && format->text() != "opscope-vectors")
    throw format->expected("\"opscope-vectors\"");
  if (const auto version = spec.find("version"); version && version->integer() != kSpecVersion)
    throw version->expected(strf("{}, the newest that this opscope reads", kSpecVersion));
  if (const auto seed = spec.find("seed"); seed && seed->integer() < 0)
    throw seed->expected("0 or more");
}

/// In the spec's order.
std::vector<Json> cases_of(const JsonField& spec) {
  std::vector<Json> cases;
  std::map<std::string, std::string> names;  // By identifier.
  for (const JsonField& entry : spec.at("cases").elements()) {
    for (Json& member : expand_family(entry)) {
      try {
        const std::string name = JsonField(member).at("name").text();
        const auto [other, is_new] = names.emplace(c_identifier(name), name);
        if (!is_new)
          throw invalid("expected a new name, found '{}', which in C is '{}' like the earlier '{}'",
                        name, other->first, other->second);
        if (names.size() > kMostCases)
          throw invalid("expected at most {} cases, found more", kMostCases);
      } catch (const Error& error) {
        throw entry.locate(error);
      }
      cases.push_back(std::move(member));
    }
  }
  if (cases.empty()) throw spec.at("cases").expected("at least one case");
  return cases;
}

std::vector<Golden> goldens_of(std::string_view text, SpecContext context) {
  if (const auto kind = recognize_content(text))
    throw invalid("expected a JSON spec, found {}", *kind);
  const Json json = is_text(text) ? parse_json(text) : Json{{"nodes", 0}};
  if (json.contains("nodes"))
    throw invalid(
        "expected a JSON spec of cases; for a model, name a node with --node, or give --all");
  const JsonField spec(json);
  check_header(spec);
  const std::optional<JsonField> seed = spec.find("seed");
  context.seed = context.options.seed.value_or(seed ? seed->integer() : 0);

  const std::vector<Json> cases = cases_of(spec);
  const auto name_of = [](const Json& each) { return each["name"].get<std::string>(); };
  std::vector<bool> chosen(cases.size(), context.options.only.empty());
  for (const std::string& pattern : context.options.only) {
    std::vector<std::string> passed_over;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const std::string name = name_of(cases[i]);
      if (glob_matches(pattern, name) || glob_matches(pattern, c_identifier(name))) {
        chosen[i] = true;
      } else {
        passed_over.push_back(name);
      }
    }
    if (passed_over.size() == cases.size())
      throw invalid("expected a case that matches '{}', found {}", pattern,
                    quoted_list(passed_over));
  }
  std::vector<Golden> goldens;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (!chosen[i]) continue;
    goldens.push_back(within(strf("case '{}'", name_of(cases[i])),
                             [&] { return golden_from_spec(JsonField(cases[i]), context); }));
  }
  return goldens;
}

std::vector<VectorCase> write_cases(const std::vector<Golden>& goldens, const fs::path& folder) {
  if (folder.empty()) throw file_error("create the folder", folder, ENOENT);
  for (const Golden& golden : goldens) expect_replaceable(golden, folder / golden.name);
  std::vector<VectorCase> written;
  written.reserve(goldens.size());
  for (const Golden& golden : goldens) written.push_back(write_case(golden, folder / golden.name));
  return written;
}

Golden golden_of(const NodeView& view, const std::string& name,
                 const VectorArithmetic& arithmetic) {
  Golden golden{c_identifier(name), view.node().name};
  within(view.node().label(), [&] {
    if (view.node().op->domain == kTfliteDomain) {
      quantize_as_tflite(view, arithmetic, golden);
    } else if (!quantize_as_layer(view, arithmetic, golden)) {
      quantize_around(view, arithmetic.activation_bits, golden);
    }
  });
  return golden;
}

/// Not one that works only on weights or shapes, or that only codes another layer's tensor.
bool is_layer(const NodeView& view, int stage) {
  const ResolvedNode& node = view.node();
  return stage >= 0 && !node.has_side_effects && node.subgraphs.empty() &&
         !view.is_constant(node.outputs[0]) &&
         std::ranges::count(split("Identity QuantizeLinear DequantizeLinear checkpoint_load", ' '),
                            node.op->name) == 0;
}

/// Looking at a node's tensors must not save the graph's checkpoints.
class WithoutEffects {
 public:
  explicit WithoutEffects(DebugExecutor& executor)
      : partial_run_(DebugImpl::of(executor).partial_run()) {
    partial_run_.allow_effects(false);
  }
  WithoutEffects(const WithoutEffects&) = delete;
  WithoutEffects& operator=(const WithoutEffects&) = delete;
  ~WithoutEffects() { partial_run_.allow_effects(true); }

 private:
  PartialRun& partial_run_;
};

}  // namespace

std::vector<VectorCase> write_vectors(const fs::path& spec, const fs::path& folder,
                                      const SpecVectorOptions& options) {
  return guarded([&] {
    const Bytes content = map_file(spec);
    return write_cases(
        within(spec.string(),
               [&] { return goldens_of(content.view, {spec.parent_path(), folder, 0, options}); }),
        folder);
  });
}

VectorCase write_vectors(DebugExecutor& executor, const NameOrIndex& node, const fs::path& folder,
                         const NodeVectorOptions& options) {
  return guarded([&] {
    check_arithmetic(options.arithmetic);
    const WithoutEffects quiet(executor);
    const NodeView view(executor, find_node(executor.impl().graph(), node));
    return write_cases({golden_of(view, options.name.empty() ? view.node().name : options.name,
                                  options.arithmetic)},
                       folder)[0];
  });
}

std::vector<VectorCase> write_all_vectors(DebugExecutor& executor, const fs::path& folder,
                                          const VectorArithmetic& arithmetic) {
  return guarded([&] {
    check_arithmetic(arithmetic);
    const WithoutEffects quiet(executor);
    const ResolvedGraph& graph = executor.impl().graph();
    const std::size_t digits = std::to_string(graph.nodes.size() - 1).size();
    std::vector<Golden> goldens;
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const NodeView view(executor, id);
      if (is_layer(view, executor.impl().runner().program().stage_of[id]))
        goldens.push_back(
            golden_of(view, strf("layer{:0{}}_{}", id, digits, view.node().op->name), arithmetic));
    }
    if (goldens.empty()) throw invalid("expected a model with a layer to write, found none");
    return write_cases(goldens, folder);
  });
}

}  // namespace opscope
