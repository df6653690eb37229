// Reads a .tflite file from its first subgraph. Each operator becomes one node of the domain
// "tflite".
#include <algorithm>

#include "formats/json/text.h"
#include "formats/model_files.h"
#include "formats/tflite/tensors.h"
#include "graph/ops/definitions.h"
#include "graph/ops/tflite/builtins.h"
#include "runtime/layout.h"
#include "runtime/limits.h"

namespace opscope {
namespace tflite {
namespace {

/// What the readers of a file's subgraphs share.
struct Source {
  Source(const Bytes& bytes, const FlatTable& model)
      : content(bytes),
        buffers(model.tables(ModelField::kBuffers)),
        subgraphs(model.tables(ModelField::kSubgraphs)) {
    for (const FlatTable& code : model.tables(ModelField::kCodes)) {
      const int number = std::max<int>(code.scalar<std::int8_t>(CodeField::kShortCode),
                                       code.scalar<std::int32_t>(CodeField::kCode));
      const std::string_view name = builtin_name(number);
      ops.push_back(name == "CUSTOM"
                        ? Node{.op = std::string(code.bytes(CodeField::kCustomName)),
                               .domain = "tflite.custom"}
                        : Node{.op = name.empty() ? strf("BUILTIN_{}", number) : std::string(name),
                               .domain = kTfliteDomain});
    }
  }

  const Bytes& content;
  std::vector<FlatTable> buffers;
  std::vector<FlatTable> subgraphs;
  std::vector<Node> ops;
  GraphFile file{.graph = {}, .functions = {}, .opsets = {{"", kDefaultOpset}, {kTfliteDomain, 1}}};
  int64_t nodes = 0;
};

using Names = std::vector<std::string>;

/// Adds one subgraph's nodes to a graph.
class Reader {
 public:
  Reader(Source& source, Graph& graph, int index, const std::string& prefix = "", int depth = 0)
      : source_(source),
        graph_(graph),
        own_(subgraph(index)),
        tensors_(own_, source.buffers, source.content, prefix),
        depth_(depth) {
    constexpr int kDeepest = 8;
    if (depth > kDeepest) throw invalid("expected subgraphs at most {} deep, found more", kDeepest);
    check_node_count(source.nodes += 1 + std::ssize(tensors_.names()) / 8);
  }

  void read_main() {
    graph_.name = own_.bytes(SubgraphField::kName);
    for (const int index : own_.numbers<std::int32_t>(SubgraphField::kInputs)) add_input(index);
    graph_.outputs = add_operators();
    for (const auto& entry : variables_) close_variable(entry.second);
    for (const StoredState& state : file_.state) graph_.outputs.push_back(state.output);
  }

 private:
  /// What VAR_HANDLE names.
  struct Variable {
    std::string name{};
    Tensor start{};
    std::string input{};  ///< Once it has been read before being assigned.
    std::string latest{};
  };

  const FlatTable& subgraph(int index) const {
    return one_of(source_.subgraphs, index, "subgraph");
  }

  const Node& kind_of(const FlatTable& op) const {
    return one_of(source_.ops, op.scalar<std::uint32_t>(OperatorField::kCode), "operator code");
  }
  const std::string& op_of(const FlatTable& op) const { return kind_of(op).op; }

  /// Returns the subgraph's outputs.
  Names add_operators() {
    const std::vector<FlatTable> operators = own_.tables(SubgraphField::kOperators);
    check_node_count(source_.nodes += std::ssize(operators));
    for (std::size_t i = 0; i < operators.size(); ++i)
      within(strf("operator {}", i), [&] { add_operator(operators[i]); });
    Names outputs;
    for (const int index : own_.numbers<std::int32_t>(SubgraphField::kOutputs))
      outputs.push_back(read_name(index));
    return outputs;
  }

  /// Writes another subgraph into `graph`, with these inputs, and returns its `count` outputs.
  Names call(int index, Graph& graph, const std::string& prefix, const Names& inputs,
             std::size_t count) {
    Reader inner(source_, graph, index, prefix, depth_ + 1);
    const auto taken = inner.own_.numbers<std::int32_t>(SubgraphField::kInputs);
    FlatTable::check(taken.size() == inputs.size());
    for (std::size_t i = 0; i < taken.size(); ++i) inner.current_[taken[i]] = inputs[i];
    const Names outputs = within(strf("subgraph {}", index), [&] { return inner.add_operators(); });
    FlatTable::check(outputs.size() == count);
    return outputs;
  }

