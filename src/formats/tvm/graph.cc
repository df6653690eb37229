#include "formats/tvm/graph.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

int64_t decimal(const JsonField& field) {
  if (!field.json().is_string()) return field.integer();
  if (const auto number = number_in<int64_t>(field.text())) return *number;
  throw field.expected("a whole number");
}

DType parse_dltype(const JsonField& field) try {
  const std::string text = field.text();
  if (text == "uint1") return DType::kBool;
  const DType dtype = parse_dtype(text == "bfloat"                                     ? "bfloat16"
                                  : text == "int" || text == "uint" || text == "float" ? text + "32"
                                                                                       : text);
  if (is_small(dtype))
    throw unsupported("expected a dtype that a compiled function can be given, found {}", dtype);
  return dtype;
} catch (const Error& error) {
  throw field.locate(error);
}

/// A __nop or a __copy is a view. The planner moves its tensor when another device needs it.
std::shared_ptr<const Op> define(CompiledFunction function, bool is_view) {
  const auto compiled = std::make_shared<const CompiledFunction>(std::move(function));
  OpDef def{.name = compiled->name,
            .domain = "tvm",
            .signature = "inputs?*:any -> outputs*:any",
            .attrs = "*",
            .view = is_view ? reshaped_view : nullptr,
            .flops = no_flops,
            .compiled = compiled};
  def.shapes = [compiled](const OpContext&) {
    Shapes shapes;
    for (const TensorType& type : compiled->outputs) shapes.push_back(type.shape);
    return shapes;
  };
  def.dtypes = [compiled](const TypeContext&) {
    DTypes dtypes;
    for (const TensorType& type : compiled->outputs) dtypes.push_back(type.dtype);
    return dtypes;
  };
  return std::make_shared<const Op>(make_op(std::move(def)));
}

class Reader {
 public:
  Reader(const JsonField& root, std::shared_ptr<const TvmLibrary> library, bool for_cuda)
      : root_(root),
        library_(std::move(library)),
        nodes_(root.at("nodes").elements()),
        for_cuda_(for_cuda) {}

