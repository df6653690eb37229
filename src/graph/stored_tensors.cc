#include "graph/stored_tensors.h"

#include <algorithm>
#include <set>

#include "graph/op_def.h"
#include "runtime/text.h"

namespace opscope {
namespace {

class StoreWalker {
 public:
  void walk(const Graph& graph, const std::string& owner, const std::string& prefix) {
    for (const auto& [name, tensor] : graph.constants) add(name, tensor, owner);
    const std::vector<std::string> names = unique_node_names(graph.nodes);
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Node& node = graph.nodes[i];
      if (holds_numbers(node))
        add(node.outputs[0],
            constant_->value({.node = &node, .inputs = {}, .definition = constant_}),
            prefix + names[i]);
      for (const auto& [attribute, value] : node.attrs.entries()) {
        if (const auto* body = std::get_if<GraphPtr>(&value))
          walk(**body, prefix + names[i], strf("{}{}/{}/", prefix, names[i], attribute));
      }
    }
  }

  std::vector<StoredTensor> found;

 private:
  bool holds_numbers(const Node& node) const {
    return find_op(node.domain, node.op) == constant_ && !node.outputs.empty() &&
           std::any_of(constant_->attr_list.begin(), constant_->attr_list.end(),
                       [&](const Parameter& known) { return node.attrs.has(known.name); });
  }

  void add(const std::string& name, const Tensor& tensor, const std::string& node) {
    if (!node.empty() && tensor.size() > 0) {
      if (!seen_.insert(tensor.raw_data()).second) return;
      alive_.push_back(tensor);
    }
    found.push_back({name, tensor.type(), node});
  }

  const Op* constant_ = find_op("", "Constant");
  std::set<const void*> seen_;
  std::vector<Tensor> alive_;  // So that no other tensor gets an address in `seen_`.
};

}  // namespace

std::vector<StoredTensor> stored_tensors(const Graph& graph) {
  StoreWalker walker;
  walker.walk(graph, "", "");
  return std::move(walker.found);
}

}  // namespace opscope