  static std::string alias(Graph& graph, const std::string& value, const std::string& name) {
    graph.nodes.push_back({.name = name, .op = "Identity", .inputs = {value}, .outputs = {name}});
    return name;
  }

  static void end_with(Graph& body, const std::string& prefix, const Names& values) {
    for (const std::string& value : values)
      body.outputs.push_back(alias(body, value, strf("{}result{}", prefix, body.outputs.size())));
  }

  void add_branches(const FlatTable& options, const Node& node) {
    Node choice{.name = node.name, .op = "If", .inputs = {node.inputs[0]}, .outputs = node.outputs};
    for (const int field : {0, 1}) {
      const std::string which = field == 0 ? "then" : "else";
      const std::string prefix = strf("{}/{}/", node.name, which);
      Graph branch;
      end_with(branch, prefix,
               call(options.scalar<std::int32_t>(field), branch, prefix,
                    {node.inputs.begin() + 1, node.inputs.end()}, node.outputs.size()));
      choice.attrs.set(which + "_branch", std::make_shared<const Graph>(std::move(branch)));
    }
    graph_.nodes.push_back(std::move(choice));
  }

  /// What the body only hands on, as it does weights, is not carried by the loop.
  void add_loop(const FlatTable& options, const Node& node,
                const std::vector<std::int32_t>& inputs) {
    const int test = options.scalar<std::int32_t>(0);
    const int step = options.scalar<std::int32_t>(1);
    const auto taken = subgraph(step).numbers<std::int32_t>(SubgraphField::kInputs);
    const auto given = subgraph(step).numbers<std::int32_t>(SubgraphField::kOutputs);
    const std::size_t count = inputs.size();
    FlatTable::check(taken.size() == count && given.size() == count &&
                     node.outputs.size() == count);
    const std::string prefix = node.name + "/";
    Node loop{.name = prefix + "loop",
              .op = "Loop",
              .inputs = {"", call(test, graph_, prefix + "first/", node.inputs, 1)[0]}};
    Graph body;
    body.inputs = {{{prefix + "trip", DType::kInt64}, {}}, {{prefix + "going", DType::kBool}, {}}};
    Names values = node.inputs;
    for (std::size_t i = 0; i < count; ++i) {
      if (taken[i] == given[i]) continue;
      body.inputs.push_back(
          {{values[i] = strf("{}carried{}", prefix, i), tensors_.declare(inputs[i]).dtype}, {}});
      loop.inputs.push_back(node.inputs[i]);
      loop.outputs.push_back(node.outputs[i]);
    }
    values = call(step, body, prefix + "body/", values, count);
    end_with(body, prefix, call(test, body, prefix + "next/", values, 1));
    for (std::size_t i = 0; i < count; ++i) {
      if (taken[i] == given[i]) alias(graph_, node.inputs[i], node.outputs[i]);
      if (taken[i] != given[i]) end_with(body, prefix, {values[i]});
    }
    loop.attrs.set("body", std::make_shared<const Graph>(std::move(body)));
    graph_.nodes.push_back(std::move(loop));
  }

  /// False for an op that calls no subgraph.
  bool add_caller(const FlatTable& op, const Node& node, const std::vector<std::int32_t>& inputs) {
    if (node.op == "STABLEHLO_COMPOSITE") {
      const int index = op.table(OperatorField::kLaterOptions).scalar<std::int32_t>(1);
      const Names results = call(index, graph_, node.name + "/", node.inputs, node.outputs.size());
      for (std::size_t i = 0; i < results.size(); ++i) alias(graph_, results[i], node.outputs[i]);
    } else if (node.op == "WHILE") {
      add_loop(op.table(OperatorField::kOptions), node, inputs);
    } else if (node.op == "IF" && !inputs.empty()) {
      add_branches(op.table(OperatorField::kOptions), node);
    } else {
      return false;
    }
    return true;
  }

  std::string unused_name(std::string name) const {
    while (std::ranges::count(tensors_.names(), name) > 0) name += "'";
    return name;
  }

