// Errors mostly add up, so a group's gain in noise stays about right while others are restored. It
// is measured again only when the group comes to the top, or when a neighbour has been restored:
// a tensor between two layers stays rounded until both are.
#include "debug/mixing/search.h"

#include <algorithm>
#include <cmath>

namespace opscope {
namespace {

constexpr double kAllNoise = 1e30;  // For outputs that are not finite.

/// Any change moves the roundings after it, and so the noise by about this share, either way.
constexpr double kChance = 0.005;

}  // namespace

MixSearch::MixSearch(const Lowering& lowering, MixtureTrials& trials, std::vector<double> costs,
                     LayerGroup forced, Progress progress)
    : lowering_(lowering),
      trials_(trials),
      costs_(std::move(costs)),
      forced_(std::move(forced)),
      progress_(std::move(progress)),
      state_(state_of({})) {
  for (LayerGroup& group : lowering.groups()) candidates_.push_back({std::move(group)});
}

Restored MixSearch::state_of(const std::vector<LayerGroup>& groups) const {
  Restored state(costs_.size());
  for (const int layer : forced_) state[layer] = true;
  for (const LayerGroup& group : groups) {
    for (const int layer : group) state[layer] = true;
  }
  return lowering_.closed(std::move(state));
}

const Tally& MixSearch::score(const Restored& state) {
  if (const auto known = scores_.find(state); known != scores_.end()) return known->second;
  const int64_t done = trial_count();
  if (progress_) progress_(done, std::max(done + 1, 2 * std::ssize(candidates_)));
  Tally tally;
  trials_.run(lowering_.build(state), tally);
  return scores_[state] = std::move(tally);
}

double MixSearch::noise(const Restored& state) {
  return std::min(std::pow(10, -score(state).sqnr_db() / 10), kAllNoise);
}

double MixSearch::cost_of(const Restored& state) const {
  double cost = 0;
  for (std::size_t i = 0; i < state.size(); ++i) cost += state[i] ? costs_[i] : 0;
  return cost;
}

Restored MixSearch::with(const LayerGroup& group) const {
  Restored state = state_;
  for (const int layer : group) state[layer] = true;
  return lowering_.closed(std::move(state));
}

void MixSearch::measure(Candidate& candidate) {
  candidate.gain = (1 - kChance) * noise(state_) - noise(with(candidate.layers));
  candidate.measured_at = std::ssize(chosen_);
}

/// Null if none gains anything. A gain beyond the goal does not count, so the last is a cheap one.
MixSearch::Candidate* MixSearch::best(double goal_db) {
  const double missing = noise(state_) - std::pow(10, -goal_db / 10);
  const double spent = cost_of(state_);
  std::vector<double> costs;
  for (Candidate& candidate : candidates_) {
    if (candidate.measured_at < 0) measure(candidate);
    costs.push_back(cost_of(with(candidate.layers)) - spent);
  }
  const auto worth = [&](const Candidate& it) {
    return (missing > 0 ? std::min(it.gain, missing) : it.gain) / costs[&it - candidates_.data()];
  };
  const auto is_stale = [&](const Candidate& it) { return it.measured_at < std::ssize(chosen_); };
  while (true) {
    auto top = std::ranges::max_element(candidates_, {}, worth);
    if (top->gain > 0 && !is_stale(*top)) return &*top;
    if (top->gain <= 0) top = std::ranges::find_if(candidates_, is_stale);
    if (top == candidates_.end()) return nullptr;
    measure(*top);
  }
}

void MixSearch::choose(const std::vector<LayerGroup>& groups) {
  const Restored before = state_;
  for (LayerGroup group : groups) {
    std::erase_if(group, [&](int layer) -> bool { return state_[layer]; });
    if (group.empty()) continue;
    state_ = with(group);
    chosen_.push_back(std::move(group));
  }
  trials_.settle(lowering_.build(state_));
  std::vector<bool> is_near(state_.size());
  for (std::size_t i = 0; i < state_.size(); ++i) {
    if (state_[i] != before[i]) is_near[i] = true;
    for (const int input : lowering_.layers()[i].inputs) {
      if (state_[i] != before[i]) is_near[input] = true;
      if (state_[input] != before[input]) is_near[i] = true;
    }
  }
  std::erase_if(candidates_, [&](const Candidate& it) { return with(it.layers) == state_; });
  for (Candidate& candidate : candidates_) {
    if (std::ranges::any_of(candidate.layers, [&](int layer) -> bool { return is_near[layer]; }))
      candidate.measured_at = -1;
  }
}

bool MixSearch::run(double goal_db, const IsEnough& is_enough) {
  choose({});
  for (std::size_t blind = 1; !is_enough(state_);) {
    if (candidates_.empty()) return false;
    if (const Candidate* next = best(goal_db + margin_db(score(state_)))) {
      choose({next->layers});
      continue;
    }
    // No one group helps, as when several each spoil the result. Twice as many are tried each time.
    std::vector<LayerGroup> first;
    for (std::size_t i = 0; i < std::min(blind, candidates_.size()); ++i)
      first.push_back(candidates_[i].layers);
    choose(first);
    blind *= 2;
  }
  take_back(is_enough);
  while (exchange(goal_db, is_enough)) {
  }
  return true;
}

/// Puts one group in the place of one or two costlier ones, where the gains promise that it is
/// enough.
bool MixSearch::exchange(double goal_db, const IsEnough& is_enough) {
  constexpr std::size_t kMostTried = 6;
  constexpr std::size_t kMostChosen = 32;  // Among more, one exchange saves little.
  if (chosen_.empty() || chosen_.size() > kMostChosen) return false;
  const auto without = [&](std::size_t a, std::size_t b) {
    std::vector<LayerGroup> rest;
    for (std::size_t i = 0; i < chosen_.size(); ++i) {
      if (i != a && i != b) rest.push_back(chosen_[i]);
    }
    return rest;
  };
  const double spare = std::pow(10, -(goal_db + margin_db(score(state_))) / 10) - noise(state_);
  const auto loss = [&](std::size_t i) { return noise(state_of(without(i, i))) - noise(state_); };
  // Timings are no surer than this, and of two answers that cost alike, the shorter is the better.
  const auto price = [&](const std::vector<LayerGroup>& groups) {
    return cost_of(state_of(groups)) * std::pow(1.05, groups.size());
  };
  const double present = price(chosen_);
  std::multimap<double, std::vector<LayerGroup>> by_cost;
  for (std::size_t a = 0; a < chosen_.size(); ++a) {
    for (std::size_t b = a; b < chosen_.size(); ++b) {
      const double lost = loss(a) + (a == b ? 0 : loss(b));
      for (const Candidate& candidate : candidates_) {
        if (candidate.gain <= 0 || lost - candidate.gain > spare + kChance * noise(state_))
          continue;
        std::vector<LayerGroup> groups = without(a, b);
        groups.push_back(candidate.layers);
        if (const double cost = price(groups); cost < 0.98 * present)
          by_cost.emplace(cost, std::move(groups));
      }
    }
  }
  std::size_t tried = 0;
  for (const auto& entry : by_cost) {
    if (tried++ == kMostTried) break;
    if (!is_enough(state_of(entry.second))) continue;
    chosen_ = entry.second;
    state_ = state_of(chosen_);
    return true;
  }
  return false;
}

/// Whole groups, and then single heavy layers; each time the costliest first.
void MixSearch::take_back(const IsEnough& is_enough) {
  std::vector<LayerGroup> parts = chosen_;
  const auto cost = [&](const LayerGroup& group) { return -cost_of(state_of({group})); };
  std::ranges::stable_sort(parts, {}, cost);
  for (const LayerGroup& group : chosen_) {
    for (const int layer : group) {
      if (group.size() > 1 && lowering_.layers()[layer].is_heavy) parts.push_back({layer});
    }
  }
  std::ranges::stable_sort(parts.begin() + std::ssize(chosen_), parts.end(), {}, cost);
  for (const LayerGroup& part : parts) {
    std::vector<LayerGroup> fewer = chosen_;
    for (LayerGroup& group : fewer)
      std::erase_if(group, [&](int layer) { return std::ranges::count(part, layer) > 0; });
    std::erase(fewer, LayerGroup());
    const Restored state = state_of(fewer);
    if (state == state_ || !is_enough(state)) continue;
    chosen_ = std::move(fewer);
    state_ = state;
  }
}

}  // namespace opscope
