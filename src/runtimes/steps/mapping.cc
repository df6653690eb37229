// Each kernel is anchored at source nodes, by the strongest evidence first: a tensor that survives
// in the optimised graph, the layers that the runtime lists, and last a name. Then, in the order in
// which they run, kernels claim the ancestors of their anchors that no other has.
#include "runtimes/steps/mapping.h"

#include <algorithm>
#include <set>

#include "debug/profiling/groups.h"
#include "runtime/text.h"

namespace opscope {
namespace {

/// Whether a kernel is one that runtimes insert to change a layout, a device or a dtype.
bool only_moves(const std::string& op) {
  static const std::set<std::string> ops{"Cast",    "Convert", "Flatten", "NoOp",      "Reformat",
                                         "Reshape", "Shuffle", "Squeeze", "Transpose", "Unsqueeze"};
  return ops.contains(op) || op.starts_with("Reorder") || op.starts_with("Memcpy");
}

/// Whether such a kernel can be the work of this node.
bool moves_as(const std::string& kernel, const std::string& node) {
  if (kernel == "Cast" || kernel == "Convert") return node.starts_with("Cast");
  if (kernel == "Reformat") return node.ends_with("izeLinear") || node == "Concat";
  if (kernel == "Transpose")
    return node == kernel || node == "DepthToSpace" || node == "SpaceToDepth";
  return !kernel.starts_with("Reorder") && !kernel.starts_with("Memcpy") && is_glue(node) &&
         !node.ends_with("izeLinear");
}

bool is_recurrent(const std::string& op) { return op == "LSTM" || op == "GRU" || op == "RNN"; }

bool fuses_after_a_product(const std::string& op) {
  static const std::set<std::string> ops{
      "Add", "BatchNormalization", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu",
      "Mul", "QuantizeLinear",     "Relu", "Sigmoid",     "Sum",       "Tanh"};
  return ops.contains(op);
}

class Mapper {
 public:
  Mapper(const SourceGraph& graph, const std::vector<ForeignKernel>& kernels)
      : graph_(graph),
        kernels_(kernels),
        owners_(graph.size(), kNone),
        traced_(kernels.size()),
        ends_known_(kernels.size()) {
    for (int k = 0; k < count(); ++k) {
      for (const std::string& name : kernels[k].outputs) makers_.emplace(name, k);
    }
  }

  std::vector<Traced> run() {
    for (int k = 0; k < count(); ++k) anchor_product(k);
    for (int k = 0; k < count(); ++k) anchor_outputs(k);
    for (int k = count() - 1; k >= 0; --k)
      anchor_names(k, true);  // A node ends in its last kernel.
    for (int k = count() - 1; k >= 0; --k) anchor_names(k, false);
    for (int k = 0; k < count(); ++k) {
      anchor_by_op(k);
      extend_forward(k);
      claim_ancestors(k);
    }
    claim_leftovers();
    for (int k = 0; k < count(); ++k) traced_[k].nodes.clear();
    for (const int node : graph_.order()) {
      if (owners_[node] != kNone) traced_[owners_[node]].nodes.push_back(node);
    }
    for (int k = 0; k < count(); ++k) classify(k);
    join_nameless_to_readers();
    return std::move(traced_);
  }

 private:
  int count() const { return static_cast<int>(kernels_.size()); }
  bool is_free(int node) const { return node != kNone && owners_[node] == kNone; }

  void claim(int node, int kernel) {
    if (!is_free(node)) return;
    owners_[node] = kernel;
    traced_[kernel].nodes.push_back(node);
  }

  bool has_product(int kernel) const {
    return std::ranges::any_of(traced_[kernel].nodes,
                               [&](int node) { return is_heavy(graph_[node].op()); });
  }

  /// The node or the tensor that a name is, or else the longest one that it begins with, since
  /// optimisers add to names: "conv/WithoutBiases", "relu_out_nchwc".
  int node_in(std::string name, bool whole) const {
    if (name.starts_with("fused ")) name.erase(0, name.find(' ') + 1);
    while (!name.empty()) {
      if (const int node = graph_.named(name); node != kNone) return node;
      if (const int node = graph_.producer_of(name); node != kNone) return node;
      const std::size_t cut = name.find_last_of("/_. ");
      if (whole || cut == std::string::npos) break;
      name.resize(cut);
    }
    return kNone;
  }

