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

using Script = std::function<std::string(const std::vector<fs::path>&)>;

/// Those on a path from one of these values to one of those, producers first.
std::vector<NodeId> nodes_between(const ResolvedGraph& graph, const std::vector<ValueId>& from,
                                  const std::vector<ValueId>& to) {
  const std::vector<bool> after = graph.descendants(from);
  const std::vector<bool> before = graph.ancestors(to);
  std::vector<NodeId> nodes;
  for (const NodeId id : graph.order) {
    const std::vector<ValueId>& outputs = graph.nodes[id].outputs;
    if (std::any_of(outputs.begin(), outputs.end(),
                    [&](ValueId v) { return after[v] && before[v]; }))
      nodes.push_back(id);
  }
  return nodes;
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
    std::set<ValueId> read;
    for (const NodeId id : nodes)
      read.insert(graph.nodes[id].inputs.begin(), graph.nodes[id].inputs.end());
    for (const NodeId id : nodes) {
      const std::vector<ValueId>& outputs = graph.nodes[id].outputs;
      if (std::ranges::none_of(outputs, [&](ValueId each) { return read.contains(each); }))
        add_outputs(outputs);
    }
  }

  /// The tensors' files begin with `prefix`, beside the model's.
  std::vector<fs::path> write(const fs::path& model, const std::string& prefix,
                              const Script& script) const {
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
    if (script) {
      const std::string text = script(paths);
      paths.push_back(model.parent_path() / (prefix + "reproduce.py"));
      write_file(paths.back(), text);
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
  void add_outputs(const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      const Value& value = executor_.graph().values[id];
      if (value.name.empty()) continue;
      outputs_[value.name] = executor_.partial_run().fetch(id).value;
      if (value.holds_shapes) continue;
      file_->graph.outputs.push_back(value.name);
      file_->graph.value_info.push_back(declaration_of(value, outputs_[value.name]));
    }
  }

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

std::vector<NodeId> nodes_to_extract(const ResolvedGraph& graph, const ExtractOptions& options) {
  std::vector<ValueId> named;
  for (const std::string& name : options.nodes) {
    const std::vector<ValueId>& outputs = graph.nodes[find_node(graph, name)].outputs;
    named.insert(named.end(), outputs.begin(), outputs.end());
  }
  if (!named.empty()) return nodes_between(graph, named, named);
  const ResolvedNode& to = graph.nodes[find_node(graph, options.to)];
  const ResolvedNode& from = options.from ? graph.nodes[find_node(graph, *options.from)] : to;
  std::vector<NodeId> nodes = nodes_between(graph, from.outputs, to.outputs);
  if (!nodes.empty()) return nodes;
  throw invalid("expected a path from {} to {}, found none", from.label(), to.label());
}

std::vector<fs::path> extract_nodes(DebugImpl& executor, const fs::path& path,
                                    const ExtractOptions& options, const Script& script) {
  const ResolvedGraph& graph = executor.graph();
  if (executor.model().impl().file->tvm)
    throw unsupported(
        "a compiled function cannot be extracted from its library; dump saves its inputs and "
        "outputs");
  const std::vector<NodeId> nodes = nodes_to_extract(graph, options);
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
    return reproduce().write(path, prefix, script);
  }
  FolderWriter writer(path, kReproducer);
  std::vector<fs::path> paths;
  writer.add_files([&](const fs::path& folder) {
    paths = reproduce().write(folder / (options.json ? "model.json" : "model.onnx"), "", script);
  });
  writer.finish();
  for (fs::path& each : paths) each = path / each.filename();
  return paths;
}

}  // namespace opscope
