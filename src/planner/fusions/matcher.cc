#include "planner/fusions/matcher.h"

#include <algorithm>
#include <cmath>

#include "runtime/elements.h"

namespace opscope {
namespace {

template <class T>
bool is_among(const std::vector<T>& list, const std::type_identity_t<T>& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

}  // namespace

Matcher::Matcher(BoundStage& stage, const Target& target) : stage_(stage), target_(target) {
  for (const NodeId id : stage.pending()) position_.emplace(id, position_.size());
}

void Matcher::apply_everywhere(const Fusion& fusion) {
  for (const NodeId id : stage_.pending()) {
    if (!fusion.starts.empty() && !is_among(fusion.starts, node(id).op->name)) continue;
    if (is_open_product(id) || is_free(id)) apply(fusion, id);
  }
}

bool Matcher::is_open_product(NodeId id) const {
  const auto found = fused_.find(id);
  if (found == fused_.end()) return false;
  const std::string& op = found->second.op;
  return op == fused::kConv || op == fused::kMatMul || op == fused::kBlockMatMul;
}

void Matcher::apply(const Fusion& fusion, NodeId start) {
  const Fusion* outer = std::exchange(fusion_, &fusion);
  on_device_ = target_.wants_device(node(start));
  if (fusion.match) {
    fusion.match(*this, start);
  } else {
    for (const ValueId x : node(start).inputs) {
      const auto [chain, function, op] = fusion.find_activation(*this, x, start);
      if (chain && offer({{function}, {}, start, fused::kUnary, {x}, {}, op}, chain)) break;
    }
  }
  fusion_ = outer;
}

bool Matcher::offer(Group group, const Chain& chain) {
  std::vector<NodeId>& nodes = group.nodes;
  nodes.insert(nodes.end(), chain.nodes.begin(), chain.nodes.end());
  std::sort(nodes.begin(), nodes.end(),
            [&](NodeId a, NodeId b) { return position_[a] < position_[b]; });
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  if (group.outputs.size() < 2) group.outputs = {chain.value};
  const NodeId main = group.main;
  const std::string obstacle = chain.obstacle.empty() ? obstacle_to(group) : chain.obstacle;
  if (!obstacle.empty()) {
    near_misses_.push_back({main, chain.nodes, strf("{}: {}", fusion_->name, obstacle)});
    return false;
  }
  if (group.fusion.empty()) group.fusion = fusion_->name;
  for (const NodeId id : nodes) {
    main_of_[id] = main;
    fused_.erase(id);
  }
  fused_.emplace(main, std::move(group));
  return true;
}

/// Being switched off comes last, and so means that the nodes would otherwise be fused. A reason
/// that may hold for a whole model names no node, so that reports can count its steps in one line.
std::string Matcher::obstacle_to(const Group& group) const {
  if (const DType dtype = stage_[group.outputs[0]].dtype; !(only(dtype) & fusion_->results))
    return strf("needs {}, got {}", describe_dtypes(fusion_->results), dtype);
  for (const NodeId id : group.nodes) {
    if (!is_here(id)) return node(id).label() + " is on another device";
    const ValueId between = node(id).outputs[0];
    if (is_among(group.outputs, between)) continue;
    if (const std::string use = other_use(between, group); !use.empty())
      return strf("'{}' is also {}", name(between), use);
  }
  return enabled(*fusion_) ? "" : "switched off";
}

std::string Matcher::other_use(ValueId id, const Group& group) const {
  for (const NodeId reader : stage_.readers(id)) {
    if (is_among(group.nodes, reader)) continue;
    if (reader != kNone) return "read by " + node(reader).label();
    if (outputs_.empty()) outputs_ = {stage_.graph().outputs.begin(), stage_.graph().outputs.end()};
    return outputs_.contains(id) ? "an output" : "read by a node that waits for a computed shape";
  }
  return is_among(group.inputs, id) ? "needed as another operand" : "";
}

std::vector<Group> Matcher::groups() && {
  std::unordered_map<NodeId, std::vector<const std::string*>> misses_at;
  for (const NearMiss& miss : near_misses_) {
    // Nothing was lost if another group took the node in, as one product takes the sum of two.
    const auto taker = main_of_.find(miss.wanted[0]);
    if (taker != main_of_.end() && taker->second != miss.wanted[0]) continue;
    misses_at[miss.main].push_back(&miss.text);
    for (const NodeId id : miss.wanted) misses_at[id].push_back(&miss.text);
  }
  // A group runs in its last node's place, by when all its inputs exist. One with several outputs
  // reads only what its first node does, and runs there, before any of those outputs is needed.
  std::vector<Group> groups;
  for (const NodeId id : stage_.pending()) {
    if (const auto main = main_of_.find(id); main == main_of_.end()) {
      groups.push_back(Group::of(stage_.graph(), id));
    } else if (Group& group = fused_.at(main->second);
               (group.outputs.size() > 1 ? group.nodes.front() : group.nodes.back()) == id) {
      groups.push_back(group);
    } else {
      continue;
    }
    std::vector<std::string>& texts = groups.back().near_misses;
    for (const NodeId member : groups.back().nodes) {
      const auto found = misses_at.find(member);
      if (found == misses_at.end()) continue;
      for (const std::string* text : found->second) {
        if (!is_among(texts, *text)) texts.push_back(*text);
      }
    }
  }
  return groups;
}

Group Matcher::group_of(NodeId id) const {
  const auto main = main_of_.find(id);
  return main == main_of_.end() ? Group::of(stage_.graph(), id) : fused_.at(main->second);
}

ValueId Matcher::result_of(NodeId id) const {
  const auto main = main_of_.find(id);
  return main == main_of_.end() ? node(id).outputs[0] : fused_.at(main->second).outputs[0];
}

bool Matcher::is_plain(NodeId id) const {
  const Op& op = *node(id).op;
  const std::vector<ValueId>& outputs = node(id).outputs;
  if (op.name == "MultiHeadAttention" && !op.custom)
    return std::all_of(outputs.begin() + 1, outputs.end(),
                       [&](ValueId output) { return name(output).empty(); });
  return (op.domain.empty() || op.name == "MatMulNBits") && !op.custom && op.shapes &&
         outputs.size() == 1;
}

NodeId Matcher::reader(const Chain& chain, const std::function<bool(NodeId)>& suits) const {
  // No pattern reads a tensor more than five times. Looking only a little further, for near
  // matches, keeps the work linear.
  constexpr std::size_t kMostTried = 8;
  if (!chain) return kNone;
  const std::vector<NodeId>& readers = stage_.readers(chain.value);
  for (std::size_t i = 0; i < std::min(readers.size(), kMostTried); ++i) {
    if (is_free(readers[i]) && suits(readers[i])) return readers[i];
  }
  return kNone;
}

NodeId Matcher::sole_reader(ValueId id) const {
  const std::vector<NodeId>& readers = stage_.readers(id);
  return readers.size() == 1 && is_free(readers[0]) && is_here(readers[0]) ? readers[0] : kNone;
}

NodeId Matcher::sole_source(ValueId id) const {
  if (id == kNone || stage_[id].constant || stage_.readers(id).size() != 1) return kNone;
  const NodeId producer = stage_.graph().values[id].producer;
  return is_pending(producer) && is_free(producer) && is_here(producer) ? producer : kNone;
}

ValueId Matcher::other_input(NodeId id, ValueId known) const {
  const std::vector<ValueId>& inputs = node(id).inputs;
  if (inputs.size() != 2) return kNone;
  return inputs[0] == known ? inputs[1] : inputs[1] == known ? inputs[0] : kNone;
}

ValueId Matcher::operand_beside(NodeId id, std::string_view op, ValueId value) const {
  if (!is(id, op) || (op != "Add" && op != "Mul" && node(id).inputs[0] != value)) return kNone;
  // An operand that broadcasts the value to a larger shape is not part of any pattern.
  if (stage_[node(id).outputs[0]].shape != stage_[value].shape) return kNone;
  return other_input(id, value);
}

std::optional<double> Matcher::scalar(ValueId id) const {
  if (id == kNone) return std::nullopt;
  const Constant& constant = stage_[id].constant;
  if (!constant || element_count(constant->shape) != 1) return std::nullopt;
  return load_element<double>(constant->dtype, constant->data, 0);
}

Chain Matcher::extend(Chain chain, NodeId id) const {
  if (id == kNone) return {};
  chain.nodes.push_back(id);
  chain.operand = other_input(id, chain.value);
  chain.value = node(id).outputs[0];
  return chain;
}

Chain Matcher::extend_by_constant(const Chain& chain, NodeId id, std::string_view op,
                                  double wanted) const {
  constexpr double kSame = 1e-6;  // A few roundings in float32.
  constexpr double kNear = 1e-2;  // The constant typed with three digits.
  const double found = scalar(operand_beside(id, op, chain.value)).value_or(0);
  const double error = std::abs(found / wanted - 1);
  Chain longer = error <= kNear ? extend(chain, id) : Chain{};
  alignas(double) std::array<std::byte, sizeof(double)> stored{};
  const DType dtype = longer ? stage_[longer.value].dtype : DType::kFloat32;
  store_element(dtype, stored.data(), 0, wanted);
  if (longer && error > kSame && found != load_element<double>(dtype, stored.data(), 0))
    longer.block("needs the constant {:.7g}, got {:.7g}", wanted, found);
  return longer;
}

Chain Matcher::then(const Chain& chain, std::string_view op) const {
  const auto reads_it = [&](NodeId id) { return is(id, op) && node(id).inputs[0] == chain.value; };
  return extend(chain, reader(chain, reads_it));
}

Chain Matcher::then_if(const Chain& chain, std::string_view op,
                       const std::function<bool(ValueId)>& suits) const {
  return extend(chain, reader(chain, [&](NodeId id) {
                  const ValueId operand = operand_beside(id, op, chain.value);
                  return operand != kNone && suits(operand);
                }));
}

Chain Matcher::then_constant(const Chain& chain, std::string_view op, double wanted) const {
  Chain longer;
  reader(chain, [&](NodeId id) {
    longer = extend_by_constant(chain, id, op, wanted);
    return longer.value != kNone;
  });
  return longer;
}

Chain Matcher::then_with(const Chain& chain, std::string_view op, ValueId other) const {
  return then_if(chain, op, [&](ValueId operand) { return operand == other; });
}

Chain Matcher::then_from(const Chain& chain, std::string_view op, ValueId left) const {
  const auto reads_both = [&](NodeId id) { return operand_beside(id, op, left) == chain.value; };
  return extend(chain, reader(chain, reads_both));
}

void Matcher::expect(Chain& chain, Chain longer, std::string_view what) const {
  if (longer) {
    chain = std::move(longer);
  } else {
    chain.block("needs {} after the {}", what, node(chain.nodes.back()).op->name);
  }
}

}  // namespace opscope