  GraphFile read() {
    tvm_->json = root_.json().dump();
    read_entries();
    name_entries();
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      if (tvm_->nodes[id].index >= 0) add_call(id);
    }
    std::vector<bool> listed(nodes_.size());
    for (const JsonField& field : root_.at("arg_nodes").elements()) {
      const int64_t id = field.integer();
      if (id < 0 || id >= std::ssize(nodes_) || tvm_->nodes[id].index >= 0 || listed[id])
        throw field.expected("the id of a placeholder, once");
      listed[id] = true;
      tvm_->arguments.push_back(static_cast<int>(id));
      const TvmGraph::Entry& entry = tvm_->nodes[id].outputs[0];
      Declaration& input =
          file_.graph.inputs.emplace_back(Declaration{{entry.tensor, entry.type.dtype}, {}});
      std::vector<Dim>& dims = input.shape.emplace();
      for (const int64_t size : entry.type.shape) dims.push_back({size});
    }
    for (const JsonField& head : root_.at("heads").elements())
      file_.graph.outputs.push_back(entry_at(head, nodes_.size()).tensor);
    file_.tvm = tvm_;
    return std::move(file_);
  }

 private:
  /// The payload of one of the tables, which have a value for each entry. Empty if it is absent.
  std::vector<JsonField> table(const char* key, int64_t count, bool required) const {
    const JsonField attrs = root_.at("attrs");
    if (!required && !attrs.find(key)) return {};
    const std::vector<JsonField> pair = attrs.at(key).elements();
    if (pair.size() != 2) throw attrs.at(key).expected("a type's name and a list");
    std::vector<JsonField> values = pair[1].elements();
    if (std::ssize(values) != count)
      throw pair[1].locate(
          invalid("expected {} values, one for each entry, found {}", count, values.size()));
    return values;
  }

  void read_entries() {
    for (const JsonField& node : nodes_) {
      const std::string op = node.at("op").text();
      if (op == "null" || op == "tvm_op") continue;
      throw node.locate(unsupported(
          "expected a compiled graph, found the op '{}' of one that NNVM or MXNet has not compiled",
          op));
    }
    const JsonField rows_field = root_.at("node_row_ptr");
    const std::vector<int64_t> rows = rows_field.integers();
    if (rows.size() != nodes_.size() + 1 || rows[0] != 0 ||
        std::adjacent_find(rows.begin(), rows.end(), std::greater_equal()) != rows.end()) {
      throw rows_field.expected(strf("{} rising totals from 0", nodes_.size() + 1));
    }
    const std::vector<JsonField> shapes = table("shape", rows.back(), true);
    const std::vector<JsonField> types = table("dltype", rows.back(), true);
    const std::vector<JsonField> storage = table("storage_id", rows.back(), true);
    const std::vector<JsonField> devices = table("device_index", rows.back(), false);
    int calls = 0;
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      TvmGraph::Node& node = tvm_->nodes.emplace_back();
      node.name = nodes_[id].at("name").text();
      if (nodes_[id].at("op").text() == "tvm_op") node.index = calls++;
      if (node.index < 0 && rows[id + 1] - rows[id] != 1)
        throw rows_field.expected(strf("one output for placeholder {}", id));
      for (int64_t entry = rows[id]; entry < rows[id + 1]; ++entry) {
        node.outputs.push_back(
            {"", {parse_dltype(types[entry]), shapes[entry].integers()}, storage[entry].integer()});
        within(strf("the shape of entry {}", entry), [&] { byte_count(node.outputs.back().type); });
      }
      const int64_t fallback = for_cuda_ ? CompiledFunction::kCuda : CompiledFunction::kCpu;
      devices_.push_back(static_cast<int>(std::clamp<int64_t>(
          devices.empty() ? fallback : devices[rows[id]].integer(), 0, INT32_MAX)));
    }
  }

  /// A tensor has its node's name, with "#ID" if that is shared, and ":OUTPUT" if there are
  /// several.
  void name_entries() {
    std::vector<Node> named(nodes_.size());
    for (std::size_t id = 0; id < named.size(); ++id) {
      named[id].name = tvm_->nodes[id].name;
      named[id].op = "node";
    }
    names_ = unique_node_names(named);
    std::unordered_set<std::string> taken(names_.begin(), names_.end());
    for (std::size_t id = 0; id < names_.size(); ++id) {
      std::vector<TvmGraph::Entry>& outputs = tvm_->nodes[id].outputs;
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        std::string& name = outputs[i].tensor =
            outputs.size() == 1 ? names_[id] : strf("{}:{}", names_[id], i);
        while (outputs.size() > 1 && !taken.insert(name).second) name += "'";
      }
    }
  }

  const TvmGraph::Entry& entry_at(const JsonField& reference, std::size_t before) const {
    const std::vector<int64_t> parts = reference.integers();
    if (parts.size() < 2 || parts.size() > 3 || parts[0] < 0 ||
        parts[0] >= static_cast<int64_t>(before) || parts[1] < 0 ||
        parts[1] >= std::ssize(tvm_->nodes[parts[0]].outputs)) {
      throw reference.expected("[node, output], for an earlier node and one of its outputs");
    }
    return tvm_->nodes[parts[0]].outputs[parts[1]];
  }

  void add_call(int id) {
    const JsonField& field = nodes_[id];
    const JsonField attrs = field.find("attr") ? field.at("attr") : field.at("attrs");
    const std::vector<TvmGraph::Entry>& outputs = tvm_->nodes[id].outputs;
    std::vector<const TvmGraph::Entry*> inputs;
    for (const JsonField& reference : field.at("inputs").elements())
      inputs.push_back(&entry_at(reference, id));
    for (const auto& [key, count] :
         {std::pair{"num_inputs", inputs.size()}, {"num_outputs", outputs.size()}}) {
      if (decimal(attrs.at(key)) != static_cast<int64_t>(count))
        throw attrs.at(key).expected(strf("{}, as the node has", count));
    }
    CompiledFunction function{attrs.at("func_name").text(),
                              decimal(attrs.at("flatten_data")) != 0,
                              devices_[id],
                              {},
                              library_};
    Node& node = file_.graph.nodes.emplace_back();
    node.name = names_[id];
    node.op = function.name;
    node.domain = "tvm";
    node.position = id;
    bool is_view = false;
    if (function.is_built_in()) {
      inputs = {source_of(field, inputs, outputs)};
      is_view = inputs[0]->type.dtype == outputs[0].type.dtype;
    }
    for (const TvmGraph::Entry* input : inputs) node.inputs.push_back(input->tensor);
    for (const TvmGraph::Entry& output : outputs) {
      node.outputs.push_back(output.tensor);
      function.outputs.push_back(output.type);
    }
    for (const auto& [key, value] : attrs.members()) {
      const bool needed = key == "func_name" || key == "flatten_data" || key.starts_with("num_");
      if (!needed && value.json().is_string()) node.attrs.set(key, value.text());
    }
    node.definition = define(std::move(function), is_view);
  }

  /// The input whose bytes a __nop or a __copy passes on: the last that shares its storage, if any.
  static const TvmGraph::Entry* source_of(const JsonField& node,
                                          const std::vector<const TvmGraph::Entry*>& inputs,
                                          const std::vector<TvmGraph::Entry>& outputs) {
    if (inputs.empty() || outputs.size() != 1)
      throw node.locate(invalid("expected an input and one output for a __nop or a __copy"));
    const TvmGraph::Entry* source = inputs[0];
    for (const TvmGraph::Entry* input : inputs) {
      if (input->storage_id == outputs[0].storage_id) source = input;
    }
    if (byte_count(source->type) == byte_count(outputs[0].type)) return source;
    throw node.locate(invalid("expected as many bytes out as in, found {} from {}", outputs[0].type,
                              source->type));
  }

  const JsonField& root_;
  std::shared_ptr<const TvmLibrary> library_;
  std::vector<JsonField> nodes_;
  bool for_cuda_;
  std::vector<int> devices_;
  std::vector<std::string> names_;
  std::shared_ptr<TvmGraph> tvm_ = std::make_shared<TvmGraph>();
  GraphFile file_;
};

}  // namespace

bool is_tvm_graph(const JsonField& root) {
  return root.json().is_object() && !root.find("format") &&
         (root.find("arg_nodes") || root.find("heads"));
}

GraphFile read_tvm_graph(const JsonField& root, const std::shared_ptr<const TvmLibrary>& library,
                         bool for_cuda) {
  return Reader(root, library, for_cuda).read();
}

}  // namespace opscope
