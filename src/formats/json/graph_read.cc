#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/json/tensor.h"
#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "formats/tvm/graph.h"
#include "runtime/errors.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

Metadata metadata_of(const JsonField& object) {
  const std::optional<JsonField> metadata = object.find("metadata");
  return metadata ? metadata->json().dump() : "";
}

std::string domain_of(const std::string& name) { return name == "ai.onnx" ? "" : name; }

int opset_number(const JsonField& field) {
  const int64_t number = field.integer();
  if (number < 0 || number > INT32_MAX) throw field.expected("an opset number");
  return static_cast<int>(number);
}

Opsets read_opsets(const JsonField& object) {
  Opsets opsets;
  for (const auto& [domain, number] : object.members("opsets")) {
    opsets[domain_of(domain)] = opset_number(number);
  }
  if (const std::optional<JsonField> own = object.find("opset")) {
    const int listed = opsets.emplace("", opset_number(*own)).first->second;
    if (listed != own->integer()) throw own->expected(strf("{}, as in 'opsets'", listed));
  }
  return opsets;
}

Attribute read_list(const JsonField& field) {
  const Json& list = field.json();
  const auto all = [&](auto test) { return std::all_of(list.begin(), list.end(), test); };
  if (all([](const Json& value) { return value.is_number_integer(); })) return field.integers();
  if (all([](const Json& value) { return number_from_json(value).has_value(); })) {
    std::vector<double> reals;
    for (const Json& value : list) reals.push_back(number_from_json(value).value_or(0));
    return reals;
  }
  if (all([](const Json& value) { return value.is_string(); })) return field.texts();
  throw field.expected("a list of numbers or a list of strings");
}

/// The keys called "op", of which each node has one. This is far quicker than parsing.
int64_t count_ops(std::string_view text) {
  constexpr std::string_view kKey = R"("op")";
  int64_t count = 0;
  while (const void* found = memmem(text.data(), text.size(), kKey.data(), kKey.size())) {
    text.remove_prefix(static_cast<const char*>(found) - text.data() + kKey.size());
    const std::size_t next = text.find_first_not_of(" \t\r\n");
    count += next != std::string_view::npos && text[next] == ':' ? 1 : 0;
  }
  return count;
}

class Reader {
 public:
  GraphFile read(const JsonField& root, const ReadOptions& options) {
    check_header(root);
    root.expect_keys({"format", "version", "opset", "opsets", "name", "inputs", "params",
                      "constants", "nodes", "outputs", "value_info", "functions"});
    if (const std::optional<JsonField> name = root.find("params")) {
      const std::filesystem::path path =
          within("params", [&] { return path_inside(options.folder, name->text()); });
      if (!options.params_optional || std::filesystem::exists(path)) {
        params_ = within("params", [&] { return map_tensors(path); });
        if (options.opened) options.opened(name->text());
      }
    }
    GraphFile file{graph(root), {}, read_opsets(root)};
    for (const JsonField& field : root.elements("functions")) {
      file.functions.push_back(function(field));
    }
    for (const auto& [name, tensor] : params_) {
      if (referred_to_.contains(name) || file.graph.constants.emplace(name, tensor).second)
        continue;
      throw invalid("tensor '{}' is in both 'constants' and 'params'; expected it in one", name);
    }
    return file;
  }

 private:
  static void check_header(const JsonField& root) {
    const std::optional<JsonField> format = root.find("format");
    if (!format)
      throw invalid(R"(expected graph JSON, with "format": "opscope", found no 'format')");
    if (lower_case(format->text()) != "opscope") throw format->expected("\"opscope\"");
    if (const JsonField version = root.at("version"); version.integer() != kGraphJsonVersion) {
      throw version.expected(strf("{}, the version that this release reads", kGraphJsonVersion));
    }
  }

  Graph graph(const JsonField& object) {
    Graph result;
    result.name = object.text("name");
    for (const JsonField& field : object.elements("inputs")) {
      result.inputs.push_back(declaration(field));
    }
    for (const auto& [name, field] : object.members("constants")) {
      result.constants[name] = tensor(field);
    }
    for (const JsonField& field : object.at("nodes").elements())
      result.nodes.push_back(node(field));
    result.outputs = object.at("outputs").texts();
    for (const JsonField& field : object.elements("value_info")) {
      result.value_info.push_back(declaration(field));
    }
    result.metadata = metadata_of(object);
    return result;
  }

