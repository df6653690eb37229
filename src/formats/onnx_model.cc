// Reads ONNX's ModelProto. The field numbers are those of onnx.proto.
#include "formats/json_text.h"
#include "formats/model_files.h"
#include "formats/onnx_tensor.h"
#include "formats/protobuf.h"
#include "runtime/dtype.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

using Properties = std::vector<std::pair<std::string, std::string>>;

void add_text(Properties& properties, const char* key, ProtoReader& in) {
  if (std::string text = in.text(); !text.empty()) properties.emplace_back(key, std::move(text));
}

std::string domain_of(ProtoReader& in) {
  std::string domain = in.text();
  return domain == "ai.onnx" ? "" : domain;
}

void add_opset(Opsets& opsets, std::string_view bytes) {
  std::string domain;
  int64_t version = 0;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: domain = domain_of(in); break;
      case 2: version = in.integer(); break;
      default: in.skip();
    }
  }
  opsets[domain] = static_cast<int>(std::clamp<int64_t>(version, 0, INT32_MAX));
}

std::vector<Dim> read_shape(std::string_view bytes) {
  std::vector<Dim> dims;
  for (ProtoReader shape(bytes); shape.next();) {
    Dim& dim = dims.emplace_back();
    for (ProtoReader in(shape.bytes()); in.next();) {
      switch (in.field()) {
        case 1: dim.size = std::max<int64_t>(in.integer(), -1); break;
        case 2: dim.symbol = in.text(); break;
        default: in.skip();
      }
    }
    if (dim.symbol == "?") dim.symbol.clear();  // Some converters' word for "unknown".
  }
  return dims;
}

/// A ValueInfoProto. Its dtype is still ONNX's number, and 0 unless it is a typed tensor.
struct ValueInfo {
  Declaration declared;
  int64_t data_type = 0;

  Declaration typed() const {
    return within(strf("tensor '{}'", declared.name), [&] {
      if (data_type == 0) throw unsupported("expected a tensor type, found another kind or none");
      Declaration result = declared;
      result.dtype = dtype_from_onnx(data_type);
      return result;
    });
  }
};

void read_type(std::string_view bytes, ValueInfo& info) {
  for (ProtoReader type(bytes); type.next();) {
    if (type.field() != 1) {
      type.skip();
      continue;
    }
    for (ProtoReader in(type.bytes()); in.next();) {
      switch (in.field()) {
        case 1: info.data_type = in.integer(); break;
        case 2: info.declared.shape = read_shape(in.bytes()); break;
        default: in.skip();
      }
    }
  }
}

ValueInfo read_value_info(std::string_view bytes) {
  ValueInfo info;
  Properties properties;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: info.declared.name = in.text(); break;
      case 2: read_type(in.bytes(), info); break;
      case 3: add_text(properties, "doc_string", in); break;
      case 4: properties.push_back(in.key_and_value()); break;
      default: in.skip();
    }
  }
  info.declared.metadata = json_object_of(properties);
  return info;
}

class Reader {
 public:
  Reader(const Bytes& content, const ReadOptions& options) : content_(content), tensors_(options) {}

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
        case 5: add_initializer(result, in.bytes()); break;
        case 10: add_text(properties, "graph_doc_string", in); break;
        case 11: add_input(result, read_value_info(in.bytes())); break;
        case 12: result.outputs.push_back(add_value_info(result, in.bytes())); break;
        case 13: add_value_info(result, in.bytes()); break;
        case 15: throw unsupported("expected dense initializers, found a sparse one");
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

  void add_initializer(Graph& into, std::string_view bytes) {
    const auto [entry, added] = into.constants.insert(tensors_.read(content_.part(bytes)));
    if (!added) throw invalid("initializer '{}' is given twice; expected it once", entry->first);
  }

  void add_input(Graph& into, const ValueInfo& info) const {
    // A subgraph's inputs take their types from its node.
    into.inputs.push_back(depth_ > 1 && info.data_type == 0 ? info.declared : info.typed());
  }

  static std::string add_value_info(Graph& into, std::string_view bytes) {
    const ValueInfo info = read_value_info(bytes);
    for (int i = 0; i < kDTypeCount; ++i) {
      if (onnx_code(static_cast<DType>(i)) == info.data_type)
        into.value_info.push_back(info.typed());
    }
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
        case 7: result.domain = domain_of(in); break;
        case 8: overload = in.text(); break;
        case 9: properties.push_back(in.key_and_value()); break;
        default: in.skip();
      }
    }
    if (!overload.empty()) result.op += ":" + overload;
    try {
      for (const std::string_view attribute : attributes) add_attribute(result.attrs, attribute);
    } catch (const Error& error) {
      throw error.within(strf("node '{}' ({})",
                              result.name.empty() ? strf("{}#{}", result.op, index) : result.name,
                              result.op));
    }
    result.metadata = json_object_of(properties);
    return result;
  }

  void add_attribute(Attributes& into, std::string_view bytes) {
    std::string name;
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
        case 5: single = tensors_.read(content_.part(in.bytes())).second; break;
        case 6: single = std::make_shared<const Graph>(graph(in.bytes(), {})); break;
        case 7: in.append_floats(reals); break;
        case 8: in.append_integers(integers); break;
        case 9: texts.push_back(in.text()); break;
        case 20: type = in.integer(); break;
        case 21:
          if (std::string target = in.text(); !target.empty()) single = AttributeRef{target};
          break;
        default: in.skip();
      }
    }
    // A proto3 writer leaves out a zero or an empty string, so that only the type tells of it.
    if (single) return into.set(name, std::move(*single));
    if (type == 1) return into.set(name, 0.0);
    if (type == 2) return into.set(name, int64_t{0});
    if (type == 3) return into.set(name, std::string());
    if (!reals.empty()) return into.set(name, std::move(reals));
    if (!texts.empty()) return into.set(name, std::move(texts));
    if (type == 0 || (type >= 6 && type <= 8)) return into.set(name, std::move(integers));
    throw unsupported(
        "attribute '{}' has ONNX type {}; expected numbers, text, a tensor or a graph", name, type);
  }

  Function function(std::string_view bytes) {
    count_nodes(bytes, 7);
    Function result;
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
        case 10: result.domain = domain_of(in); break;
        case 11: add_attribute(result.defaults, in.bytes()); break;
        case 13: overload = in.text(); break;
        case 14: properties.push_back(in.key_and_value()); break;
        default: in.skip();
      }
    }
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
                       [&] { return Reader(content, options).model(); });
}

}  // namespace opscope