  /// A size that may vary has the file's own as its default.
  void add_input(int index) {
    Declaration input = tensors_.declare(index);
    const std::vector<std::int32_t> signature =
        tensors_.at(index).numbers<std::int32_t>(TensorField::kSignature);
    std::vector<Dim> dims;
    for (const int64_t size : tensors_.shape(index)) {
      const std::size_t axis = dims.size();
      const bool varies = axis < signature.size() && signature[axis] < 0;
      const bool is_batch =
          axis == 0 && file_.default_dims.try_emplace("batch", size).first->second == size;
      const std::string symbol = is_batch ? "batch" : strf("{}_{}", underscored(input.name), axis);
      dims.push_back(varies ? Dim{-1, symbol} : Dim{size});
      if (varies) file_.default_dims.emplace(symbol, size);
    }
    input.shape = std::move(dims);
    current_[index] = input.name;
    graph_.inputs.push_back(std::move(input));
  }

  /// Returns the input's name. The output keeps the tensor's own, as after a call in LiteRT.
  std::string add_state(const std::string& name, const Tensor& start) {
    if (depth_ > 0)
      throw unsupported("expected variables in the first subgraph only, found '{}'", name);
    const std::string input = unused_name(name + "/previous");
    std::vector<Dim> dims;
    for (const int64_t size : start.shape()) dims.push_back({size});
    graph_.inputs.push_back({{input, start.dtype(), dims}, {}});
    file_.state.push_back({input, name, start});
    return input;
  }

  Tensor zeros_of(int index) const {
    Tensor zeros(tensors_.declare(index).dtype, tensors_.shape(index));
    if (zeros.dtype() == DType::kInt8)
      std::ranges::fill(zeros.data<std::int8_t>(), tensors_.zero(index));
    return zeros;
  }

  const std::string& read_name(int index) {
    if (const auto known = current_.find(index); known != current_.end()) return known->second;
    const std::string& name = tensors_.name(index);
    if (const Declaration declared = tensors_.declare(index); !declared.foreign_type.empty()) {
      graph_.foreign_weights.push_back(declared);
      return current_[index] = name;
    }
    within(strf("tensor '{}'", name), [&] {
      if (const Tensor value = tensors_.stored(index); value.defined()) {
        graph_.constants[name] = value;
      } else if (is_variable(index) || element_count(tensors_.shape(index)) == 0) {
        graph_.constants[name] = zeros_of(index);
      }
    });
    return current_[index] = name;
  }

  bool is_variable(int index) const {
    return tensors_.at(index).scalar<std::uint8_t>(TensorField::kIsVariable) != 0;
  }

  /// Gives the node a further output, and returns the variable's value before it. Only its last
  /// value has its name.
  std::string update_variable(int index, Node& node) {
    const std::string& name = tensors_.name(index);
    const bool is_known = current_.contains(index);
    node.outputs.push_back(current_[index] = name);
    if (!is_known) {
      updater_[index] = graph_.nodes.size();
      return add_state(name, zeros_of(index));
    }
    if (!updater_.contains(index) || updater_[index] == graph_.nodes.size())
      throw unsupported("expected a variable of its own, found '{}'", name);
    const std::size_t first = std::exchange(updater_[index], graph_.nodes.size());
    const std::string earlier = unused_name(strf("{}/{}", name, first));
    for (Node& other : std::span(graph_.nodes).subspan(first)) {
      std::ranges::replace(other.inputs, name, earlier);
      std::ranges::replace(other.outputs, name, earlier);
    }
    return earlier;
  }

