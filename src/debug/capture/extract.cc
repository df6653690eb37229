// Reproducers: a few nodes as a model of their own.
#include <algorithm>
#include <set>

#include "debug/capture/recompute.h"
#include "debug/capture/saving.h"
#include "formats/dumps/tensor_folder.h"
#include "formats/model_files.h"
#include "opscope/tensor_files.h"
#include "runtime/file_guard.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

/// Those on a path from one node to the other, producers first.
std::vector<NodeId> nodes_between(const ResolvedGraph& graph, NodeId from, NodeId to) {
  const std::vector<bool> after = graph.descendants(graph.nodes[from].outputs);
  const std::vector<bool> before = graph.ancestors(graph.nodes[to].outputs);
  std::vector<NodeId> nodes;
  for (const NodeId id : graph.order) {
    const std::vector<ValueId>& outputs = graph.nodes[id].outputs;
    if (std::any_of(outputs.begin(), outputs.end(),
                    [&](ValueId v) { return after[v] && before[v]; }))
      nodes.push_back(id);
  }
  if (!nodes.empty()) return nodes;
  throw invalid("expected a path from {} to {}, found none", graph.nodes[from].label(),
                graph.nodes[to].label());
}

class Reproducer {
 public:
  Reproducer(DebugImpl& executor, const std::vector<NodeId>& nodes) : executor_(executor) {
    const ResolvedGraph& graph = executor.graph();
    Graph& part = file_->graph;
    std::set<ValueId> defined{kNone};
    for (const NodeId id : nodes) {
      const ResolvedNode& node = graph.nodes[id];
      for (const ValueId input : node.inputs) {
        if (defined.insert(input).second) add_operand(input);
      }
      defined.insert(node.outputs.begin(), node.outputs.end());
      part.nodes.push_back(*node.source);
      part.nodes.back().name = node.name;
      part.nodes.back().device.clear();
      file_->opsets[node.source->domain] = node.opset;
    }
    for (const ValueId id : graph.nodes[nodes.back()].outputs) {
      const std::string& name = graph.values[id].name;
      if (name.empty()) continue;
      outputs_[name] = executor.partial_run().fetch(id).value;
      if (graph.values[id].holds_shapes) continue;
      part.outputs.push_back(name);
      part.value_info.push_back(declaration_of(graph.values[id], outputs_[name]));
    }
  }

  /// The tensors' files begin with `prefix`, beside the model's.
  std::vector<fs::path> write(const fs::path& model, const std::string& prefix) const {
    OutputGroup group;
    std::vector<fs::path> paths{model};
    for (const TensorMap* tensors : {&inputs_, &outputs_}) {
      const bool numpy_lacks = std::any_of(tensors->begin(), tensors->end(), [](const auto& entry) {
        return entry.second.dtype() != numpy_dtype(entry.second.dtype());
      });
      paths.push_back(model.parent_path() / strf("{}{}.{}", prefix,
                                                 tensors == &inputs_ ? "inputs" : "outputs",
                                                 numpy_lacks ? "safetensors" : "npz"));
      save_tensors(paths.back(), *tensors);
    }
    if (lower_case(model.extension().string()) == ".onnx") {
      write_onnx(*resolve(file_), {}, model);
    } else {
      write_graph_json(*file_, model);
    }
    group.commit();
    return paths;
  }

 private:
  static Declaration declaration_of(const Value& value, const Tensor& tensor) {
    if (value.kind == ValueKind{}) return {info_of(value.name, tensor.type()), {}};
    return {{value.name, value.dtype}, {}, value.kind};
  }

  /// As a weight if the run knows it beforehand, so that the same kernels are chosen. Only a plain
  /// tensor can be one.
  void add_operand(ValueId id) {
    const Value& operand = executor_.graph().values[id];
    const std::string& name = operand.name;
    const bool plain = operand.kind == ValueKind{} && !operand.holds_shapes;
    Tensor value = executor_.partial_run().fetch(id).value;
    const Runner& runner = executor_.runner();
    if (plain &&
        (known_value(runner, runner.frame().plan(), id) || runner.program().decides_shape[id])) {
      file_->graph.constants[name] = std::move(value);
    } else {
      if (!operand.holds_shapes) file_->graph.inputs.push_back(declaration_of(operand, value));
      inputs_[name] = std::move(value);
    }
  }

  DebugImpl& executor_;
  std::shared_ptr<GraphFile> file_ = std::make_shared<GraphFile>();
  TensorMap inputs_;
  TensorMap outputs_;
};

}  // namespace

std::vector<fs::path> extract_nodes(DebugImpl& executor, const fs::path& path,
                                    const ExtractOptions& options) {
  const ResolvedGraph& graph = executor.graph();
  if (executor.model().impl().file->tvm)
    throw unsupported(
        "a compiled function cannot be extracted from its library; dump saves its inputs and "
        "outputs");
  const NodeId to = find_node(graph, options.to);
  const std::vector<NodeId> nodes =
      nodes_between(graph, options.from ? find_node(graph, *options.from) : to, to);
  const auto reproduce = [&] {
    executor.run({nullptr, true});
    return Reproducer(executor, nodes);
  };

  const std::string extension = lower_case(path.extension().string());
  if (extension == ".onnx" || extension == ".json") {
    std::error_code absent;
    if (fs::equivalent(path, executor.model().impl().source, absent)) {
      throw invalid("expected a new file for the reproducer, found the model's own, '{}'", path);
    }
    const std::string prefix = path.stem().string() + ".";
    expect_not_input(path);
    for (const char* name : {"inputs.npz", "outputs.npz"})
      expect_not_input(path.parent_path() / (prefix + name));
    return reproduce().write(path, prefix);
  }
  FolderWriter writer(path, kReproducer);
  std::vector<fs::path> paths;
  writer.add_files([&](const fs::path& folder) {
    paths = reproduce().write(folder / (options.json ? "model.json" : "model.onnx"), "");
  });
  writer.finish();
  for (fs::path& each : paths) each = path / each.filename();
  return paths;
}

}  // namespace opscope