  std::vector<int> nodes_named_by(int kernel, bool whole) const {
    const ForeignKernel& it = kernels_[kernel];
    std::vector<int> nodes{node_in(it.name, whole)};
    for (const std::string& layer : it.layers) nodes.push_back(node_in(layer, whole));
    std::erase(nodes, kNone);
    return nodes;
  }

  void anchor_product(int kernel) {
    if (!is_heavy(kernels_[kernel].op)) return;
    for (const bool whole : {true, false}) {
      for (const int node : nodes_named_by(kernel, whole)) {
        if (is_heavy(graph_[node].op())) claim(node, kernel);
      }
      if (has_product(kernel)) return;
    }
  }

  /// A tensor that comes out of a layout change was computed before it.
  void anchor_outputs(int kernel) {
    for (const std::string& name : kernels_[kernel].outputs) {
      const int node = graph_.producer_of(name);
      if (node == kNone) continue;
      int maker = kernel;
      while (maker != kNone && only_moves(kernels_[maker].op) &&
             !moves_as(kernels_[maker].op, graph_[node].op()))
        maker = maker_of_input(maker);
      if (maker == kNone) continue;
      claim(node, maker);
      ends_known_[maker] = true;
    }
  }

  int maker_of_input(int kernel) const {
    const std::vector<std::string>& inputs = kernels_[kernel].inputs;
    const auto found = inputs.empty() ? makers_.end() : makers_.find(inputs[0]);
    return found == makers_.end() || found->second >= kernel ? kNone : found->second;
  }

  void anchor_names(int kernel, bool whole) {
    const std::string& op = kernels_[kernel].op;
    if (ends_known_[kernel] && kernels_[kernel].layers.empty() && !traced_[kernel].nodes.empty())
      return;
    if (!whole && !traced_[kernel].nodes.empty()) return;
    for (const int node : nodes_named_by(kernel, whole)) {
      if (!only_moves(op) || moves_as(op, graph_[node].op())) claim(node, kernel);
    }
  }

  /// Whether all that a node reads is computed by then, or is unclaimed work that may be fused in.
  bool is_ready(int node, int kernel, bool may_hold_products) const {
    std::vector<int> open{node};
    std::set<int> seen;
    while (!open.empty()) {
      const int next = open.back();
      open.pop_back();
      for (const int producer : graph_[next].producers) {
        if (graph_[producer].is_passive || !seen.insert(producer).second) continue;
        if (owners_[producer] > kernel) return false;
        if (owners_[producer] != kNone || graph_[producer].parent != graph_[node].parent) continue;
        if (!may_hold_products && is_heavy(graph_[producer].op())) return false;
        open.push_back(producer);
      }
    }
    return true;
  }

  /// For a kernel that nothing ties to a node: the first of its kind that can run by then.
  void anchor_by_op(int kernel) {
    const ForeignKernel& it = kernels_[kernel];
    if (!traced_[kernel].nodes.empty() || only_moves(it.op) ||
        !nodes_named_by(kernel, true).empty())
      return;
    for (const int node : graph_.order()) {
      const SourceGraph::Item& item = graph_[node];
      if (is_free(node) && item.is_used && !item.is_constant &&
          (item.parent == kNone) == (it.parent == kNone) && resembles(it.op, item.op()) &&
          is_ready(node, kernel, it.op.ends_with("Attention")))
        return claim(node, kernel);
    }
  }

  /// Over the Add and the activation that a kernel has taken in without a trace.
  void extend_forward(int kernel) {
    const ForeignKernel& it = kernels_[kernel];
    const bool has_epilogue =
        it.op.starts_with("QLinear") || (is_heavy(it.op) && it.op != "MatMul");
    if (!has_epilogue || ends_known_[kernel] || !it.layers.empty() || traced_[kernel].nodes.empty())
      return;
    for (int node = std::ranges::max(traced_[kernel].nodes); graph_[node].readers.size() == 1;) {
      const int next = graph_[node].readers[0];
      const bool can_run = std::ranges::all_of(graph_[next].producers, [&](int producer) {
        return graph_[producer].is_passive ||
               (owners_[producer] != kNone && owners_[producer] <= kernel);
      });
      if (!is_free(next) || graph_[node].is_output || !can_run ||
          !fuses_after_a_product(graph_[next].op()))
        return;
      claim(next, kernel);
      node = next;
    }
  }

