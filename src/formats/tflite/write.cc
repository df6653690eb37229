#include <algorithm>
#include <set>

#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "formats/tflite/flat_table.h"
#include "formats/tflite/schema.h"
#include "graph/ops/tflite/builtins.h"

namespace opscope {
namespace tflite {
namespace {

using Offset = flatbuffers::Offset<void>;

class Writer {
 public:
  Writer(const GraphFile& file, const std::map<std::string, TensorType>& types)
      : file_(file), types_(types) {}

  std::string write() {
    buffers_.push_back(table([] {}));
    std::vector<Offset> operators;
    operators.reserve(file_.graph.nodes.size());
    for (const Node& node : file_.graph.nodes) operators.push_back(write_operator(node));
    std::vector<std::int32_t> inputs;
    std::vector<std::int32_t> outputs;
    for (const Declaration& input : file_.graph.inputs) {
      if (!variables_.contains(input.name)) inputs.push_back(tensor(input.name, {}));
    }
    for (const std::string& output : file_.graph.outputs) {
      if (!variables_.contains(output)) outputs.push_back(tensor(output, {}));
    }
    const std::array lists{list(tensors_), list(inputs), list(outputs), list(operators)};
    const Offset subgraph = table([&] {
      for (int field = SubgraphField::kTensors; field <= SubgraphField::kOperators; ++field)
        add(field, lists[field]);
    });
    const std::array parts{list(codes_), list(std::vector{subgraph}), list(buffers_)};
    out_.Finish(table([&] {
                  add<std::uint32_t>(ModelField::kVersion, kSchemaVersion);
                  add(ModelField::kCodes, parts[0]);
                  add(ModelField::kSubgraphs, parts[1]);
                  add(ModelField::kBuffers, parts[2]);
                }),
                kIdentifier);
    return {reinterpret_cast<const char*>(out_.GetBufferPointer()), out_.GetSize()};
  }

 private:
  struct Coding {
    std::vector<float> scales{};
    int64_t zero = 0;
    int axis = 0;
  };

  template <class Fill>
  Offset table(const Fill& fill) {
    const flatbuffers::uoffset_t start = out_.StartTable();
    fill();
    return {out_.EndTable(start)};
  }

  template <class T>
  Offset list(const std::vector<T>& values) {
    return out_.CreateVector(values).Union();
  }

  template <class T>
  void add(int field, T value, T fallback = 0) {
    out_.AddElement<T>(FlatTable::offset(field), value, fallback);
  }
  void add(int field, Offset value) { out_.AddOffset(FlatTable::offset(field), value); }

  int add_tensor(const std::string& name, const TensorType& type, const Coding& coding,
                 const Tensor& stored) {
    if (stored.defined()) {
      const Tensor packed = packed_nibbles(stored);
      constexpr std::size_t kAlignment = 16;
      out_.ForceVectorAlignment(packed.byte_size(), 1, kAlignment);
      const Offset data =
          out_.CreateVector(static_cast<const std::uint8_t*>(packed.raw_data()), packed.byte_size())
              .Union();
      buffers_.push_back(table([&] { add(BufferField::kData, data); }));
    }
    const std::array lists{list(coding.scales), list(Ints(coding.scales.size(), coding.zero))};
    const Offset quantization = coding.scales.empty() ? Offset() : table([&] {
      add(QuantizationField::kScales, lists[0]);
      add(QuantizationField::kZeroPoints, lists[1]);
      add<std::int32_t>(QuantizationField::kAxis, coding.axis);
    });
    const Offset shape = list(std::vector<std::int32_t>(type.shape.begin(), type.shape.end()));
    const Offset text = out_.CreateString(name).Union();
    const auto kind =
        std::ranges::find(kTensorKinds, std::optional(type.dtype), &TensorKind::dtype);
    if (kind == kTensorKinds.end()) throw unsupported("a .tflite file cannot hold {}", type.dtype);
    tensors_.push_back(table([&] {
      add(TensorField::kShape, shape);
      add<std::uint8_t>(TensorField::kType, kind - kTensorKinds.begin());
      add<std::uint32_t>(TensorField::kBuffer, stored.defined() ? buffers_.size() - 1 : 0);
      add(TensorField::kName, text);
      add(TensorField::kQuantization, quantization);
      add<std::uint8_t>(TensorField::kIsVariable, variables_.contains(name) ? 1 : 0);
    }));
    return static_cast<int>(tensors_.size()) - 1;
  }

  /// It has the coding that its first use gives it.
  int tensor(const std::string& name, const Coding& coding) {
    if (name.empty()) return -1;
    if (const auto known = indices_.find(name); known != indices_.end()) return known->second;
    const auto stored = file_.graph.constants.find(name);
    const Tensor value = stored == file_.graph.constants.end() ? Tensor() : stored->second;
    return indices_[name] = add_tensor(name, value.defined() ? value.type() : types_.at(name),
                                       coding, variables_.contains(name) ? Tensor() : value);
  }

  static Coding one_scale(double scale, int64_t zero) {
    return scale == 0 ? Coding{} : Coding{{static_cast<float>(scale)}, zero};
  }

