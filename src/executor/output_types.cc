// Shape inference works on numbers, so symbolic dimensions are tried at two sets of sizes: an
// output dimension that stays put is fixed, and one that follows a symbol is that symbol.
#include <algorithm>
#include <set>

#include "executor/model_impl.h"
#include "graph/dim_formula.h"
#include "planner/bound_stage.h"
#include "planner/folding.h"

namespace opscope {
namespace {

struct Trial {
  std::map<std::string, int64_t> sizes;
  std::vector<std::optional<Shape>> outputs;
};

/// Gives the open dimensions the sizes first, first + step, and so on. A formula has the size of
/// its terms, if one of those is a dimension by itself; "batch-size" is only a name.
Trial try_sizes(const Program& program, const std::vector<TensorInfo>& inputs, int64_t first,
                int64_t step) {
  const ResolvedGraph& graph = *program.graph;
  Trial trial;
  const auto size_for = [&](const std::string& key) {
    return trial.sizes.emplace(key, first + step * std::ssize(trial.sizes)).first->second;
  };
  const auto term = [&](const std::string& name) { return static_cast<double>(size_for(name)); };
  std::set<std::string> symbols;
  for (const TensorInfo& input : inputs) {
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>{})) symbols.insert(dim.symbol);
  }
  std::unordered_map<ValueId, Operand> known;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<std::vector<Dim>>& dims = inputs[i].shape;
    if (!dims) continue;
    Operand& operand = known[graph.inputs[i]] = {true, inputs[i].dtype, {}, {}, {}};
    for (const Dim& dim : *dims) {
      // Unnamed dimensions on the same axis are most often equal.
      const std::string key = dim.symbol.empty() ? strf("?{}", operand.shape.size()) : dim.symbol;
      const std::vector<std::string> terms = terms_of(key);
      const auto is_symbol = [&](const std::string& name) { return symbols.contains(name); };
      if (std::any_of(terms.begin(), terms.end(), is_symbol)) {
        if (const std::optional<int64_t> size = evaluate_formula(key, term))
          trial.sizes.emplace(key, *size);
      }
      operand.shape.push_back(dim.size >= 0 ? dim.size : size_for(key));
    }
    within(strf("input '{}'", inputs[i].name), [&] { element_count(operand.shape); });
  }
  std::vector<Operand> operands;
  for (const ValueId id : program.stages[0].inputs) operands.push_back(known[id]);
  const BoundStage stage(program, 0, operands);
  for (const ValueId id : graph.outputs) {
    const Operand* output = known[id].present ? &known[id] : stage.find(id);
    trial.outputs.push_back(output ? std::optional(output->shape) : std::nullopt);
  }
  return trial;
}

std::optional<std::vector<Dim>> combine(const Trial& a, const Trial& b, std::size_t output) {
  const std::optional<Shape>& first = a.outputs[output];
  const std::optional<Shape>& second = b.outputs[output];
  if (!first || !second || first->size() != second->size()) return std::nullopt;
  std::vector<Dim> dims(first->size());
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if ((*first)[axis] == (*second)[axis]) dims[axis].size = (*first)[axis];
    for (const auto& [symbol, size] : a.sizes) {
      if (size == (*first)[axis] && b.sizes.at(symbol) == (*second)[axis] && symbol[0] != '?') {
        dims[axis] = {.symbol = symbol};
      }
    }
  }
  return dims;
}

/// Whether the error stays when each open dimension has a size of its own, as those of one name
/// may.
bool fails_with_unequal_sizes(const Program& program, std::vector<TensorInfo> inputs,
                              const ShapeError& error) try {
  int count = 0;
  for (TensorInfo& input : inputs) {
    if (!input.shape) continue;
    for (Dim& dim : *input.shape) dim.symbol = strf("?{}", count++);
  }
  try_sizes(program, inputs, 2, 1);
  return false;
} catch (const ShapeError& other) {
  return other.node != error.node || other.reason == error.reason;
} catch (const Error&) {
  return true;
}

/// Up to two trials that work.
std::vector<Trial> run_trials(const Program& program, const std::vector<TensorInfo>& inputs) {
  constexpr std::array<std::pair<int64_t, int64_t>, 4> kSizes{{{64, 32}, {96, 32}, {2, 1}, {3, 1}}};
  bool symbolic = false;
  for (const TensorInfo& input : inputs) {
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>{})) symbolic |= dim.size < 0;
  }
  if (!symbolic) return std::vector<Trial>(2, try_sizes(program, inputs, 0, 0));

  std::vector<Trial> trials;
  std::map<std::pair<NodeId, std::string>, std::size_t> failures;
  for (const auto& [first, step] : kSizes) {
    try {
      if (trials.size() < 2) trials.push_back(try_sizes(program, inputs, first, step));
    } catch (const ShapeError& error) {
      if (++failures[{error.node, error.reason}] < kSizes.size() ||
          !fails_with_unequal_sizes(program, inputs, error))
        continue;
      throw Error(error.code(), program.graph->nodes[error.node].label() + ": " + error.reason);
    } catch (const Error&) {
      continue;  // Folding failed for these sizes, which the user has not asked for.
    }
  }
  return trials;
}

}  // namespace

std::vector<TensorInfo> infer_outputs(const Program& program,
                                      const std::vector<TensorInfo>& inputs) {
  const ResolvedGraph& graph = *program.graph;
  const std::vector<Trial> trials = run_trials(program, inputs);
  std::map<std::string, const Declaration*> declared;
  for (const Declaration& each : graph.source->value_info) {
    if (each.shape) declared[each.name] = &each;
  }
  std::vector<TensorInfo> outputs;
  for (const ValueId id : graph.outputs) {
    TensorInfo info{graph.values[id].name, graph.values[id].dtype};
    if (trials.size() == 2) info.shape = combine(trials[0], trials[1], outputs.size());
    const bool certain = info.shape && trials[0].sizes.empty();
    if (!certain && declared.contains(info.name)) info.shape = declared[info.name]->shape;
    if (graph.values[id].kind.sequence) info.shape = std::vector<Dim>(1);
    if (graph.values[id].holds_shapes) info.shape = std::vector<Dim>(2);
    outputs.push_back(std::move(info));
  }
  return outputs;
}

}  // namespace opscope
