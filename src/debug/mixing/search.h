#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "debug/mixing/lowering.h"
#include "debug/mixing/trials.h"

namespace opscope {

/// By how much some samples must pass a goal, so that others reach it too.
inline double margin_db(const Tally& tally) { return std::min(tally.uncertainty_db(), 0.5); }

/// Finds which layers to restore, by the noise that each takes from the outputs for its cost.
class MixSearch {
 public:
  using IsEnough = std::function<bool(const Restored&)>;

  /// `costs` are by layer, and positive. `forced` are restored whatever they gain.
  MixSearch(const Lowering& lowering, MixtureTrials& trials, std::vector<double> costs,
            LayerGroup forced, Progress progress);

  /// Restores one group after another until that is enough, and then takes back what is needless.
  /// `goal_db` is where it will be, but for the margin. Returns false if even all of them are not
  /// enough.
  bool run(double goal_db, const IsEnough& is_enough);

  /// In the order of their choice, after the forced one.
  const std::vector<LayerGroup>& chosen() const { return chosen_; }

  /// With the forced group, and these.
  Restored state_of(const std::vector<LayerGroup>& groups) const;

  const Tally& score(const Restored& state);
  int64_t trial_count() const { return std::ssize(scores_); }

 private:
  struct Candidate {
    LayerGroup layers;
    double gain = 0;           ///< In noise, as a share of the signal.
    int64_t measured_at = -1;  ///< The number of groups that had been chosen by then.
  };

  double noise(const Restored& state);
  double cost_of(const Restored& state) const;
  Restored with(const LayerGroup& group) const;
  void measure(Candidate& candidate);
  Candidate* best(double goal_db);
  void choose(const std::vector<LayerGroup>& groups);
  void take_back(const IsEnough& is_enough);
  bool exchange(double goal_db, const IsEnough& is_enough);

  const Lowering& lowering_;
  MixtureTrials& trials_;
  std::vector<double> costs_;
  LayerGroup forced_;
  Progress progress_;
  std::vector<Candidate> candidates_;
  std::vector<LayerGroup> chosen_;
  Restored state_;
  std::map<Restored, Tally> scores_;
};

}  // namespace opscope