  void add_operator(const FlatTable& op) {
    Node node = kind_of(op);
    const std::vector<std::int32_t> inputs = op.numbers<std::int32_t>(OperatorField::kInputs);
    const std::vector<std::int32_t> outputs = op.numbers<std::int32_t>(OperatorField::kOutputs);
    if (add_resource_operator(op, inputs, outputs)) return;
    for (const int index : outputs) node.outputs.push_back(tensors_.name(index));
    const std::vector<int> updated = variable_inputs(node.op);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const bool is_state = inputs[i] != -1 && std::ranges::count(updated, i) > 0;
      node.inputs.push_back(is_state          ? update_variable(inputs[i], node)
                            : inputs[i] == -1 ? ""
                                              : read_name(inputs[i]));
    }
    for (const int index : outputs) {
      current_[index] = tensors_.name(index);
      if (const Declaration declared = tensors_.declare(index); !declared.foreign_type.empty())
        graph_.value_info.push_back(declared);
    }
    node.name = node.outputs.empty() ? "" : node.outputs[0];
    if (node.domain == kTfliteDomain && add_caller(op, node, inputs)) return;
    const auto is_complex = [&](int index) { return tensors_.is_complex(index); };
    if ((std::ranges::any_of(inputs, is_complex) || std::ranges::any_of(outputs, is_complex)) &&
        !takes_complex(node.op))
      node.unreadable = "it has a tensor of complex64";
    if (const Op* known = find_op(node.domain, node.op);
        known && !known->custom && !outputs.empty()) {
      node.attrs.set("to", onnx_code(tensors_.declare(outputs[0]).dtype));
      add_options(op, node);
      add_quantization(op, inputs, outputs[0], node);
    }
    graph_.nodes.push_back(std::move(node));
  }

  static void add_options(const FlatTable& op, Node& node) {
    const Options options = options_of(node.op);
    if (op.scalar<std::uint8_t>(OperatorField::kOptionsType) != options.type) return;
    const FlatTable table = op.table(OperatorField::kOptions);
    for (const auto& [name, field, kind, fallback] : options.fields) {
      if (kind == Option::kFloat) {
        node.attrs.set(name, double{table.scalar<float>(field)});
      } else if (kind == Option::kInts) {
        const std::vector<std::int32_t> values = table.numbers<std::int32_t>(field);
        node.attrs.set(name, Ints(values.begin(), values.end()));
      } else {
        const int64_t value = kind == Option::kInt ? table.scalar<std::int32_t>(field, fallback)
                                                   : table.scalar<std::uint8_t>(field, fallback);
        if (value != fallback) node.attrs.set(name, value);
      }
    }
  }

  void add_quantization(const FlatTable& op, const std::vector<std::int32_t>& inputs, int output,
                        Node& node) const {
    std::vector<double> scales;
    Ints zeros;
    for (const int index : inputs) {
      scales.push_back(tensors_.scale(index));
      zeros.push_back(tensors_.zero(index));
      if (index < 0) continue;
      const FlatTable quantization = tensors_.quantization(index);
      if (quantization.scalar<std::uint8_t>(QuantizationField::kDetailsType) != 0)
        node.unreadable =
            strf("'{}' is quantized in blocks, or in a way of its own", tensors_.name(index));
      if (quantization.bytes<float>(QuantizationField::kScales).size() <= sizeof(float) ||
          size_of(tensors_.declare(index).dtype) > 2)
        continue;
      if (node.attrs.has("weight_scales")) {
        node.unreadable = "several of its inputs have a scale for each channel";
        continue;
      }
      const std::vector<float> each = quantization.numbers<float>(QuantizationField::kScales);
      node.attrs.set("weight_scales", std::vector<double>(each.begin(), each.end()));
      node.attrs.set("weight_axis", quantization.scalar<std::int32_t>(QuantizationField::kAxis));
    }
    if (std::ranges::count(scales, 0) < std::ssize(scales)) {
      node.attrs.set("input_scales", scales);
      node.attrs.set("input_zero_points", zeros);
    }
    const auto add = [&](const std::string& prefix, int index) {
      if (tensors_.scale(index) == 0) return;
      node.attrs.set(prefix + "_scale", tensors_.scale(index));
      node.attrs.set(prefix + "_zero_point", tensors_.zero(index));
    };
    add("output", output);
    constexpr std::size_t kHidden = 4;  // Among an integer LSTM's.
    if (const auto inner = op.numbers<std::int32_t>(OperatorField::kIntermediates);
        inner.size() > kHidden) {
      add("hidden", inner[kHidden]);
      node.attrs.set("gate_scales",
                     std::vector{tensors_.scale(inner[0]), tensors_.scale(inner[1]),
                                 tensors_.scale(inner[2]), tensors_.scale(inner[3])});
    }
  }

  static std::string variable_name(const FlatTable& handle) {
    const FlatTable options = handle.table(OperatorField::kOptions);
    return std::string(options.bytes(0)) + std::string(options.bytes(1));
  }