  /// Scales for each channel are the second input's, or the only one's. A bias has as many.
  std::vector<std::int32_t> write_inputs(const Node& node) {
    const AttributeReader attrs(node.attrs);
    std::vector<double> scales = attrs.reals("input_scales");
    Ints zeros = attrs.integers("input_zero_points");
    scales.resize(node.inputs.size());
    zeros.resize(node.inputs.size());
    const std::vector<double> each = attrs.reals("weight_scales");
    const bool is_transposed = node.op == "TRANSPOSE_CONV";
    std::vector<std::int32_t> indices;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Coding coding = one_scale(scales[i], zeros[i]);
      if (!each.empty() && i == std::min<std::size_t>(1, node.inputs.size() - 1)) {
        coding = {
            {each.begin(), each.end()}, zeros[i], static_cast<int>(attrs.integer("weight_axis"))};
      } else if (!each.empty() && scales[i] != 0 && i == (is_transposed ? 3U : 2U)) {
        coding.scales.clear();
        for (const double scale : each)
          coding.scales.push_back(static_cast<float>(scale * scales[is_transposed ? 2 : 0]));
      }
      indices.push_back(tensor(node.inputs[i], coding));
    }
    return indices;
  }

  Offset write_options(const Node& node, const Options& options) {
    const AttributeReader attrs(node.attrs);
    Offset numbers;
    for (const Option& option : options.fields) {
      if (option.kind != Option::kInts) continue;
      const Ints values = attrs.integers(option.name);
      numbers = list(std::vector<std::int32_t>(values.begin(), values.end()));
    }
    return options.type == 0 ? Offset() : table([&] {
      for (const auto& [name, field, kind, fallback] : options.fields) {
        if (kind == Option::kInts) add(field, numbers);
        if (kind == Option::kFloat) add<float>(field, attrs.real_or(name, 0));
        if (kind == Option::kInt)
          add<std::int32_t>(field, attrs.integer_or(name, fallback), fallback);
        if (kind == Option::kByte)
          add<std::uint8_t>(field, attrs.integer_or(name, fallback), fallback);
      }
    });
  }

  Offset write_operator(const Node& node) {
    const AttributeReader attrs(node.attrs);
    std::vector<int> updated = variable_inputs(node.op);
    std::erase_if(updated, [&](int i) { return i >= std::ssize(node.inputs); });
    for (const int i : updated) variables_.insert(node.inputs[i]);
    const std::vector<std::int32_t> inputs = write_inputs(node);
    std::vector<std::int32_t> outputs;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (i > 0 && i <= updated.size()) {
        variables_.insert(node.outputs[i]);
        indices_[node.outputs[i]] = inputs[updated[i - 1]];
      } else {
        outputs.push_back(tensor(
            node.outputs[i],
            one_scale(attrs.real_or("output_scale", 0), attrs.integer_or("output_zero_point", 0))));
      }
    }
    std::vector<double> inner_scales = attrs.reals("gate_scales");
    inner_scales.resize(5, attrs.real_or("hidden_scale", 0));
    std::vector<std::int32_t> inner;
    for (int i = 0; attrs.has("hidden_scale") && i < 5; ++i) {
      inner.push_back(
          add_tensor(strf("{}/inner{}", node.name, i), {DType::kInt8, {0}},
                     one_scale(inner_scales[i], attrs.integer_or("hidden_zero_point", 0)), {}));
    }
    constexpr int kLastShortCode = 127;
    const int code = builtin_code(node.op);
    if (!positions_.contains(code)) {
      positions_[code] = static_cast<int>(codes_.size());
      codes_.push_back(table([&] {
        add<std::uint8_t>(CodeField::kShortCode, std::min(code, kLastShortCode));
        add<std::int32_t>(CodeField::kCode, code);
        add<std::int32_t>(CodeField::kVersion, node.op == "BROADCAST_TO" ? 2 : 1,
                          1);  // The least that LiteRT has.
      }));
    }
    const Options options = options_of(node.op);
    const std::array parts{list(inputs), list(outputs), write_options(node, options), list(inner)};
    return table([&] {
      add<std::uint32_t>(OperatorField::kCode, positions_[code]);
      add(OperatorField::kInputs, parts[0]);
      add(OperatorField::kOutputs, parts[1]);
      add<std::uint8_t>(OperatorField::kOptionsType, options.type);
      add(OperatorField::kOptions, parts[2]);
      add(OperatorField::kIntermediates, parts[3]);
    });
  }

  const GraphFile& file_;
  const std::map<std::string, TensorType>& types_;
  flatbuffers::FlatBufferBuilder out_;
  std::vector<Offset> buffers_;
  std::vector<Offset> tensors_;
  std::vector<Offset> codes_;
  std::map<int, int> positions_;  // Of the codes.
  std::map<std::string, int> indices_;
  std::set<std::string> variables_;  // Each name that one of them has on the way.
};

}  // namespace
}  // namespace tflite

std::string tflite_bytes(const GraphFile& file, const std::map<std::string, TensorType>& types) {
  return tflite::Writer(file, types).write();
}

}  // namespace opscope
