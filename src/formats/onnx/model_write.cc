// Writes ONNX's ModelProto. The field numbers are those of onnx.proto.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>

#include "formats/json/text.h"
#include "formats/model_files.h"
#include "formats/onnx/tensor.h"
#include "graph/functions.h"
#include "graph/resolved.h"
#include "graph/sequences.h"
#include "opscope/library.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

using Out = protozero::pbf_writer;

/// The first version of the file format that knew this opset.
int ir_version(int opset) {
  return opset <= 18 ? 8 : opset <= 20 ? 9 : opset <= 22 ? 10 : std::min(opset - 12, 13);
}

/// The reader puts ONNX's own fields, such as doc_string, among the metadata. They go back here.
class MetadataWriter {
 public:
  explicit MetadataWriter(const Metadata& metadata) {
    const OrderedJson json = metadata.empty() ? OrderedJson() : OrderedJson::parse(metadata);
    for (auto member = json.begin(); json.is_object() && member != json.end(); ++member) {
      entries_.emplace_back(member.key(),
                            member->is_string() ? member->get<std::string>() : member->dump());
    }
  }

  /// Empty if there is none.
  std::string take(const std::string& key) {
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found == entries_.end()) return "";
    std::string value = std::move(found->second);
    entries_.erase(found);
    return value;
  }

  void write_own(Out& out, int field, const std::string& key) {
    if (const std::string value = take(key); !value.empty()) out.add_string(field, value);
  }

  void write_rest(Out& out, int field) const {
    for (const auto& [key, value] : entries_) {
      Out entry(out, field);
      entry.add_string(1, key);
      entry.add_string(2, value);
    }
  }

 private:
  using Entry = std::pair<std::string, std::string>;
  std::vector<Entry> entries_;
};

/// Through strings, because protozero drops a nested message that is empty, as a scalar's shape is.
std::string type_proto(const TensorInfo& info, ValueKind kind) {
  std::string shape;
  for (const Dim& dim : info.shape.value_or(std::vector<Dim>{})) {
    std::string one;
    if (dim.size >= 0) Out(one).add_int64(1, dim.size);
    if (dim.size < 0 && !dim.symbol.empty()) Out(one).add_string(2, dim.symbol);
    Out(shape).add_message(1, one);
  }
  std::string tensor;
  Out(tensor).add_int32(1, onnx_code(info.dtype));
  if (info.shape) Out(tensor).add_message(2, shape);
  const auto inside = [](int field, const std::string& message) {
    std::string outer;
    Out(outer).add_message(field, message);
    return outer;
  };
  std::string type = inside(1, tensor);
  if (kind.sequence) type = inside(4, inside(1, type));
  return kind.optional ? inside(9, inside(1, type)) : type;
}

void write_value_info(Out& graph, int field, const TensorInfo& info, ValueKind kind,
                      const Metadata& text) {
  Out out(graph, field);
  out.add_string(1, info.name);
  out.add_message(2, type_proto(info, kind));
  MetadataWriter metadata(text);
  metadata.write_own(out, 3, "doc_string");
  metadata.write_rest(out, 4);
}

/// The kind that the op expects, which graph JSON may have spelled another way; else its own.
std::string kind_of(const Op& op, const Attributes::Entry& attribute) {
  for (const Parameter& parameter : op.attr_list) {
    if (parameter.name == attribute.first) return parameter.type;
  }
  static constexpr std::array kKinds{"int",    "float",   "string", "ints",
                                     "floats", "strings", "tensor"};
  if (attribute.second.index() < kKinds.size()) return kKinds[attribute.second.index()];
  throw unsupported("attribute '{}' cannot be written as ONNX", attribute.first);
}

class OnnxWriter {
 public:
  /// `outputs` takes the place of what the graph declares about those, if it is given.
  void graph(Out& out, const ResolvedGraph& resolved, const std::vector<TensorInfo>& outputs,
             int scalar_inputs = 0) {
    const Graph& source = *resolved.source;
    for (const NodeId id : resolved.order) node(out, resolved.nodes[id]);
    out.add_string(2, source.name.empty() ? "graph" : source.name);
    for (const auto& [name, tensor] : source.constants) {
      constexpr int64_t kLeastExternal = 1024;  // Shape inference reads only those inside.
      const bool goes_out = external && tensor.byte_size() >= kLeastExternal;
      out.add_message(5, goes_out ? external->add(name, tensor) : counted(name, tensor));
    }
    for (Declaration input : source.inputs) {
      const Value& value = resolved.values[resolved.by_name.at(input.name)];
      input.dtype = value.dtype;
      if (scalar_inputs-- > 0 && !input.shape) input.shape.emplace();
      write_value_info(out, 11, input, value.kind, input.metadata);
    }
    for (std::size_t i = 0; i < resolved.outputs.size(); ++i) {
      const Value& value = resolved.values[resolved.outputs[i]];
      if (value.holds_shapes) continue;
      TensorInfo info{value.name, value.dtype};
      Metadata metadata;
      for (const Declaration& declared : source.value_info) {
        if (declared.name != value.name) continue;
        info.shape = declared.shape;
        metadata = declared.metadata;
      }
      const bool as_declared = outputs.empty() || value.kind != ValueKind{};
      write_value_info(out, 12, as_declared ? info : outputs[i], value.kind, metadata);
    }
  }

  Opsets opsets;
  std::optional<ExternalData> external;

