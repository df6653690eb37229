// Rounds one tensor or one layer of a float model at a time, aside, and runs the rest.
#include "debug/numerics/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "debug/mixing/lowering.h"
#include "debug/mixing/trials.h"
#include "debug/numerics/quantizer.h"
#include "debug/samples/pooling.h"
#include "debug/samples/samples.h"

namespace opscope {
namespace {

/// How a tensor is rounded. With none of these, it gets 8 bits over its own range.
struct Rounding {
  std::optional<Coding> coding{};
  std::optional<StoredBias> bias{};  ///< As the quantized model has it.
  std::vector<ValueId> factors{};    ///< Of a bias that gets 32 bits at their scales' product.
};

using Candidates = std::map<std::string, Rounding>;

/// What a quantizer would take: the two factors of each product, and its bias.
Candidates operands_of_products(const Program& program) {
  const ResolvedGraph& graph = *program.graph;
  Candidates found;
  for (const ResolvedNode& node : graph.nodes) {
    const std::string& op = node.op->name;
    if (op != "Conv" && op != "ConvTranspose" && op != "MatMul" && op != "Gemm") continue;
    for (const int input : {0, 1}) found[graph.values[node.inputs[input]].name];
    if (node.inputs.size() > 2 && node.inputs[2] != kNone && program.constants[node.inputs[2]]) {
      found.emplace(graph.values[node.inputs[2]].name,
                    Rounding{.factors = {node.inputs[0], node.inputs[1]}});
    }
  }
  return found;
}

Candidates rounded_in(const Program& quantized, const ResolvedGraph& original) {
  Candidates found;
  for (const auto& entry : quantized_tensors(quantized, original))
    found[entry.first].coding = entry.second;
  for (const auto& entry : quantized_biases(quantized, original))
    found[entry.first].bias = entry.second;
  return found;
}

/// A row, and what has been measured for it so far.
struct Ranked {
  TensorSensitivity row;
  Tally own{};
  Tally harm{};
};

class TensorTrials {
 public:
  TensorTrials(DebugImpl& executor, std::optional<DType> dtype)
      : trial_(executor.model(), executor.target().options()), dtype_(dtype) {
    trial_.partial_run().allow_effects(false);
    trial_.take_weights(executor);
  }

  Expectation take(const std::string& name, const TensorMap& inputs) {
    for (const auto& [input, tensor] : inputs) trial_.set_input(input, tensor, true);
    return {name, inputs, outputs()};
  }

  void measure(ValueId id, const Rounding& how, const Expectation& sample, Ranked& ranked) {
    const ResolvedGraph& graph = trial_.graph();
    const Value& value = graph.values[id];
    const Tensor exact = trial_.partial_run().fetch(id).value.clone();
    const bool is_weight = is_constant(id);
    TensorSensitivity row{value.name, "", "", is_weight ? "weight" : "activation"};
    if (how.bias || !how.factors.empty()) row.kind = "bias";
    Tensor rounded;
    if (dtype_) {
      rounded = exact.cast(*dtype_).cast(exact.dtype());
    } else if (how.bias) {
      if (how.bias->values.shape() != exact.shape()) {
        throw invalid(
            "sensitivity: bias '{}': expected the shape {} in the quantized model, found {}",
            value.name, exact.shape(), how.bias->values.shape());
      }
      rounded = how.bias->values.cast(exact.dtype());
      row.scale = how.bias->level;
    } else {
      const Coding coding = how.coding            ? *how.coding
                            : how.factors.empty() ? Coding::spanning(exact, is_weight)
                                                  : bias_coding(how.factors);
      rounded = coding.decode(coding.encode(exact)).cast(exact.dtype());
      row.scale = coding.level();
    }
    const auto reads = [&](const ResolvedNode& node) {
      return std::count(node.inputs.begin(), node.inputs.end(), id) > 0;
    };
    const auto node = is_weight || value.producer == kNone
                          ? std::find_if(graph.nodes.begin(), graph.nodes.end(), reads)
                          : graph.nodes.begin() + value.producer;
    if (node != graph.nodes.end()) {
      row.node = node->name;
      row.op = node->op->name;
    }
    row.scale = std::max(row.scale, ranked.row.scale);
    ranked.row = std::move(row);
    ranked.own.add({sample.name, is_weight ? TensorMap() : sample.inputs, {exact}}, {rounded});

    substitute(id, rounded);
    ranked.harm.add(sample, outputs());
    if (value.producer == kNone) substitute(id, exact);
    trial_.use_replacements({});
  }

