#include "runtimes/source_model.h"

#include <algorithm>

#include "executor/model_impl.h"
#include "executor/tvm_loading.h"
#include "formats/model_folder.h"
#include "graph/support.h"
#include "kernels/reference/reference.h"
#include "opscope/custom_op.h"

namespace opscope {
namespace {

/// The node as an op that only gives these tensors.
Node stand_in(const Node& node, const TensorMap& known) {
  std::vector<Tensor> values;
  CustomOp op{.name = node.op, .domain = "opscope.other"};
  for (const std::string& name : node.outputs) {
    values.push_back(known.contains(name) ? known.at(name) : Tensor(DType::kFloat32, {0}));
    op.output_dtypes.push_back(values.back().dtype());
  }
  op.output_shapes = [values](const OpNodeView&) {
    Shapes shapes;
    for (const Tensor& value : values) shapes.push_back(value.shape());
    return shapes;
  };
  op.run = [values](const OpCall& call) {
    std::copy_n(values.begin(), call.outputs.size(), call.outputs.begin());
  };
  op.has_side_effects = true;  // So that it is not taken for a constant.
  return {.name = node.name,
          .op = node.op,
          .domain = op.domain,
          .inputs = tensors_read_by(node),
          .outputs = node.outputs,
          .metadata = node.metadata,
          .definition = std::make_shared<const Op>(make_op(definition_of(op)))};
}

}  // namespace

SourceModel::SourceModel(const std::filesystem::path& path, const LoadOptions& load)
    : name_(model_file_at(path).string()) {
  const Bytes content = map_file(name_);
  is_onnx_ = !is_text(content.view) && load.params.empty() && !load.weights && load.lib.empty();
  try {
    whole_ = Model::load(name_, load);
    file_ = whole_->impl().file;
  } catch (const Error& error) {
    if (!is_onnx_) throw;
    why_not_ = error.what();
    file_ = within(
        name_, [&] { return std::make_shared<const GraphFile>(read_model(content, name_, load)); });
    for (const UnsupportedNode& node : unsupported_nodes(*expanded_graph(file_), opsets_of(*file_)))
      foreign_nodes_.insert(node.outer);
  }
  if (file_->tvm)
    throw unsupported("{}: expected ONNX or graph JSON for another runtime, found a TVM model",
                      name_);
  graph_ = std::make_unique<const SourceGraph>(file_);
  const Graph& graph = file_->graph;
  for (const Declaration& input : graph.inputs) {
    if (graph.constants.contains(input.name)) continue;
    if (!input.foreign_type.empty()) throw foreign_type_error(input).within(name_);
    if (input.kind.sequence)
      throw unsupported("{}: input '{}' is a sequence; expected tensors for another runtime", name_,
                        input.name);
    inputs_.push_back(input);
  }
  for (const std::string& name : graph.outputs) {
    const auto declared = std::ranges::find(graph.value_info, name, &Declaration::name);
    const bool is_declared = declared != graph.value_info.end();
    if (is_declared && (declared->kind.sequence || !declared->foreign_type.empty())) continue;
    outputs_.push_back(whole_ ? *std::ranges::find(whole_->outputs(), name, &TensorInfo::name)
                       : is_declared ? static_cast<const TensorInfo&>(*declared)
                                     : TensorInfo{name});
  }
}

std::filesystem::path SourceModel::onnx_file() {
  if (is_onnx_) return std::filesystem::absolute(name_);
  if (!copy_) {
    auto folder = std::make_unique<TemporaryFolder>();
    runnable({}, {}).save(folder->path() / "model.onnx");
    copy_ = std::move(folder);
  }
  return copy_->path() / "model.onnx";
}

void SourceModel::expect_whole(std::string_view purpose) const {
  if (!whole_) throw unsupported("{} needs a model that opscope can run: {}", purpose, why_not_);
}

std::vector<std::string> SourceModel::foreign_tensors() const {
  std::vector<std::string> names;
  for (const int index : graph_->order()) {
    const SourceGraph::Item& item = graph()[index];
    if (foreign_nodes_.contains(item.name))
      names.insert(names.end(), item.source->outputs.begin(), item.source->outputs.end());
  }
  std::erase(names, "");
  return names;
}

Model SourceModel::runnable(const TensorMap& inputs, const TensorMap& known, bool keeps_all) const {
  if (whole_) return *whole_;
  const bool lacks = std::ranges::any_of(
      foreign_tensors(), [&](const std::string& name) { return !known.contains(name); });
  try {
    if (!keeps_all || !lacks) return with_stand_ins(inputs, known, false);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): more is wrong than some nodes' ops.
  }
  return within(name_, [&] { return with_stand_ins(inputs, known, true); });
}

Model SourceModel::with_stand_ins(const TensorMap& inputs, const TensorMap& known,
                                  bool for_all) const {
  const GraphPtr expanded = expanded_graph(file_);
  GraphFile part{.graph = *expanded, .functions = {}, .opsets = opsets_of(*file_)};
  Graph& graph = part.graph;
  graph.nodes.clear();
  graph.value_info.clear();
  std::erase_if(graph.inputs,
                [&](const Declaration& input) { return graph.constants.contains(input.name); });
  for (Declaration& input : graph.inputs) {
    if (inputs.contains(input.name)) input.shape = info_of("", inputs.at(input.name).type()).shape;
  }
  for (const Declaration& weight : std::exchange(graph.foreign_weights, {}))
    graph.constants[weight.name] = Tensor(DType::kFloat32, {0});
  std::set<std::string> dropped;
  const auto is_dropped = [&](const std::string& name) { return dropped.contains(name); };
  const auto is_known = [&](const std::string& name) {
    return name.empty() || known.contains(name);
  };
  const std::vector<std::string> names = unique_node_names(expanded->nodes);
  std::vector<std::string> made;
  for (const int position : producers_first(*expanded)) {
    const Node& node = expanded->nodes[position];
    const bool is_foreign = for_all || foreign_nodes_.contains(names[position]);
    if (std::ranges::any_of(tensors_read_by(node), is_dropped) ||
        (is_foreign && !for_all && !std::ranges::all_of(node.outputs, is_known))) {
      dropped.insert(node.outputs.begin(), node.outputs.end());
      continue;
    }
    graph.nodes.push_back(is_foreign ? stand_in(node, known) : node);
    graph.nodes.back().name = names[position];
    made.insert(made.end(), node.outputs.begin(), node.outputs.end());
  }
  if (std::erase_if(graph.outputs, is_dropped) > 0) {  // All that is left stays in use.
    graph.outputs = std::move(made);
    std::erase(graph.outputs, "");
    for (const Declaration& input : graph.inputs) graph.outputs.push_back(input.name);
  }
  return model_of(std::move(part));
}

}  // namespace opscope
