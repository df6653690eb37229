#include "debug/profiling/groups.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <unordered_map>

#include "debug/profiling/explain.h"
#include "debug/profiling/modules.h"

namespace opscope {
namespace {

using Members = std::vector<const StepProfile*>;

std::string shapes_of(const std::vector<StepTensor>& tensors) {
  std::string text;
  for (const StepTensor& tensor : tensors) {
    text += " " + (tensor.layout == "dynamic" ? "[...]" : to_string(tensor.type.shape));
  }
  return text;
}

std::string key_of(const StepProfile& step, GroupBy key) {
  if (key == GroupBy::kOp) return step.op;
  if (key == GroupBy::kShape)
    return step.op + shapes_of(step.inputs) + " ->" + shapes_of(step.outputs);
  return step.module.empty() ? "(no module)" : merge_repeats(step.module);
}

/// From the members' sums in each run. Without samples, only what adds up is known.
void add_times(StepProfile& group, const Members& members) {
  group.samples_us.resize(members[0]->samples_us.size());
  group.median_us = group.mean_us = group.ci95_us[0] = group.ci95_us[1] = 0;
  group.count = members[0]->count;
  for (const StepProfile* step : members) {
    if (step->samples_us.size() != group.samples_us.size()) group.samples_us.clear();
    for (std::size_t i = 0; i < group.samples_us.size(); ++i)
      group.samples_us[i] += step->samples_us[i];
    group.median_us += step->median_us;
    group.mean_us += step->mean_us;
    for (const int end : {0, 1}) group.ci95_us[end] += step->ci95_us[end];
  }
  if (!group.samples_us.empty()) static_cast<Statistics&>(group) = Statistics::of(group.samples_us);
}

/// What the members have in common; or else all that they have, without the kernels' variants.
std::string listed(const Members& members, std::string StepInfo::* field) {
  std::set<std::string> whole;
  std::set<std::string> plain;
  for (const StepProfile* step : members) {
    if (!step->part_of.empty() && step != members[0]) continue;
    const std::string& name = step->*field;
    whole.insert(name);
    plain.insert(name.substr(0, name.find('/')));
  }
  return whole.size() == 1 ? *whole.begin() : join({plain.begin(), plain.end()}, ", ");
}

StepProfile merge(const std::string& name, const Members& members) {
  const StepProfile& slowest = **std::max_element(
      members.begin(), members.end(), [](auto* a, auto* b) { return a->median_us < b->median_us; });
  StepProfile group;
  group.name = name;
  group.op = listed(members, &StepInfo::op);
  group.kernel = listed(members, &StepInfo::kernel);
  group.device = listed(members, &StepInfo::device);
  group.provider = listed(members, &StepInfo::provider);
  group.bound = slowest.bound;
  group.precision = slowest.precision;
  group.first_us = 0;
  group.calls = 0;
  for (const StepProfile* step : members) {
    group.nodes.insert(group.nodes.end(), step->nodes.begin(), step->nodes.end());
    for (const auto amount :
         {&StepInfo::flops, &StepInfo::kernel_flops, &StepInfo::bytes, &StepInfo::weight_bytes}) {
      group.*amount += step->*amount * step->calls;
    }
    group.live_bytes = std::max(group.live_bytes, step->live_bytes);
    group.first_us += step->first_us;
    group.calls += step->part_of.empty() ? step->calls : 0;
    group.subnormal_inputs += step->subnormal_inputs;
    if (group.note.empty() && step->subnormal_inputs > 0) group.note = step->note;
    if (!std::isnan(step->winnable_us))
      group.winnable_us = std::fmax(group.winnable_us, 0) + step->winnable_us;
    for (const auto& [metric, amount] : step->metrics) group.metrics[metric] += amount;
  }
  add_times(group, members);
  set_rates(group, 1);
  return group;
}

/// The steps of two profiles, numbered through, in sets that grow by joining.
class CommonGroups {
 public:
  CommonGroups(const Profile& before, const Profile& after) : first_after_(before.steps.size()) {
    for (const Profile* side : {&before, &after}) {
      for (const StepProfile& step : side->steps) {
        for (const std::string& node : step.nodes) step_of_[side == &after][node] = steps_.size();
        steps_.push_back(&step);
      }
    }
    parents_.resize(steps_.size());
    std::iota(parents_.begin(), parents_.end(), 0);
    for (std::size_t i = 0; i < steps_.size(); ++i) join_its_kin(i);
  }

