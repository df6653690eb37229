#include <algorithm>

#include "executor/model_impl.h"
#include "executor/tvm_loading.h"
#include "formats/model_files.h"
#include "formats/model_folder.h"
#include "formats/tensor_formats.h"
#include "graph/dims.h"
#include "graph/ops/definitions.h"
#include "graph/sequences.h"
#include "runtime/limits.h"
#include "runtime/log.h"

namespace opscope {
namespace {

std::vector<TensorInfo> weights_of(const Graph& graph) {
  std::vector<TensorInfo> weights;
  weights.reserve(graph.constants.size());
  for (const auto& [name, tensor] : graph.constants)
    weights.push_back(info_of(name, tensor.type()));
  return weights;
}

/// A file that supplies missing weights may hold other tensors too, as a checkpoint does. In one
/// that only replaces weights, an unknown name is a mistake.
void apply_params(Graph& graph, TensorMap params) {
  std::vector<TensorInfo> known = weights_of(graph);
  for (const Declaration& input : graph.inputs) {
    if (!graph.constants.contains(input.name)) known.push_back(input);
  }
  const std::vector<std::string> missing = free_names(graph);
  TensorMap supplied;
  for (const std::string& name : missing) {
    if (auto entry = params.extract(name)) supplied.insert(std::move(entry));
  }
  if (supplied.size() < missing.size()) {
    const std::string& name = *std::find_if(
        missing.begin(), missing.end(), [&](const auto& each) { return !supplied.contains(each); });
    throw invalid("expected the weight '{}', found {}", name, quoted_list(keys_of(params)));
  }
  for (const TensorInfo& weight : known) {
    if (!params.contains(weight.name) || missing.empty()) continue;
    check_fits(weight, params[weight.name].type(), "weight");
    supplied.insert(params.extract(weight.name));
  }
  if (missing.empty()) check_params(params, known);
  for (const auto& [name, tensor] : missing.empty() ? params : supplied)
    graph.constants[name] = tensor;
}

/// In a TVM graph, any placeholder may be a weight.
void apply_callback(Graph& graph, const std::function<Tensor(const std::string&)>& supply,
                    bool inputs_too) {
  for (auto& [name, stored] : graph.constants) {
    const Tensor linked = supply(name);
    if (!linked.defined()) continue;
    check_fits(info_of(name, stored.type()), linked.type(), "weight");
    stored = linked;
  }
  std::vector<std::string> open = free_names(graph);
  for (const Declaration& input : graph.inputs) {
    if (inputs_too && !graph.constants.contains(input.name)) open.push_back(input.name);
  }
  for (const std::string& name : open) {
    if (const Tensor linked = supply(name); linked.defined()) graph.constants[name] = linked;
  }
}

void add_input(Model::Impl& model, const Declaration& input) {
  for (TensorInfo& tensor : tensors_of(input, input.kind))
    model.inputs.push_back(std::move(tensor));
}

std::shared_ptr<const Model::Impl> build(const Bytes& content, const std::filesystem::path& path,
                                         const LoadOptions& options) {
  auto model = std::make_shared<Model::Impl>();
  model->source = path.string();
  if (!path.empty()) model->config = config_beside(path);
  const auto in_model = [&](const auto& work) {
    path.empty() ? guarded(work) : within(model->source, work);
  };
  auto file = std::make_shared<GraphFile>();
  in_model([&] {
    *file = read_model(content, path, options);
    if (options.weights) apply_callback(file->graph, options.weights, file->tvm != nullptr);
  });
  if (!options.params.empty()) {
    TensorMap params = map_tensors(options.params);
    within(options.params.string(), [&] {
      file->tvm ? apply_tvm_params(*file, params) : apply_params(file->graph, std::move(params));
    });
  }
  in_model([&] {
    for (const Declaration& input : file->graph.inputs) {
      if (input.shape && std::ssize(*input.shape) > limits().rank)
        throw_over_limit(&Limits::rank,
                         strf("input '{}' of rank {}", input.name, input.shape->size()));
      const auto stored = file->graph.constants.find(input.name);
      if (stored == file->graph.constants.end()) {
        add_input(*model, input);
      } else {
        check_fits(input, stored->second.type(), "weight");
      }
    }
    model->program = compile(resolve(file));
    model->outputs = infer_outputs(*model->program, model->inputs);
  });
  model->file = std::move(file);
  return model;
}

}  // namespace

TensorInfo info_of(const std::string& name, const TensorType& type) {
  std::vector<Dim> dims;
  dims.reserve(type.shape.size());
  for (const int64_t size : type.shape) dims.push_back({size});
  return {name, type.dtype, dims};
}

Tensor absent_input(const ResolvedGraph& graph, std::size_t index) {
  const Value& input = graph.values[graph.inputs[index]];
  if (input.kind.optional) return {input.dtype, absent_shape()};
  if (input.holds_shapes && graph.values[graph.inputs[index - 1]].kind.optional)
    return {input.dtype, {0, 0}};
  return {};
}

void check_params(const TensorMap& params, const std::vector<TensorInfo>& weights) {
  std::map<std::string, const TensorInfo*> by_name;
  for (const TensorInfo& weight : weights) by_name[weight.name] = &weight;
  const auto expected = [&] {
    constexpr std::size_t kMostShown = 4;
    std::vector<std::string> shown;
    for (std::size_t i = 0; i < std::min(weights.size(), kMostShown); ++i) {
      shown.push_back(strf("'{}' {}", weights[i].name, to_string(weights[i])));
    }
    if (weights.size() > kMostShown) shown.push_back(strf("{} more", weights.size() - kMostShown));
    return strf("expected the model's weights ({})", join(shown, ", "));
  };
  if (params.empty()) throw invalid("{}, found no tensors", expected());
  for (const auto& [name, tensor] : params) {
    const auto weight = by_name.find(name);
    if (weight == by_name.end()) {
      throw invalid("{}, found {}{}", expected(),
                    name.empty() ? "an unnamed tensor" : "'" + name + "'",
                    did_you_mean(name, keys_of(by_name)));
    }
    if (!tensor.defined())
      throw invalid("weight '{}': expected a tensor, found an undefined one", name);
    check_fits(*weight->second, tensor.type(), "weight");
  }
}

Model model_of(GraphFile file) {
  auto model = std::make_shared<Model::Impl>();
  for (const Declaration& input : file.graph.inputs) add_input(*model, input);
  model->file = std::make_shared<const GraphFile>(std::move(file));
  model->program = compile(resolve(model->file));
  model->outputs = infer_outputs(*model->program, model->inputs);
  return Model(std::move(model));
}

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return guarded([&] {
    const std::filesystem::path file = model_file_at(path);
    return Model(build(map_file(file), file, options));
  });
}

