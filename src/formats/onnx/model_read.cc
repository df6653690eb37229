// Reads ONNX's ModelProto. The field numbers are those of onnx.proto.
#include "formats/json/text.h"
#include "formats/model_files.h"
#include "formats/onnx/protobuf.h"
#include "formats/onnx/tensor.h"
#include "formats/onnx/types.h"
#include "graph/sequences.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

using Properties = std::vector<std::pair<std::string, std::string>>;

void add_text(Properties& properties, const char* key, ProtoReader& in) {
  if (std::string text = in.text(); !text.empty()) properties.emplace_back(key, std::move(text));
}

std::string onnx_domain(ProtoReader& in) {
  std::string domain = in.text();
  return domain == "ai.onnx" ? "" : domain;
}

std::string_view bytes_in(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw_data()),
          static_cast<std::size_t>(tensor.byte_size())};
}

void add_opset(Opsets& opsets, std::string_view bytes) {
  std::string domain;
  int64_t version = 0;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: domain = onnx_domain(in); break;
      case 2: version = in.integer(); break;
      default: in.skip();
    }
  }
  opsets[domain] = static_cast<int>(std::clamp<int64_t>(version, 0, INT32_MAX));
}

/// A ValueInfoProto.
struct ValueInfo {
  Declaration declared;
  bool typed = false;
};

ValueInfo read_value_info(std::string_view bytes) {
  ValueInfo info;
  Properties properties;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: info.declared.name = in.text(); break;
      case 2: info.typed = read_onnx_type(in.bytes(), info.declared); break;
      case 3: add_text(properties, "doc_string", in); break;
      case 4: properties.push_back(in.key_and_value()); break;
      default: in.skip();
    }
  }
  info.declared.metadata = json_object_of(properties);
  return info;
}

class OnnxReader {
 public:
  OnnxReader(const Bytes& content, const ReadOptions& options)
      : content_(content), tensors_(options) {}

  GraphFile model() {
    GraphFile file;
    Properties properties;
    std::optional<std::string_view> body;
    for (ProtoReader in(content_.view); in.next();) {
      switch (in.field()) {
        case 2: add_text(properties, "producer_name", in); break;
        case 3: add_text(properties, "producer_version", in); break;
        case 4: add_text(properties, "domain", in); break;
        case 5: properties.emplace_back("model_version", std::to_string(in.integer())); break;
        case 6: add_text(properties, "doc_string", in); break;
        case 7: body = in.bytes(); break;
        case 8: add_opset(file.opsets, in.bytes()); break;
        case 14: properties.push_back(in.key_and_value()); break;
        case 25: file.functions.push_back(function(in.bytes())); break;
        default: in.skip();
      }
    }
    // Writers put the opsets after the graph, so a file cut off there would otherwise look whole.
    if (!body || file.opsets.empty()) throw protozero::end_of_buffer_exception();
    file.graph = graph(*body, std::move(properties));
    file.has_external_weights = tensors_.has_read_files();
    return file;
  }

 private:
  Graph graph(std::string_view bytes, Properties properties) {
    check_nesting(depth_++);
    count_nodes(bytes, 1);
    Graph result;
    for (ProtoReader in(bytes); in.next();) {
      switch (in.field()) {
        case 1: result.nodes.push_back(node(in.bytes(), result.nodes.size())); break;
        case 2: result.name = in.text(); break;
        case 5: add_initializer(result, in.bytes(), false); break;
        case 10: add_text(properties, "graph_doc_string", in); break;
        case 11: add_input(result, read_value_info(in.bytes())); break;
        case 12: result.outputs.push_back(add_value_info(result, in.bytes())); break;
        case 13: add_value_info(result, in.bytes()); break;
        case 15: add_initializer(result, in.bytes(), true); break;
        case 16: properties.push_back(in.key_and_value()); break;
        default: in.skip();
      }
    }
    result.metadata = json_object_of(properties);
    --depth_;
    return result;
  }

  /// Before any is read.
  void count_nodes(std::string_view bytes, std::uint32_t field) {
    for (ProtoReader in(bytes); in.next(); in.skip()) nodes_ += in.field() == field ? 1 : 0;
    check_node_count(nodes_);
  }

  /// A TensorProto, or a SparseTensorProto.
  std::pair<std::string, Tensor> tensor(std::string_view bytes, bool sparse) {
    return sparse ? read_sparse_tensor(content_.part(bytes), tensors_)
                  : tensors_.read(content_.part(bytes));
  }

  void add_initializer(Graph& into, std::string_view bytes, bool sparse) {
    if (std::optional<Declaration> foreign = foreign_tensor(bytes, sparse))
      return into.foreign_weights.push_back(std::move(*foreign));
    const auto [name, value] = tensor(bytes, sparse);
    const auto [entry, added] = into.constants.emplace(name, value);
    // Some converters write a shared weight once for each of its users.
    if (!added &&
        (value.type() != entry->second.type() || bytes_in(value) != bytes_in(entry->second)))
      throw invalid("initializer '{}' is given twice, with different values; expected one", name);
  }

  void add_input(Graph& into, const ValueInfo& info) const {
    // A subgraph's inputs take their types from its node.
    if (depth_ == 1 && !info.typed)
      throw unsupported("tensor '{}': expected a type, found none", info.declared.name);
    into.inputs.push_back(info.declared);
  }