  void claim_ancestors(int kernel) {
    const std::vector<int>& nodes = traced_[kernel].nodes;
    for (std::size_t i = 0; i < nodes.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
      const SourceGraph::Item& item = graph_[nodes[i]];
      for (const int producer : item.producers) {
        if (!item.is_passive && !graph_[producer].is_passive &&
            graph_[producer].parent == item.parent)
          claim(producer, kernel);
      }
    }
  }

  /// What follows the last anchor, and the bodies that a runtime runs as one kernel.
  void claim_leftovers() {
    std::vector<bool> is_opened(graph_.size());
    for (const int node : graph_.order()) {
      const SourceGraph::Item& item = graph_[node];
      for (const int producer : item.producers) {
        if (item.is_used && !item.is_passive && !graph_[producer].is_passive &&
            owners_[producer] != kNone && graph_[producer].parent == item.parent)
          claim(node, owners_[producer]);
      }
      if (item.parent != kNone && owners_[node] != kNone) is_opened[item.parent] = true;
    }
    for (int node = 0; node < graph_.size(); ++node) {
      const int parent = graph_[node].parent;
      if (parent != kNone && owners_[parent] != kNone && !is_opened[parent] &&
          !graph_[node].is_passive)
        claim(node, owners_[parent]);
    }
  }

  void classify(int kernel) {
    Traced& traced = traced_[kernel];
    if (!traced.nodes.empty()) return;
    traced.is_layout = only_moves(kernels_[kernel].op);
    for (const int node : nodes_named_by(kernel, false)) {
      if (!traced.is_layout && traced.part_of == kNone && owners_[node] != kNone)
        traced.part_of = node;
    }
    for (int k = kernel - 1; k >= 0 && traced.part_of == kNone && is_heavy(kernels_[kernel].op);
         --k) {
      if (kernels_[k].op != kernels_[kernel].op) continue;  // Such as an LSTM's other direction.
      for (const int node : traced_[k].nodes) {
        if (is_recurrent(graph_[node].op())) traced.part_of = node;
      }
      if (!traced_[k].nodes.empty()) break;
    }
  }

  /// A runtime may spell a node out as several kernels, and name only the last. That one has
  /// claimed all the nodes that lead to it, so the others' work is among them.
  void join_nameless_to_readers() {
    std::vector<int> leads_to(count(), kNone);  // A node of the first kernel that needs it.
    for (int k = count() - 1; k >= 0; --k) {
      Traced& traced = traced_[k];
      if (traced.nodes.empty() && traced.part_of == kNone && !traced.is_layout &&
          !is_heavy(kernels_[k].op))
        traced.part_of = leads_to[k];
      const int node = !traced.nodes.empty() ? traced.nodes[0]
                       : traced.is_layout    ? leads_to[k]
                                             : traced.part_of;
      for (const std::string& name : kernels_[k].inputs) {
        if (const auto maker = makers_.find(name); maker != makers_.end() && node != kNone)
          leads_to[maker->second] = node;
      }
    }
  }

  const SourceGraph& graph_;
  const std::vector<ForeignKernel>& kernels_;
  std::vector<int> owners_;  // For each node, its kernel.
  std::vector<Traced> traced_;
  std::vector<bool> ends_known_;  // One of the kernel's outputs survives.
  std::unordered_map<std::string, int> makers_;
};

}  // namespace

bool resembles(const std::string& kernel, const std::string& node) {
  const auto has = [&](const char* part) { return kernel.find(part) != std::string::npos; };
  if (has("Attention")) return node == "Softmax" || node.ends_with("Attention");
  if (is_heavy(kernel))
    return is_heavy(node) && has("Conv") == (node.find("Conv") != std::string::npos);
  if (has("Gelu")) return node == "Erf" || node == "Tanh" || node == "Sigmoid" || node == "Gelu";
  if (has("LayerNorm") || kernel == "MVN") return node == "Sqrt" || node.ends_with("Normalization");
  return kernel == node || kernel == "QLinear" + node;
}

std::vector<Traced> trace_to_nodes(const SourceGraph& graph,
                                   const std::vector<ForeignKernel>& kernels) {
  return Mapper(graph, kernels).run();
}

}  // namespace opscope