 private:
  bool is_constant(ValueId id) { return trial_.runner().program().constants[id] != nullptr; }

  Coding bias_coding(const std::vector<ValueId>& factors) {
    Coding coding{DType::kInt32};
    for (const ValueId id : factors)
      coding.scales[0] *=
          Coding::spanning(trial_.partial_run().fetch(id).value, is_constant(id)).scales[0];
    return coding;
  }

  void substitute(ValueId id, const Tensor& tensor) {
    const Value& value = trial_.graph().values[id];
    if (value.producer != kNone) return trial_.use_replacements({{id, tensor}});
    if (trial_.graph().constants.contains(id))
      return trial_.load_params({{value.name, tensor}}, true);
    trial_.set_input(value.name, tensor, true);
  }

  std::vector<Tensor> outputs() {
    trial_.run({.replay = true});
    std::vector<Tensor> all(trial_.graph().outputs.size());
    for (int i = 0; i < std::ssize(all); ++i) all[i] = trial_.output(i).clone();
    return all;
  }

  DebugImpl trial_;
  std::optional<DType> dtype_;
};

/// For 16 bits: every float32 weight and result that a run needs.
Candidates all_floats(const Program& program) {
  const ResolvedGraph& graph = *program.graph;
  Candidates found;
  for (const NodeId id : graph.order) {
    const ResolvedNode& node = graph.nodes[id];
    if (program.stage_of[id] < 0 || node.op->view) continue;
    for (const std::vector<ValueId>* ids : {&node.inputs, &node.outputs}) {
      for (const ValueId each : *ids) {
        if (each == kNone) continue;
        const Value& value = graph.values[each];
        const bool is_view = value.producer != kNone && graph.nodes[value.producer].op->view &&
                             !program.constants[each];
        if (value.dtype == DType::kFloat32 && !value.name.empty() && value.kind == ValueKind{} &&
            !is_view && !program.decides_shape[each])
          found[value.name];
      }
    }
  }
  return found;
}

std::vector<Ranked> rank_tensors(DebugImpl& executor, const SensitivityOptions& options,
                                 const Samples& samples) {
  const ResolvedGraph& graph = executor.graph();
  const Program& program = *executor.model().impl().program;
  Candidates candidates = options.dtype ? all_floats(program)
                          : options.quantized
                              ? rounded_in(*options.quantized->impl().program, graph)
                              : operands_of_products(program);
  std::erase_if(candidates, [&](const auto& entry) {
    return !is_float(graph.values[graph.by_name.at(entry.first)].dtype);
  });
  if (candidates.empty()) {
    throw invalid("sensitivity: found nothing to quantize: {}",
                  options.quantized ? "no quantized tensor has the name of one in the float model"
                                    : "the model has no float convolution or matrix product");
  }
  std::vector<Ranked> rows(candidates.size());
  TensorTrials trials(executor, options.dtype);
  for (int i = 0; i < samples.size(); ++i) {
    const Expectation sample = trials.take(samples.name(i), samples.load(i));
    int64_t at = 0;
    for (const auto& [name, rounding] : candidates) {
      if (options.progress)
        options.progress(i * std::ssize(rows) + at, samples.size() * std::ssize(rows));
      trials.measure(graph.by_name.at(name), rounding, sample, rows[at++]);
    }
  }
  return rows;
}

/// Each heavy layer as the only one in the low precision.
std::vector<Ranked> rank_layers(DebugImpl& executor, const SensitivityOptions& options,
                                const Samples& samples) {
  const Model& model = executor.model();
  const std::unique_ptr<Lowering> lowering =
      options.dtype ? lower_to_half(model, *options.dtype)
                    : lower_as_in(model, options.quantized ? *options.quantized
                                                           : with_rounded_factors(model));
  const std::vector<LowLayer>& layers = lowering->layers();
  std::vector<Ranked> rows(layers.size());
  const Restored all(layers.size(), true);
  GraphExecutor original(model, executor.target().options());
  for (int next = 0; next < samples.size();) {
    MixtureTrials trials(executor.target().options());
    const int first = next;
    for (; next < samples.size() && !trials.is_full(); ++next) {
      const TensorMap inputs = samples.load(next);
      trials.add({samples.name(next), inputs, outputs_for(original, inputs, model.outputs())});
    }
    trials.settle(lowering->build(all));
    for (int64_t i = 0, count = std::ssize(layers); i < count; ++i) {
      if (options.progress)
        options.progress(first * count + i * (next - first), samples.size() * count);
      const ResolvedNode& node = lowering->graph().nodes[layers[i].head];
      if (options.dtype && node.op->view) continue;
      Restored others = all;
      others[i] = false;
      rows[i].row = {node.source->outputs[0], node.name, node.op->name, "layer", kNotMeasured};
      for (const NodeId id : layers[i].nodes)
        rows[i].row.nodes.push_back(lowering->graph().nodes[id].name);
      trials.run(lowering->build(others), rows[i].harm);
    }
  }
  std::erase_if(rows, [](const Ranked& ranked) { return ranked.harm.empty(); });
  return rows;
}

Samples samples_for(DebugImpl& executor, const std::filesystem::path& data) {
  if (data.empty()) executor.check_inputs();
  TensorMap given;
  const std::vector<Tensor> values = executor.next_inputs();
  for (int i = 0; i < std::ssize(values); ++i) {
    if (values[i].defined()) given[executor.model().inputs()[i].name] = executor.input(i);
  }
  if (data.empty()) return Samples(given);
  Samples samples(data, executor.model().inputs());
  samples.share(given);
  return samples;
}

}  // namespace

bool is_quantized(const Model& model) { return is_quantized(model.impl().graph()); }

SensitivityReport rank_by_harm(DebugImpl& executor, const SensitivityOptions& options) {
  const ResolvedGraph& graph = executor.graph();
  if (is_quantized(graph))
    throw invalid(
        "sensitivity: expected a float model to quantize, found one that is quantized already; "
        "give its original too");
  if (options.quantized && !options.layers && !is_quantized(*options.quantized))
    throw invalid("sensitivity: expected one of the two models to be quantized, found neither");
  if (options.dtype && (options.quantized || !is_half(*options.dtype)))
    throw invalid("sensitivity: expected float16, bfloat16 or else a quantized model, found {}{}",
                  *options.dtype, options.quantized ? " and such a model" : "");
  const Samples samples = samples_for(executor, options.data);
  SensitivityReport report{executor.model().impl().source,
                           options.quantized ? options.quantized->impl().source : "",
                           {},
                           options.dtype};
  for (Ranked& ranked : (options.layers ? rank_layers : rank_tensors)(executor, options, samples)) {
    TensorSensitivity& row = report.tensors.emplace_back(std::move(ranked.row));
    const int worst = ranked.harm.worst();
    row.sqnr_db = ranked.own.sqnr_db();
    row.output = graph.values[graph.outputs[worst]].name;
    row.harm = ranked.harm.output(worst).error;
    row.harm.sqnr_db = ranked.harm.sqnr_db();
    if (!options.data.empty()) row.pooled = ranked.harm.output(worst).pool;
  }
  std::stable_sort(report.tensors.begin(), report.tensors.end(),
                   [](const auto& a, const auto& b) { return a.harm.sqnr_db < b.harm.sqnr_db; });
  DataSet data{options.data.string(), samples.size()};
  for (int i = 0; i < samples.size(); ++i) add_names(data.masks, Padding(samples.load(i)).names());
  if (!report.tensors.empty())
    data.worst_sample = report.tensors[0].pooled.value_or(Pooled()).worst_sample;
  if (!data.path.empty() || !data.masks.empty()) report.data = std::move(data);
  return report;
}

}  // namespace opscope