  static std::string add_value_info(Graph& into, std::string_view bytes) {
    const ValueInfo info = read_value_info(bytes);
    if (info.typed) into.value_info.push_back(info.declared);
    return info.declared.name;
  }

  Node node(std::string_view bytes, std::size_t index) {
    Node result;
    Properties properties;
    std::vector<std::string_view> attributes;
    std::string overload;
    for (ProtoReader in(bytes); in.next();) {
      switch (in.field()) {
        case 1: result.inputs.push_back(in.text()); break;
        case 2: result.outputs.push_back(in.text()); break;
        case 3: result.name = in.text(); break;
        case 4: result.op = in.text(); break;
        case 5: attributes.push_back(in.bytes()); break;
        case 6: add_text(properties, "doc_string", in); break;
        case 7: result.domain = onnx_domain(in); break;
        case 8: overload = in.text(); break;
        case 9: properties.push_back(in.key_and_value()); break;
        default: in.skip();
      }
    }
    if (!overload.empty()) result.op += ":" + overload;
    try {
      for (const std::string_view attribute : attributes) {
        std::string reason = add_attribute(result.attrs, attribute);
        if (result.unreadable.empty()) result.unreadable = std::move(reason);
      }
    } catch (const Error& error) {
      throw error.within(strf("node '{}' ({})",
                              result.name.empty() ? strf("{}#{}", result.op, index) : result.name,
                              result.op));
    }
    result.metadata = json_object_of(properties);
    return result;
  }

  /// Returns why it is left out, if it is of a type that opscope lacks.
  std::string add_attribute(Attributes& into, std::string_view bytes) {
    std::string name;
    std::optional<Declaration> foreign;
    int64_t type = 0;
    std::optional<Attribute> single;
    std::vector<double> reals;
    Ints integers;
    std::vector<std::string> texts;
    for (ProtoReader in(bytes); in.next();) {
      switch (in.field()) {
        case 1: name = in.text(); break;
        case 2: single = double{in.real()}; break;
        case 3: single = in.integer(); break;
        case 4: single = in.text(); break;
        case 5:
        case 22: {
          const bool sparse = in.field() == 22;
          const std::string_view message = in.bytes();
          foreign = foreign_tensor(message, sparse);
          if (!foreign) single = tensor(message, sparse).second;
          break;
        }
        case 6: single = std::make_shared<const Graph>(graph(in.bytes(), {})); break;
        case 7: in.append_floats(reals); break;
        case 8: in.append_integers(integers); break;
        case 9: texts.push_back(in.text()); break;
        case 14: {
          Declaration declared;
          if (!read_onnx_type(in.bytes(), declared)) break;
          if (!declared.foreign_type.empty()) foreign = declared;
          single = type_name(declared.kind, to_string(declared.dtype));
          break;
        }
        case 20: type = in.integer(); break;
        case 21:
          if (std::string target = in.text(); !target.empty()) single = AttributeRef{target};
          break;
        default: in.skip();
      }
    }
    if (name.starts_with("__")) return "";  // A tool's own note, which ONNX's checker passes over.
    if (foreign)
      return strf("attribute '{}' has the type {}, which is not supported", name,
                  foreign->foreign_type);
    if (name == "sparse_value" && type == 11) name = "value";  // Constant's, now dense.
    // A proto3 writer leaves out a zero or an empty string, so that only the type tells of it.
    if (!single && type == 1) single = 0.0;
    if (!single && type == 2) single = int64_t{0};
    if (!single && type == 3) single = std::string();
    if (!single && !reals.empty()) single = std::move(reals);
    if (!single && !texts.empty()) single = std::move(texts);
    if (!single && (type == 0 || (type >= 6 && type <= 8))) single = std::move(integers);
    if (!single) {
      return strf("attribute '{}' has ONNX type {}; expected numbers, text, a tensor or a graph",
                  name, type);
    }
    into.set(name, std::move(*single));
    return "";
  }

  Function function(std::string_view bytes) {
    count_nodes(bytes, 7);
    Function result;
    std::string unreadable;
    Properties properties;
    std::string overload;
    for (ProtoReader in(bytes); in.next();) {
      switch (in.field()) {
        case 1: result.name = in.text(); break;
        case 4: result.inputs.push_back(in.text()); break;
        case 5: result.outputs.push_back(in.text()); break;
        case 6: result.attr_names.push_back(in.text()); break;
        case 7: result.nodes.push_back(node(in.bytes(), result.nodes.size())); break;
        case 8: add_text(properties, "doc_string", in); break;
        case 9: add_opset(result.opsets, in.bytes()); break;
        case 10: result.domain = onnx_domain(in); break;
        case 11:
          if (std::string reason = add_attribute(result.defaults, in.bytes()); !reason.empty())
            unreadable = std::move(reason);
          break;
        case 13: overload = in.text(); break;
        case 14: properties.push_back(in.key_and_value()); break;
        default: in.skip();
      }
    }
    if (!unreadable.empty() && !result.nodes.empty()) result.nodes[0].unreadable = unreadable;
    if (!overload.empty()) result.name += ":" + overload;
    result.metadata = json_object_of(properties);
    return result;
  }

  const Bytes& content_;
  OnnxTensorReader tensors_;
  int depth_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace

GraphFile read_onnx(const Bytes& content, const ReadOptions& options) {
  return read_protobuf("an ONNX model or graph JSON",
                       [&] { return OnnxReader(content, options).model(); });
}

}  // namespace opscope
