#include "opscope/inputs.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "executor/input_tools.h"
#include "executor/model_impl.h"
#include "executor/state/start.h"
#include "graph/dim_formula.h"
#include "graph/dims.h"
#include "graph/sequences.h"
#include "planner/bound_stage.h"
#include "runtime/elements.h"
#include "runtime/random.h"

namespace opscope {
namespace {

const TensorInfo& input_named(const Model& model, const std::string& name) {
  return model.inputs()[input_index(model, name)];
}

void add_once(std::vector<std::string>& list, const std::string& text) {
  if (!text.empty() && std::count(list.begin(), list.end(), text) == 0) list.push_back(text);
}

/// The names of an input's dimensions, and the terms of those that are formulas.
std::vector<std::string> symbols_of(const TensorInfo& input) {
  std::vector<std::string> symbols;
  for (const Dim& dim : input.shape.value_or(std::vector<Dim>{})) {
    add_once(symbols, dim.symbol);
    for (const std::string& term : terms_of(dim.symbol)) add_once(symbols, term);
  }
  return symbols;
}

DimBindings bind_dims(const Model& model, const std::map<std::string, Shape>& shapes,
                      const std::map<std::string, int64_t>& dims) {
  DimBindings bindings;
  for (const auto& [name, shape] : shapes) bindings.bind(input_named(model, name), shape);
  std::vector<std::string> symbols;
  std::set<std::string> listed;
  std::set<std::string> still_needed;
  for (const TensorInfo& input : model.inputs()) {
    for (const std::string& symbol : symbols_of(input)) {
      if (listed.insert(symbol).second) symbols.push_back(symbol);
      if (!shapes.contains(input.name)) still_needed.insert(symbol);
    }
  }
  for (const auto& [symbol, size] : dims) {
    if (!listed.contains(symbol)) {
      throw invalid("expected one of the model's dimensions ({}), found '{}'", quoted_list(symbols),
                    symbol);
    }
    if (size < 0) throw invalid("dimension '{}': expected a size, found {}", symbol, size);
    bindings.set(symbol, size);
    if (!still_needed.contains(symbol)) bindings.check_set(symbol);
  }
  bindings.solve();
  for (const auto& [symbol, size] : model.impl().file->default_dims) {
    if (still_needed.contains(symbol) && bindings.size_of({-1, symbol}, 0) < 0)
      bindings.set(symbol, size);
  }
  return bindings;
}

/// The option that gives a name its size, as a shell would need it.
std::string dim_flag(const std::string& symbol) {
  const bool plain = symbol.find_first_of(" *()?") == std::string::npos;
  return strf(plain ? "--dim {}=SIZE" : "--dim '{}=SIZE'", symbol);
}

/// Gives each optional input that is left out the shapes of an absent one, and returns their names.
std::set<std::string> leave_out_optionals(const Model& model,
                                          std::map<std::string, Shape>& shapes) {
  std::set<std::string> names;
  const ResolvedGraph& graph = model.impl().graph();
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string& name = graph.values[graph.inputs[i]].name;
    if (const Tensor absent = absent_input(graph, i); absent.defined()) {
      if (shapes.emplace(name, absent.shape()).second) names.insert(name);
    }
  }
  return names;
}

/// The shapes that are given, by a tensor or by an option.
std::map<std::string, Shape> given_shapes(const Model& model, const TensorMap& given,
                                          const GenerateOptions& options) {
  std::map<std::string, Shape> shapes = options.shapes;
  for (const auto& [name, shape] : shapes) {
    const TensorInfo& input = input_named(model, name);
    check_fits(input, {input.dtype, shape}, "input");
  }
  for (const auto& [name, tensor] : given) {
    const TensorInfo& input = input_named(model, name);
    if (tensor.shape() != absent_shape()) check_fits(input, tensor.type(), "input");
    if (const Shape& asked = shapes.emplace(name, tensor.shape()).first->second;
        asked != tensor.shape()) {
      throw invalid("input '{}': expected the shape asked for, {}, found {}", name, asked,
                    tensor.shape());
    }
  }
  return shapes;
}

/// Gives every other input a shape too.
void complete_shapes(const Model& model, std::map<std::string, Shape>& shapes,
                     const DimBindings& bindings) {
  std::vector<std::string> open_inputs;
  std::vector<std::string> flags;
  for (const TensorInfo& input : model.inputs()) {
    if (shapes.contains(input.name)) continue;
    Shape& shape = shapes[input.name];
    std::vector<std::string> needed;
    bool unnamed = !input.shape;
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>{})) {
      shape.push_back(bindings.size_of(dim, shape.size()));
      unnamed |= shape.back() < 0 && dim.symbol.empty();
      if (shape.back() >= 0) continue;
      for (const std::string& name : bindings.open_names(dim.symbol))
        needed.push_back(dim_flag(name));
    }
    if (unnamed) needed = {strf("--shape {}=SIZExSIZE...", input.name)};
    if (!needed.empty()) open_inputs.push_back(strf("'{}' {}", input.name, to_string(input)));
    for (const std::string& flag : needed) add_once(flags, flag);
  }
  if (flags.empty()) return;
  throw invalid(
      "expected sizes for input {}, found none; give {} (or --shape, or an input file)",
      open_inputs.size() > 6
          ? strf("{} and {} more", join({open_inputs.begin(), open_inputs.begin() + 4}, ", "),
                 open_inputs.size() - 4)
          : join(open_inputs, ", "),
      join(flags, " "));
}