 private:
  std::string counted(const std::string& name, const Tensor& tensor) {
    constexpr std::size_t kMostBytes = INT32_MAX - (64 << 20);
    bytes_ += tensor.byte_size();
    if (bytes_ > kMostBytes)
      throw unsupported("expected under 2 GiB of weights for ONNX; graph JSON has no limit");
    return tensor_proto(name, tensor);
  }

  void node(Out& graph_out, const ResolvedNode& resolved) {
    const Node& source = *resolved.source;
    if (resolved.op->domain == "opscope" && resolved.op->name == kFunctionResults)
      return function_results(graph_out, resolved);
    opsets.emplace(source.domain, resolved.opset);
    Out out(graph_out, 1);
    for (const std::string& name : source.inputs) out.add_string(1, name);
    for (const std::string& name : source.outputs) out.add_string(2, name);
    out.add_string(3, resolved.name);
    out.add_string(4, resolved.op->name);
    for (const Attributes::Entry& entry : source.attrs.entries()) {
      Out attribute_out(out, 5);
      attribute(attribute_out, resolved, entry);
    }
    if (!source.domain.empty()) out.add_string(7, source.domain);
    MetadataWriter metadata(source.metadata);
    metadata.write_own(out, 6, "doc_string");
    metadata.write_rest(out, 9);
  }

  /// What stands for an inlined call is an op of our own, which no other runtime has.
  static void function_results(Out& graph_out, const ResolvedNode& call) {
    for (std::size_t i = 0; i < call.source->outputs.size(); ++i) {
      Out out(graph_out, 1);
      out.add_string(1, call.source->inputs[i]);
      out.add_string(2, call.source->outputs[i]);
      out.add_string(3, i == 0 ? call.name : strf("{}/output{}", call.name, i));
      out.add_string(4, "Identity");
    }
  }

  void attribute(Out& out, const ResolvedNode& owner, const Attributes::Entry& entry) {
    const AttributeReader attrs = owner.attrs();
    const std::string& name = entry.first;
    const std::string kind = kind_of(*owner.op, entry);
    static const std::map<std::string, int> types{
        {"float", 1}, {"int", 2},    {"dtype", 2}, {"string", 3},  {"tensor", 4},
        {"graph", 5}, {"floats", 6}, {"ints", 7},  {"strings", 8}, {"type", 13}};
    out.add_string(1, name);
    if (kind == "float") out.add_float(2, attrs.real(name));
    if (kind == "int") out.add_int64(3, attrs.integer(name));
    if (kind == "dtype") out.add_int64(3, onnx_code(attrs.dtype(name)));
    if (kind == "string") out.add_string(4, attrs.text(name));
    if (kind == "tensor") out.add_message(5, counted("", attrs.tensor(name)));
    if (kind == "type") {
      const auto [value_kind, dtype] = parse_type(attrs.text(name));
      out.add_message(14, type_proto({.dtype = dtype}, value_kind));
    }
    if (kind == "graph") {
      const auto body = std::find_if(
          owner.subgraphs.begin(), owner.subgraphs.end(),
          [&](const Subgraph& each) { return each.graph->source == attrs.graph(name); });
      Out body_out(out, 6);
      // ONNX Runtime needs the shapes of the trip and the condition.
      graph(body_out, *body->graph, {}, owner.op->name == "Loop" ? 2 : 0);
    }
    if (kind == "floats") {
      for (const double value : attrs.reals(name)) out.add_float(7, static_cast<float>(value));
    } else if (kind == "ints") {
      for (const int64_t value : attrs.integers(name)) out.add_int64(8, value);
    } else if (kind == "strings") {
      for (const std::string& value : attrs.texts(name)) out.add_string(9, value);
    }
    out.add_int32(20, types.at(kind));
  }

  std::size_t bytes_ = 0;
};

}  // namespace

void write_onnx(const ResolvedGraph& graph, const std::vector<TensorInfo>& outputs,
                const std::filesystem::path& path, const OnnxOptions& options) {
  OutputGroup both;
  OutputFile file(path);
  OnnxWriter writer;
  if (options.external_weights) writer.external.emplace(path.string() + ".data");
  MetadataWriter metadata(graph.source->metadata);
  std::string body;
  Out model(body);
  {
    Out out(model, 7);
    writer.graph(out, graph, outputs);
    metadata.write_own(out, 10, "graph_doc_string");
  }
  const int opset = writer.opsets.emplace("", kDefaultOpset).first->second;
  for (const auto& [domain, number] : writer.opsets) {
    Out entry(model, 8);
    entry.add_string(1, domain);
    entry.add_int64(2, number);
  }
  std::string head;
  Out front(head);
  front.add_int64(1, ir_version(opset));
  front.add_string(2, options.keeps_producer ? metadata.take("producer_name") : "opscope");
  front.add_string(
      3, options.keeps_producer ? metadata.take("producer_version") : std::string(version()));
  metadata.write_own(front, 4, "domain");
  if (MetadataWriter rest = metadata;
      const auto number = number_in<int64_t>(rest.take("model_version"))) {
    front.add_int64(5, *number);
    metadata = rest;
  }
  metadata.write_own(front, 6, "doc_string");
  metadata.write_rest(model, 14);
  file.write(head);
  file.write(body);
  if (writer.external) writer.external->commit();
  file.commit();
  both.commit();
}

}  // namespace opscope
