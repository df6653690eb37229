// Reads the first subgraph of a .tflite file. Each operator becomes one node of the domain
// "tflite".
#include <algorithm>

#include "formats/json/text.h"
#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "formats/tflite/flat_table.h"
#include "formats/tflite/schema.h"
#include "graph/ops/definitions.h"
#include "graph/ops/tflite/builtins.h"
#include "runtime/elements.h"
#include "runtime/layout.h"
#include "runtime/limits.h"

namespace opscope {
namespace tflite {
namespace {

/// The tensors of a subgraph, under names that are unique.
class Tensors {
 public:
  Tensors(const FlatTable& subgraph, const std::vector<FlatTable>& buffers, const Bytes& content)
      : tables_(subgraph.tables(SubgraphField::kTensors)), buffers_(buffers), content_(content) {
    std::vector<Node> named;
    for (const FlatTable& tensor : tables_)
      named.push_back({.name = std::string(tensor.bytes(TensorField::kName)), .op = "tensor"});
    names_ = unique_node_names(named);
  }

  const FlatTable& at(int index) const {
    if (index < 0 || index >= std::ssize(tables_))
      throw invalid("expected one of {}, found the index {}", count_of(tables_.size(), "tensor"),
                    index);
    return tables_[index];
  }

  const std::string& name(int index) const { return names_[&at(index) - tables_.data()]; }
  const std::vector<std::string>& names() const { return names_; }

  Declaration declare(int index) const {
    const auto kind = at(index).scalar<std::uint8_t>(TensorField::kType);
    Declaration declared{{name(index)}, {}};
    if (kind < kTensorKinds.size() && kTensorKinds[kind].dtype) {
      declared.dtype = kTensorKinds[kind].dtype.value_or(DType::kFloat32);
    } else {
      declared.foreign_type =
          kind < kTensorKinds.size() ? kTensorKinds[kind].name : strf("number {}", kind);
    }
    return declared;
  }

  Shape shape(int index) const {
    const std::vector<std::int32_t> sizes = at(index).numbers<std::int32_t>(TensorField::kShape);
    const Shape shape(sizes.begin(), sizes.end());
    within(strf("tensor '{}'", name(index)), [&] { element_count(shape); });
    return shape;
  }

  FlatTable quantization(int index) const { return at(index).table(TensorField::kQuantization); }

  double scale(int index) const {
    return index < 0 ? 0 : first<float>(index, QuantizationField::kScales);
  }
  int64_t zero(int index) const {
    return index < 0 ? 0 : first<int64_t>(index, QuantizationField::kZeroPoints);
  }

  /// Undefined unless the file has its elements.
  Tensor stored(int index) const {
    const auto number = at(index).scalar<std::uint32_t>(TensorField::kBuffer);
    if (number >= std::max<std::size_t>(buffers_.size(), 1))
      throw invalid("expected one of {}, found the index {}", count_of(buffers_.size(), "buffer"),
                    number);
    if (at(index).scalar<std::uint32_t>(TensorField::kExternal) != 0)
      throw unsupported("expected weights in the file, found them in another");
    std::string_view bytes = number == 0 ? "" : buffers_[number].bytes(BufferField::kData);
    if (const auto offset =
            number == 0 ? 0 : buffers_[number].scalar<std::uint64_t>(BufferField::kOffset);
        offset > 1) {
      const auto size = buffers_[number].scalar<std::uint64_t>(BufferField::kSize);
      FlatTable::check(offset <= content_.view.size() && size <= content_.view.size() - offset);
      bytes = content_.view.substr(offset, size);
    }
    if (bytes.empty()) return {};
    if (at(index).table(TensorField::kSparsity))
      throw unsupported("expected dense weights, found sparse ones");
    const TensorType type{declare(index).dtype, shape(index)};
    const TensorType held = stored_type(type);
    if (bytes.size() < byte_count(held))
      throw invalid("expected {} bytes for {}, found {}", byte_count(held), type, bytes.size());
    return unpacked_nibbles(tensor_in(content_.part(bytes.substr(0, byte_count(held))), held),
                            type);
  }

 private:
  template <class T>
  T first(int index, int field) const {
    const std::string_view all = quantization(index).bytes<T>(field);
    T value = 0;
    if (!all.empty()) std::memcpy(&value, all.data(), sizeof(T));
    return value;
  }

  std::vector<FlatTable> tables_;
  const std::vector<FlatTable>& buffers_;
  const Bytes& content_;
  std::vector<std::string> names_;
};

class Reader {
 public:
  Reader(const Bytes& content, const FlatTable& model)
      : content_(content),
        buffers_(model.tables(ModelField::kBuffers)),
        subgraphs_(model.tables(ModelField::kSubgraphs)),
        tensors_(subgraph(0), buffers_, content) {
    for (const FlatTable& code : model.tables(ModelField::kCodes)) {
      const int number = std::max<int>(code.scalar<std::int8_t>(CodeField::kShortCode),
                                       code.scalar<std::int32_t>(CodeField::kCode));
      const std::string_view name = builtin_name(number);
      ops_.emplace_back(name == "CUSTOM" ? std::string(code.bytes(CodeField::kCustomName))
                        : name.empty()   ? strf("BUILTIN_{}", number)
                                         : std::string(name));
    }
    if (const std::string_view text = model.bytes(ModelField::kDescription); !text.empty())
      graph_.metadata = json_object_of({{"doc_string", std::string(text)}});
  }