/// For each integer value that is used as an index, the least size that it indexes. One that goes
/// through arithmetic first has no known range, so it keeps to 0 and 1.
std::unordered_map<ValueId, int64_t> index_bounds(const Model& model,
                                                  const std::map<std::string, Shape>& shapes) {
  const Program& program = *model.impl().program;
  const ResolvedGraph& graph = *program.graph;
  std::vector<Operand> operands;
  for (const ValueId id : program.stages[0].inputs) {
    operands.push_back({true, graph.values[id].dtype, shapes.at(graph.values[id].name), {}, {}});
  }
  const BoundStage stage(program, 0, operands);

  std::unordered_map<ValueId, int64_t> bounds;
  const auto limit = [&](ValueId id, int64_t bound) {
    if (id == kNone || is_float(graph.values[id].dtype)) return;
    int64_t& known = bounds.emplace(id, bound).first->second;
    known = std::min(known, bound);
  };
  for (auto id = graph.order.rbegin(); id != graph.order.rend(); ++id) {
    const ResolvedNode& node = graph.nodes[*id];
    const std::string op = node.op->custom ? "" : node.op->name;
    const bool gathers = op.starts_with("Gather");
    if (op == "EmbedLayerNormalization") {
      for (const auto& [indices, table] : {std::pair(0, 2), std::pair(1, 4)}) {
        const Operand* rows =
            node.inputs[table] == kNone ? nullptr : stage.find(node.inputs[table]);
        if (rows && !rows->shape.empty()) limit(node.inputs[indices], rows->shape[0]);
      }
    }
    if (op.starts_with("Scatter") || op.ends_with("Loss")) limit(node.inputs[1], 1);
    if (gathers) {
      const Operand* data = stage.find(node.inputs[0]);
      int64_t size = 1;
      if (data && !data->shape.empty()) {
        size = op == "GatherND"
                   ? *std::min_element(data->shape.begin(), data->shape.end())
                   : data->shape[normalize_axis(
                         node.attrs().integer_or(
                             node.op->takes("gather_axis") ? "gather_axis" : "axis", 0),
                         rank_of(data->shape))];
      }
      limit(node.inputs[1], size);
    }
    for (const ValueId output : node.outputs) {
      if (!bounds.contains(output) || node.op->value) continue;
      const int64_t bound = bounds[output];
      if (node.op->view || gathers || op == "Cast") {
        limit(node.inputs[0], bound);
        continue;
      }
      for (const ValueId input : node.inputs)
        limit(input, op == "Concat" ? bound : std::min<int64_t>(bound, 2));
    }
  }
  return bounds;
}

Tensor generate(const TensorInfo& input, const Shape& shape, std::optional<int64_t> bound,
                std::uint64_t seed) {
  const std::string name = lower_case(input.name);
  const auto named = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  const bool whole = !is_float(input.dtype);
  Random random(seed, input.name);
  std::function<double(int64_t)> value = [&](int64_t) { return 1 + random.below(9); };
  if (named("mask") || input.dtype == DType::kBool) {
    value = [](int64_t) { return 1; };
  } else if (whole && (named("token_type") || named("segment"))) {
    value = [](int64_t) { return 0; };
  } else if (whole && named("position") && !shape.empty()) {
    const int64_t period = std::max<int64_t>(std::min(shape.back(), bound.value_or(INT64_MAX)), 1);
    value = [&shape, period](int64_t i) { return i % shape.back() % period; };
  } else if (bound || input.dtype == DType::kUInt8) {
    const int64_t fits = size_of(input.dtype) < 4
                             ? int64_t{1}
                                   << (8 * size_of(input.dtype) - (is_signed(input.dtype) ? 1 : 0))
                             : INT32_MAX;
    value = [&random, top = std::min(bound.value_or(fits), fits)](int64_t) {
      return random.below(top);
    };
  } else if (!whole) {
    value = [&](int64_t) { return random.normal(); };
  }
  Tensor tensor(input.dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i)
    store_element(input.dtype, tensor.raw_data(), i, value(i));
  return tensor;
}