  std::vector<StepProfile> rows(bool of_after) {
    std::map<std::size_t, Members> own;
    std::map<std::size_t, const StepProfile*> leaders;
    const auto rank = [](const StepProfile* step) {
      return std::tuple(!step->nodes.empty(), step->flops, step->median_us);
    };
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if ((i >= first_after_) == of_after) own[root(i)].push_back(steps_[i]);
      const StepProfile*& leader = leaders[root(i)];
      if (!leader || rank(steps_[i]) > rank(leader)) leader = steps_[i];
    }
    std::vector<StepProfile> rows;
    for (const auto& [group, members] : own) {
      const StepProfile& leader = *leaders[group];
      rows.push_back(merge(leader.nodes.empty() ? pool_of(leader) : leader.name, members));
      rows.back().op = leader.op;
    }
    return rows;
  }

 private:
  static std::string pool_of(const StepProfile& step) {
    return step.op == "Copy" ? "(layout changes)" : "(not traced to nodes)";
  }

  std::size_t root(std::size_t i) {
    while (parents_[i] != i) i = parents_[i] = parents_[parents_[i]];
    return i;
  }

  bool join(std::size_t i, bool of_after, const std::string& node) {
    const auto found = step_of_[of_after].find(node);
    if (found != step_of_[of_after].end()) parents_[root(i)] = root(found->second);
    return found != step_of_[of_after].end();
  }

  // Glue joins only a step that has nothing else, or it would chain the whole graph together.
  void join_its_kin(std::size_t i) {
    const StepProfile& step = *steps_[i];
    const bool is_after = i >= first_after_;
    if (step.nodes.empty()) {
      if (!join(i, is_after, step.part_of))
        parents_[root(i)] = root(pools_.try_emplace(pool_of(step), i).first->second);
      return;
    }
    bool works = false;
    for (std::size_t n = 0; n < step.nodes.size(); ++n) {
      if (n < step.ops.size() && is_glue(step.ops[n])) continue;
      works = true;
      join(i, !is_after, step.nodes[n]);
    }
    if (works || join(i, !is_after, step.name)) return;
    for (const std::string& node : step.nodes) {
      if (join(i, !is_after, node)) return;
    }
  }

  std::size_t first_after_;
  Members steps_;
  std::vector<std::size_t> parents_;
  std::array<std::unordered_map<std::string, std::size_t>, 2> step_of_;  // For each side, by node.
  std::map<std::string, std::size_t> pools_;
};

}  // namespace

bool is_glue(const std::string& op) {
  static const std::set<std::string> ops{"Cast",
                                         "CastLike",
                                         "DequantizeLinear",
                                         "Dropout",
                                         "DynamicQuantizeLinear",
                                         "Expand",
                                         "Flatten",
                                         "Identity",
                                         "QuantizeLinear",
                                         "Reshape",
                                         "Results",
                                         "Slice",
                                         "Split",
                                         "Squeeze",
                                         "Transpose",
                                         "Unsqueeze"};
  return ops.contains(op);
}

std::pair<Profile, Profile> in_common_groups(const Profile& before, const Profile& after) {
  CommonGroups groups(before, after);
  std::pair sides(before, after);
  sides.first.steps = groups.rows(false);
  sides.second.steps = groups.rows(true);
  return sides;
}

Profile Profile::grouped(GroupBy key) const {
  if (!grouped_by.empty())
    throw invalid("expected a profile of steps, found one grouped by {}", grouped_by);
  std::vector<std::string> names;
  std::unordered_map<std::string, Members> members;
  std::unordered_map<std::string, const StepProfile*> by_name;
  for (const StepProfile& step : steps) by_name[step.name] = &step;
  for (const StepProfile& step : steps) {
    const auto whole = by_name.find(step.part_of);  // A composite's parts go where it does.
    const auto [group, added] = members.try_emplace(
        key_of(step.part_of.empty() || whole == by_name.end() ? step : *whole->second, key));
    if (added) names.push_back(group->first);
    group->second.push_back(&step);
  }
  Profile result = *this;
  result.grouped_by = key == GroupBy::kOp ? "op" : key == GroupBy::kShape ? "shape" : "module";
  result.steps.clear();
  for (Profile& phase : result.phases) phase = phase.grouped(key);
  for (const std::string& group : names) result.steps.push_back(merge(group, members[group]));
  return result;
}

}  // namespace opscope