  GraphFile read() {
    const FlatTable& main = subgraph(0);
    graph_.name = main.bytes(SubgraphField::kName);
    for (const int index : main.numbers<std::int32_t>(SubgraphField::kInputs)) add_input(index);
    const std::vector<FlatTable> operators = main.tables(SubgraphField::kOperators);
    check_node_count(std::ssize(operators));
    for (std::size_t i = 0; i < operators.size(); ++i)
      within(strf("operator {}", i), [&] { add_operator(operators[i]); });
    for (const int index : main.numbers<std::int32_t>(SubgraphField::kOutputs))
      graph_.outputs.push_back(read_name(index));
    for (const auto& entry : variables_) close_variable(entry.second);
    for (const StoredState& state : file_.state) graph_.outputs.push_back(state.output);
    return std::move(file_);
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
    if (index < 0 || index >= std::ssize(subgraphs_))
      throw invalid("expected one of {}, found the index {}",
                    count_of(subgraphs_.size(), "subgraph"), index);
    return subgraphs_[index];
  }

  const std::string& op_of(const FlatTable& op) const {
    const auto index = op.scalar<std::uint32_t>(OperatorField::kCode);
    if (index >= ops_.size())
      throw invalid("expected one of {}, found the index {}",
                    count_of(ops_.size(), "operator code"), index);
    return ops_[index];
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

  void add_operator(const FlatTable& op) {
    Node node{.op = op_of(op), .domain = kTfliteDomain};
    const std::vector<std::int32_t> inputs = op.numbers<std::int32_t>(OperatorField::kInputs);
    const std::vector<std::int32_t> outputs = op.numbers<std::int32_t>(OperatorField::kOutputs);
    if (add_resource_operator(op, inputs, outputs)) return;
    for (const int index : outputs) node.outputs.push_back(tensors_.name(index));
    const std::vector<int> updated = variable_inputs(node.op);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const bool is_state = inputs[i] != -1 && std::ranges::count(updated, i) > 0;
      if (is_state && current_.contains(inputs[i]))
        throw unsupported("expected a variable of its own, found '{}'", tensors_.name(inputs[i]));
      if (is_state) node.outputs.push_back(current_[inputs[i]] = tensors_.name(inputs[i]));
      node.inputs.push_back(is_state          ? add_state(node.outputs.back(), zeros_of(inputs[i]))
                            : inputs[i] == -1 ? ""
                                              : read_name(inputs[i]));
    }
    for (const int index : outputs) {
      current_[index] = tensors_.name(index);
      if (const Declaration declared = tensors_.declare(index); !declared.foreign_type.empty())
        graph_.value_info.push_back(declared);
    }
    node.name = node.outputs.empty() ? "" : node.outputs[0];
    if (const Op* known = find_op(node.domain, node.op);
        known && !known->custom && !outputs.empty()) {
      if (builtin_name(builtin_code(node.op)).empty()) node.domain = "tflite.custom";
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
        inner.size() > kHidden)
      add("hidden", inner[kHidden]);
  }

  static std::string variable_name(const FlatTable& handle) {
    const FlatTable options = handle.table(OperatorField::kOptions);
    return std::string(options.bytes(0)) + std::string(options.bytes(1));
  }

  /// CALL_ONCE's subgraph gives variables their first values, as constants.
  void start_variables(const FlatTable& body) {
    const Tensors own(body, buffers_, content_);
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
    } else if (name == "VAR_HANDLE" && outputs.size() == 1) {
      (handles_[outputs[0]] = &variables_[variable_name(op)])->name =
          unused_name(variable_name(op) + "/variable");
    } else if (name == "ASSIGN_VARIABLE" && variable && inputs.size() == 2) {
      variable->latest = read_name(inputs[1]);
    } else if (name == "READ_VARIABLE" && variable && outputs.size() == 1) {
      if (variable->latest.empty()) {
        variable->latest = variable->input = add_state(
            variable->name, variable->start.defined() ? variable->start : zeros_of(outputs[0]));
      }
      const std::string& result = current_[outputs[0]] = tensors_.name(outputs[0]);
      graph_.nodes.push_back(
          {.name = result, .op = "Identity", .inputs = {variable->latest}, .outputs = {result}});
    } else {
      return false;
    }
    return true;
  }

  void close_variable(const Variable& it) {
    if (it.input.empty()) return;
    graph_.nodes.push_back(
        {.name = it.name, .op = "Identity", .inputs = {it.latest}, .outputs = {it.name}});
  }

  const Bytes& content_;
  std::vector<FlatTable> buffers_;
  std::vector<FlatTable> subgraphs_;
  Tensors tensors_;
  std::vector<std::string> ops_;
  GraphFile file_{
      .graph = {}, .functions = {}, .opsets = {{"", kDefaultOpset}, {kTfliteDomain, 1}}};
  Graph& graph_ = file_.graph;
  std::map<int, std::string> current_;  // The tensors that the graph has so far.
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
  return tflite::Reader(content, model).read();
}

}  // namespace opscope
