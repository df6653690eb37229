// Three convolutions in a row around a depthwise one, each with its epilogue already fused.
#include "planner/fusions/matcher.h"

namespace opscope {

void join_bottlenecks(const BoundStage& stage, const Target& target, std::vector<Group>& groups) {
  // Smaller tensors stay in the cores' own caches anyway.
  constexpr int64_t kLeastElements = 128 * 1024;
  if (!target.fuses("bottleneck")) return;
  std::unordered_map<ValueId, Group*> convs;  // By output.
  // The convolution that feeds this one and nothing else, if it adds no residual.
  const auto feeder = [&](const Group* group) -> Group* {
    const auto found = group ? convs.find(group->inputs[0]) : convs.end();
    if (found == convs.end() || stage.readers(found->first).size() != 1) return nullptr;
    const std::vector<ValueId>& inputs = found->second->inputs;
    return inputs.size() > fused::kResidual && inputs[fused::kResidual] != kNone ? nullptr
                                                                                 : found->second;
  };
  for (Group& last : groups) {
    if ((last.op != "Conv" && last.op != fused::kConv) ||
        target.wants_device(stage.graph().nodes[last.main]))
      continue;
    Group* middle = feeder(&last);
    Group* first = feeder(middle);
    if (!first || stage[middle->inputs[1]].shape[1] != 1 ||
        element_count(stage[middle->inputs[0]].shape) < kLeastElements) {
      convs[last.outputs[0]] = &last;
      continue;
    }
    Group whole{{}, {}, first->main, fused::kBottleneck, {}, last.outputs};
    for (Group* part : {first, middle, &last}) {
      convs.erase(part->outputs[0]);
      whole.nodes.insert(whole.nodes.end(), part->nodes.begin(), part->nodes.end());
      const std::size_t start = whole.inputs.size();
      whole.inputs.insert(whole.inputs.end(), part->inputs.begin(), part->inputs.end());
      whole.inputs.resize(start + fused::kConvInputs, kNone);
      if (part != first) whole.inputs[start] = kNone;
      whole.parts.push_back(std::exchange(*part, {}));
    }
    last = std::move(whole);
  }
  std::erase_if(groups, [](const Group& group) { return group.nodes.empty(); });
}

}  // namespace opscope
