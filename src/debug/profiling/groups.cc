// Profile::grouped.
#include <algorithm>
#include <cmath>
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

}  // namespace

Profile Profile::grouped(GroupBy key) const {
  if (!grouped_by.empty())
    throw invalid("expected a profile of steps, found one grouped by {}", grouped_by);
  std::vector<std::string> names;
  std::unordered_map<std::string, Members> members;
  std::unordered_map<std::string, const StepProfile*> by_name;
  for (const StepProfile& step : steps) {
    by_name[step.name] = &step;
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