  /// CALL_ONCE's subgraph gives variables their first values, as constants.
  void start_variables(const FlatTable& body) {
    const Tensors own(body, source_.buffers, source_.content);
    std::map<int, std::string> handles;
    for (const FlatTable& op : body.tables(SubgraphField::kOperators)) {
      const std::vector<std::int32_t> inputs = op.numbers<std::int32_t>(OperatorField::kInputs);
      const std::vector<std::int32_t> outputs = op.numbers<std::int32_t>(OperatorField::kOutputs);
      if (op_of(op) == "VAR_HANDLE" && outputs.size() == 1) {
        handles[outputs[0]] = variable_name(op);
      } else if (op_of(op) == "ASSIGN_VARIABLE" && inputs.size() == 2 &&
                 own.stored(inputs[1]).defined()) {
        variables_[handles[inputs[0]]].start = own.stored(inputs[1]).clone();
      } else {
        throw unsupported("expected CALL_ONCE to assign constants, found {}", op_of(op));
      }
    }
  }

  /// False for any other op.
  bool add_resource_operator(const FlatTable& op, const std::vector<std::int32_t>& inputs,
                             const std::vector<std::int32_t>& outputs) {
    const std::string& name = op_of(op);
    Variable* variable =
        !inputs.empty() && handles_.contains(inputs[0]) ? handles_[inputs[0]] : nullptr;
    if (name == "CALL_ONCE") {
      start_variables(subgraph(op.table(OperatorField::kOptions).scalar<std::int32_t>(0)));
    } else if (name == "VAR_HANDLE" && outputs.size() == 1 && depth_ == 0) {
      (handles_[outputs[0]] = &variables_[variable_name(op)])->name =
          unused_name(variable_name(op) + "/variable");
    } else if (name == "ASSIGN_VARIABLE" && variable && inputs.size() == 2) {
      variable->latest = read_name(inputs[1]);
    } else if (name == "READ_VARIABLE" && variable && outputs.size() == 1) {
      if (variable->latest.empty()) {
        variable->latest = variable->input = add_state(
            variable->name, variable->start.defined() ? variable->start : zeros_of(outputs[0]));
      }
      current_[outputs[0]] = alias(graph_, variable->latest, tensors_.name(outputs[0]));
    } else {
      return false;
    }
    return true;
  }

  void close_variable(const Variable& it) {
    if (!it.input.empty()) alias(graph_, it.latest, it.name);
  }

  Source& source_;
  GraphFile& file_ = source_.file;
  Graph& graph_;
  const FlatTable& own_;
  Tensors tensors_;
  int depth_;
  std::map<int, std::string> current_;  // The tensors that the graph has so far.
  std::map<int, std::size_t> updater_;  // The latest node to update each variable tensor.
  std::map<std::string, Variable> variables_;
  std::map<int, Variable*> handles_;
};

}  // namespace
}  // namespace tflite

bool is_tflite(std::string_view content) {
  return content.size() >= 8 && content.substr(4, 4) == tflite::kIdentifier;
}

GraphFile read_tflite(const Bytes& content) {
  using tflite::FlatTable;
  // Beyond that size lie only buffers, which are named by their offsets.
  const auto* start = reinterpret_cast<const std::uint8_t*>(content.view.data());
  flatbuffers::Verifier verifier(
      start, std::min<std::size_t>(content.view.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1), 64,
      1 << 26);
  const flatbuffers::uoffset_t root = verifier.VerifyOffset(0);
  FlatTable::check(root != 0);
  const FlatTable model(reinterpret_cast<const flatbuffers::Table*>(start + root), verifier);
  if (const auto version = model.scalar<std::uint32_t>(tflite::ModelField::kVersion);
      version != tflite::kSchemaVersion)
    throw invalid("expected version {} of the .tflite format, found {}", tflite::kSchemaVersion,
                  version);
  tflite::Source source(content, model);
  Graph& graph = source.file.graph;
  if (const std::string_view text = model.bytes(tflite::ModelField::kDescription); !text.empty())
    graph.metadata = json_object_of({{"doc_string", std::string(text)}});
  tflite::Reader(source, graph, 0).read_main();
  return std::move(source.file);
}

}  // namespace opscope
