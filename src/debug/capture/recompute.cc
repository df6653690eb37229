#include "debug/capture/recompute.h"

namespace opscope {

Constant known_value(const Runner& runner, const Plan* plan, ValueId id) {
  if (plan && plan->folded.contains(id)) return plan->folded.at(id);
  return runner.program().constants[id];
}

std::map<ValueId, Tensor> recompute(const Runner& runner, const std::vector<NodeId>& nodes,
                                    const std::function<HeldValue(ValueId)>& input,
                                    std::optional<DType> moved) {
  // With every result an output of this graph, nothing in it is fused.
  const ResolvedGraph& whole = runner.graph();
  auto part = std::make_shared<ResolvedGraph>();
  part->source = whole.source;
  part->rounds_to = whole.rounds_to;
  std::map<ValueId, ValueId> renumbered{{kNone, kNone}};
  std::vector<Tensor> inputs;
  std::vector<ValueId> results;
  for (const NodeId id : nodes) {
    ResolvedNode node = whole.nodes[id];
    const auto index = static_cast<NodeId>(part->nodes.size());
    for (ValueId& read : node.inputs) {
      if (!renumbered.contains(read)) {
        HeldValue known = input(read);
        const ValueId added = part->add_value(
            {whole.values[read].name, moved ? known.dtype() : whole.values[read].dtype});
        renumbered[read] = added;
        if (known.constant) {
          part->constants[added] = known.constant;
        } else {
          part->inputs.push_back(added);
          inputs.push_back(std::move(known.tensor));
        }
      }
      read = renumbered[read];
    }
    for (ValueId& written : node.outputs) {
      results.push_back(written);
      part->outputs.push_back(part->add_value(
          {whole.values[written].name, moved.value_or(whole.values[written].dtype), index}));
      renumbered[written] = part->outputs.back();
      written = part->outputs.back();
    }
    part->nodes.push_back(std::move(node));
    part->order.push_back(index);
  }

  Runner aside(compile(part), runner.target());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    aside.frame().set_input(part->inputs[i], inputs[i]);
  RunContext context{.replay = true};
  aside.run(context);
  std::map<ValueId, Tensor> values;
  for (int i = 0; i < std::ssize(results); ++i) values[results[i]] = aside.frame().output(i);
  return values;
}

}  // namespace opscope
