// Rounds one tensor of a float model at a time, in an executor of its own, and runs the rest.
#include "debug/numerics/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "debug/numerics/quantizer.h"
#include "debug/numerics/tensor_error.h"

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

class Trials {
 public:
  explicit Trials(DebugImpl& executor) : trial_(executor.model(), executor.target().options()) {
    executor.check_inputs();
    trial_.partial_run().allow_effects(false);
    trial_.take_weights(executor);
    trial_.take_inputs(executor, [](const std::string& name) { return name; });
    expected_ = outputs();
  }

  TensorSensitivity measure(ValueId id, const Rounding& how) {
    const ResolvedGraph& graph = trial_.graph();
    const Value& value = graph.values[id];
    const Tensor exact = trial_.partial_run().fetch(id).value.clone();
    const bool is_weight = is_constant(id);
    TensorSensitivity row{value.name, "", "", is_weight ? "weight" : "activation"};
    if (how.bias || !how.factors.empty()) row.kind = "bias";
    Tensor rounded;
    if (how.bias) {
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
    row.sqnr_db = measure_error(rounded, exact, 0, false).error.sqnr_db;

    substitute(id, rounded);
    const std::vector<Tensor> found = outputs();
    if (value.producer == kNone) substitute(id, exact);
    trial_.use_replacements({});
    for (std::size_t i = 0; i < found.size(); ++i) {
      TensorError error{.max_abs = INFINITY, .sqnr_db = -INFINITY};
      if (found[i].shape() == expected_[i].shape())
        error = measure_error(found[i], expected_[i], 0, false).error;
      if (std::isinf(error.max_abs)) error.sqnr_db = -INFINITY;
      if (i > 0 && error.sqnr_db >= row.harm.sqnr_db) continue;
      row.output = graph.values[graph.outputs[i]].name;
      row.harm = error;
    }
    return row;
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
  std::vector<Tensor> expected_;
};

}  // namespace

bool is_quantized(const Model& model) { return is_quantized(model.impl().graph()); }

SensitivityReport rank_by_harm(DebugImpl& executor, const SensitivityOptions& options) {
  const ResolvedGraph& graph = executor.graph();
  if (is_quantized(graph))
    throw invalid(
        "sensitivity: expected a float model to quantize, found one that is quantized already; "
        "give its original too");
  if (options.quantized && !is_quantized(*options.quantized))
    throw invalid("sensitivity: expected one of the two models to be quantized, found neither");
  Candidates candidates = options.quantized
                              ? rounded_in(*options.quantized->impl().program, graph)
                              : operands_of_products(*executor.model().impl().program);
  std::erase_if(candidates, [&](const auto& entry) {
    return !is_float(graph.values[graph.by_name.at(entry.first)].dtype);
  });
  if (candidates.empty()) {
    throw invalid("sensitivity: found nothing to quantize: {}",
                  options.quantized ? "no quantized tensor has the name of one in the float model"
                                    : "the model has no float convolution or matrix product");
  }
  SensitivityReport report{executor.model().impl().source,
                           options.quantized ? options.quantized->impl().source : ""};
  Trials trials(executor);
  for (const auto& [name, rounding] : candidates) {
    if (options.progress) options.progress(std::ssize(report.tensors), std::ssize(candidates));
    report.tensors.push_back(trials.measure(graph.by_name.at(name), rounding));
  }
  std::stable_sort(report.tensors.begin(), report.tensors.end(),
                   [](const auto& a, const auto& b) { return a.harm.sqnr_db < b.harm.sqnr_db; });
  return report;
}

}  // namespace opscope