TensorMap missing_inputs(const Model& model, const TensorMap& given, const GenerateOptions& options,
                         bool with_values) {
  return guarded([&] {
    std::map<std::string, Shape> shapes = given_shapes(model, given, options);
    const std::set<std::string> left_out = leave_out_optionals(model, shapes);
    const ResolvedGraph& graph = model.impl().graph();
    for (const ValueId id : graph.inputs) {
      const std::string& name = graph.values[id].name;
      if (!graph.values[id].kind.sequence || left_out.contains(name) ||
          (given.contains(name) && given.contains(shapes_name(name))))
        continue;
      throw invalid(
          "input '{}' is a sequence, so it cannot be generated; expected its tensors (-i {}.0=FILE "
          "-i {}.1=FILE and so on)",
          name, name, name);
    }
    const StateStart start(model, options);
    const DimBindings bindings = bind_dims(model, shapes, options.dims);
    start.add_shapes(shapes,
                     [&](const Dim& dim, std::size_t axis) { return bindings.size_of(dim, axis); });
    complete_shapes(model, shapes, bindings);
    TensorMap made;
    if (given.size() + left_out.size() == model.inputs().size()) return made;
    const std::unordered_map<ValueId, int64_t> bounds =
        with_values ? index_bounds(model, shapes) : std::unordered_map<ValueId, int64_t>();
    for (const TensorInfo& input : model.inputs()) {
      if (given.contains(input.name) || left_out.contains(input.name)) continue;
      const ValueId id = graph.by_name.at(input.name);
      if (model.impl().program->decides_shape[id]) {
        throw invalid(
            "input '{}' decides shapes, so it cannot be generated; expected a value for it (-i "
            "{}=FILE)",
            input.name, input.name);
      }
      const auto bound = bounds.find(id);
      const Shape& shape = shapes.at(input.name);
      made[input.name] =
          with_values
              ? generate(input, shape,
                         bound == bounds.end() ? std::nullopt : std::optional(bound->second),
                         options.seed)
              : untouched_zeros(input.dtype, shape);
    }
    start.replace_values(given, made);
    return made;
  });
}

}  // namespace

TensorMap generate_inputs(const Model& model, const TensorMap& given,
                          const GenerateOptions& options) {
  return missing_inputs(model, given, options, true);
}

Tensor untouched_zeros(DType dtype, const Shape& shape) {
  const auto bytes = static_cast<std::size_t>(byte_count({dtype, shape}));
  const std::shared_ptr<void> block(std::calloc(std::max<std::size_t>(bytes, 1), 1), std::free);
  return block ? Tensor::borrow(dtype, shape, block.get(), block) : Tensor(dtype, shape);
}

void complete_inputs(const Model& model, const std::vector<int>& which,
                     const GenerateOptions& options, std::vector<Tensor>& inputs) {
  TensorMap given;
  std::vector<std::string> missing;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const TensorInfo& info = model.inputs()[i];
    if (inputs[i].defined()) {
      given[info.name] = inputs[i];
    } else if (std::ranges::count(which, i) == 0 &&
               !absent_input(model.impl().graph(), i).defined()) {
      missing.push_back(strf("'{}' {}", info.name, to_string(info)));
    }
  }
  if (!missing.empty())
    throw invalid("expected a value for input {}, found none", join(missing, ", "));
  if (given.size() == inputs.size()) return;
  for (const auto& [name, tensor] : missing_inputs(model, given, options, false))
    inputs[input_index(model, name)] = tensor;
}

TensorMap inputs_for_planning(const Model& model, const TensorMap& given,
                              const GenerateOptions& options) {
  const Program& program = *model.impl().program;
  return missing_inputs(model, given, options,
                        program.stages.size() > 1 || !program.subprograms.empty());
}

}  // namespace opscope