Model Model::parse(std::string_view content, const LoadOptions& options) {
  return guarded([&] { return Model(build(Bytes::copy_of(content), {}, options)); });
}

void Model::save(const std::filesystem::path& path) const {
  guarded([&] {
    if (impl_->file->tvm)
      throw unsupported("a TVM graph is only calls into its library, so it cannot be converted");
    const bool as_onnx = lower_case(path.extension().string()) == ".onnx";
    if (as_onnx && impl_->file->opsets.contains(kTfliteDomain))
      throw unsupported(
          "ONNX has no ops with a .tflite file's arithmetic; expected a name ending in .json");
    for (const StoredState& own : impl_->file->state)
      log_at(LogLevel::kWarn,
             "the variable '{1}' becomes an input and an output; run it with --state '{0}={1}'",
             own.input, own.output);
    if (as_onnx) return write_onnx(impl_->graph(), outputs(), path);
    write_graph_json(*impl_->file, path);
  });
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs; }
std::vector<TensorInfo> Model::weights() const { return weights_of(impl_->file->graph); }

std::vector<NodeInfo> Model::nodes() const {
  std::vector<NodeInfo> infos;
  for (const ResolvedNode& node : impl_->graph().nodes) {
    infos.push_back({node.name, node.op->name, node.op->domain, node.source->inputs,
                     node.source->outputs,
                     node.source->position < 0 ? std::ssize(infos) : node.source->position});
  }
  return infos;
}

}  // namespace opscope