  Declaration declaration(const JsonField& field) const {
    if (depth_ > 0 && field.json().is_string()) return {{field.text()}, {}};
    const auto flag = [&](const char* key) {
      const std::optional<JsonField> value = field.find(key);
      if (value && !value->json().is_boolean()) throw value->expected("true or false");
      return value && value->json().get<bool>();
    };
    return {info_from_json(field), metadata_of(field), {flag("sequence"), flag("optional")}};
  }

  Tensor tensor(const JsonField& field) {
    const std::optional<JsonField> name = field.find("param");
    if (!name) return tensor_from_json(field);
    field.expect_keys({"param"});
    const auto found = params_.find(name->text());
    if (found == params_.end()) throw name->expected("the name of a tensor in the 'params' file");
    referred_to_.insert(found->first);
    return found->second;
  }

  Node node(const JsonField& object) {
    object.expect_keys({"name", "op", "domain", "device", "inputs", "outputs", "attrs"});
    return {
        .name = object.text("name"),
        .op = object.at("op").text(),
        .domain = domain_of(object.text("domain")),
        .device = object.text("device"),
        .inputs = object.find("inputs") ? object.at("inputs").texts() : std::vector<std::string>{},
        .outputs =
            object.find("outputs") ? object.at("outputs").texts() : std::vector<std::string>{},
        .attrs = attributes(object, "attrs"),
        .metadata = metadata_of(object)};
  }

  Attributes attributes(const JsonField& object, const std::string& key) {
    Attributes result;
    for (const auto& [name, field] : object.members(key)) {
      if (name != "metadata") result.set(name, attribute(field));
    }
    return result;
  }

  Attribute attribute(const JsonField& field) {
    const Json& value = field.json();
    if (value.is_boolean()) return int64_t{value.get<bool>()};
    if (value.is_number_integer()) return field.integer();
    if (value.is_number()) return value.get<double>();
    if (value.is_string()) return field.text();
    if (value.is_array()) return read_list(field);
    if (value.is_object()) {
      field.expect_keys({"tensor", "graph", "ref"});
      if (const auto inner = field.find("tensor")) return tensor(*inner);
      if (const auto inner = field.find("graph")) return subgraph(*inner);
      if (const auto inner = field.find("ref")) return AttributeRef{inner->text()};
    }
    throw field.expected(R"(a number, a string, a list, {"tensor": ...} or {"graph": ...})");
  }

  GraphPtr subgraph(const JsonField& object) {
    object.expect_keys({"name", "inputs", "constants", "nodes", "outputs", "value_info"});
    check_nesting(++depth_);
    auto result = std::make_shared<const Graph>(graph(object));
    --depth_;
    return result;
  }

  Function function(const JsonField& object) {
    object.expect_keys({"name", "domain", "opset", "opsets", "inputs", "outputs", "attrs",
                        "attr_defaults", "nodes"});
    Function result;
    result.name = object.at("name").text();
    result.domain = domain_of(object.text("domain"));
    for (const JsonField& name : object.elements("inputs")) result.inputs.push_back(name.text());
    result.outputs = object.at("outputs").texts();
    for (const JsonField& name : object.elements("attrs")) result.attr_names.push_back(name.text());
    result.defaults = attributes(object, "attr_defaults");
    for (const JsonField& field : object.at("nodes").elements())
      result.nodes.push_back(node(field));
    result.opsets = read_opsets(object);
    result.metadata = metadata_of(object);
    return result;
  }

  TensorMap params_;
  std::set<std::string> referred_to_;
  int depth_ = 0;
};

}  // namespace

GraphFile read_graph_json(std::string_view bytes, const ReadOptions& options) {
  std::string text = to_utf8(bytes);
  check_node_count(count_ops(text));
  // TVM writes a name's bytes as they are, UTF-8 or not.
  if (text.find("\"arg_nodes\"") != std::string::npos) text = valid_utf8(text);
  const Json json = parse_utf8_json(std::move(text));
  const JsonField root(json);
  return is_tvm_graph(root) ? read_tvm_graph(root, options.library, options.for_cuda)
                            : Reader().read(root, options);
}

}  // namespace opscope
