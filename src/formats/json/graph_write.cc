#include <nlohmann/json.hpp>

#include "formats/json/graph_pair.h"
#include "formats/json/tensor.h"
#include "formats/model_files.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

void put_text(OrderedJson& object, const char* key, const std::string& text) {
  if (!text.empty()) object[key] = text;
}

void put_filled(OrderedJson& object, const char* key, OrderedJson value) {
  if (!value.empty()) object[key] = std::move(value);
}

OrderedJson with_metadata(OrderedJson object, const Metadata& metadata) {
  if (!metadata.empty()) object["metadata"] = OrderedJson::parse(metadata);
  return object;
}

OrderedJson declarations(const std::vector<Declaration>& list) {
  OrderedJson result = OrderedJson::array();
  for (const Declaration& declared : list) {
    OrderedJson object = info_to_json(declared);
    if (declared.kind.sequence) object["sequence"] = true;
    if (declared.kind.optional) object["optional"] = true;
    result.push_back(with_metadata(std::move(object), declared.metadata));
  }
  return result;
}

void put_opsets(OrderedJson& object, Opsets opsets) {
  if (const auto own = opsets.extract("")) object["opset"] = own.mapped();
  put_filled(object, "opsets", opsets);
}

class Writer {
 public:
  void write(const GraphFile& file, const std::filesystem::path& path) {
    Graph top = file.graph;
    params_.swap(top.constants);
    // safetensors keeps this one name for itself.
    if (auto reserved = params_.extract("__metadata__")) top.constants.insert(std::move(reserved));

    OrderedJson body = graph(top);
    OrderedJson functions = OrderedJson::array();
    for (const Function& each : file.functions) functions.push_back(function(each));
    put_filled(body, "functions", std::move(functions));

    OrderedJson root{{"format", "opscope"}, {"version", kGraphJsonVersion}};
    put_opsets(root, file.opsets);
    if (!params_.empty()) root["params"] = weights_beside(path).filename().string();
    root.update(body);
    write_graph_pair(path, format_json(root), params_);
  }

 private:
  OrderedJson graph(const Graph& source) {
    OrderedJson object = OrderedJson::object();
    put_text(object, "name", source.name);
    object["inputs"] = declarations(source.inputs);
    for (const auto& [name, value] : source.constants) object["constants"][name] = tensor(value);
    object["nodes"] = nodes(source.nodes);
    object["outputs"] = source.outputs;
    std::vector<Declaration> known = source.value_info;
    std::erase_if(known, [](const Declaration& each) { return !each.foreign_type.empty(); });
    put_filled(object, "value_info", declarations(known));
    return with_metadata(std::move(object), source.metadata);
  }

  OrderedJson function(const Function& source) {
    OrderedJson object{{"name", source.name}};
    put_text(object, "domain", source.domain);
    put_opsets(object, source.opsets);
    object["inputs"] = source.inputs;
    object["outputs"] = source.outputs;
    put_filled(object, "attrs", source.attr_names);
    put_filled(object, "attr_defaults", attributes(source.defaults));
    object["nodes"] = nodes(source.nodes);
    return with_metadata(std::move(object), source.metadata);
  }

  OrderedJson nodes(const std::vector<Node>& list) {
    OrderedJson result = OrderedJson::array();
    for (const Node& node : list) {
      OrderedJson object = OrderedJson::object();
      put_text(object, "name", node.name);
      object["op"] = node.op;
      put_text(object, "domain", node.domain);
      put_text(object, "device", node.device);
      object["inputs"] = node.inputs;
      object["outputs"] = node.outputs;
      put_filled(object, "attrs", attributes(node.attrs));
      result.push_back(with_metadata(std::move(object), node.metadata));
    }
    return result;
  }

  OrderedJson attributes(const Attributes& attrs) {
    OrderedJson object;
    for (const auto& [name, value] : attrs.entries()) {
      object[name] = std::visit([this](const auto& held) { return this->attribute(held); }, value);
    }
    return object;
  }

  template <class T>
  OrderedJson attribute(const T& value) {
    if constexpr (std::is_same_v<T, double>) {
      return float_to_json(static_cast<float>(value));
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      OrderedJson list = OrderedJson::array();
      for (const double each : value) list.push_back(attribute(each));
      return list;
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return {{"tensor", tensor(value)}};
    } else if constexpr (std::is_same_v<T, GraphPtr>) {
      return {{"graph", graph(*value)}};
    } else if constexpr (std::is_same_v<T, AttributeRef>) {
      return {{"ref", value.name}};
    } else {
      return value;
    }
  }

  OrderedJson tensor(const Tensor& value) {
    constexpr int64_t kLargestInline = 1024;
    if (value.size() <= kLargestInline) return tensor_to_json(value);
    std::string name = strf("opscope.tensor.{}", params_.size());
    while (!params_.emplace(name, value).second) name += "'";
    return {{"param", name}};
  }

  TensorMap params_;
};

}  // namespace

void write_graph_json(const GraphFile& file, const std::filesystem::path& path) {
  Writer().write(file, path);
}

}  // namespace opscope
