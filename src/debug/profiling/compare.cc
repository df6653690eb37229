#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "debug/profiling/groups.h"
#include "debug/profiling/profiler.h"
#include "debug/profiling/statistics.h"
#include "reports/phases.h"
#include "reports/step_text.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

using Interval = std::array<double, 2>;

/// A live comparison tests hundreds of steps at once, so each is held to 99.9%.
constexpr double kStrictZ = 3.29;
constexpr int kLeastPairs = 12;  // The fewest that can reach that.
constexpr int kMostPairs = 2000;

class Judge {
 public:
  Judge(const CompareOptions& options, const Profile& before, bool live)
      : most_(1 + options.threshold), live_(live) {
    for (const StepProfile& step : before.steps)
      least_us_ += options.min_share * std::fmax(step.median_us, 0);
  }

  /// Also notes whether more samples could change the verdict.
  Change judge(const StepProfile& before, const StepProfile& after) {
    Change change{after.name, after.op, "same", before.median_us, after.median_us};
    Interval sure{};
    if (live_) {
      std::vector<double> ratios(std::min(before.samples_us.size(), after.samples_us.size()));
      for (std::size_t i = 0; i < ratios.size(); ++i) {
        ratios[i] = after.samples_us[i] == before.samples_us[i]
                        ? 1
                        : after.samples_us[i] / before.samples_us[i];
      }
      change.ratio = median(ratios);
      change.ratio_ci95 = median_interval(ratios);
      sure = median_interval(ratios, kStrictZ);
    } else {
      change.ratio = after.median_us / before.median_us;
      sure = change.ratio_ci95 = {bounds(after)[0] / bounds(before)[1],
                                  bounds(after)[1] / bounds(before)[0]};
    }
    // Both limits as ratios: the threshold, or the least share of the run if that is more.
    const double share = least_us_ / before.median_us;
    const double high = std::max(most_, 1 + share);
    const double low = std::min(1 / most_, 1 - share);
    const bool from_nothing = before.median_us == 0 && after.median_us > least_us_;
    if ((change.ratio > high || from_nothing) && sure[0] > 1) change.verdict = "slower";
    if (change.ratio < low && sure[1] < 1) change.verdict = "faster";
    for (const double limit : {low, high}) undecided_ |= sure[0] < limit && limit < sure[1];
    if (before.kernel != after.kernel)
      change.note = strf("was {}, is {}", before.kernel, after.kernel);
    if (!before.precision.empty() && !after.precision.empty() &&
        before.precision != after.precision)
      change.note += strf("{}from {} to {}", change.note.empty() ? "" : "; ", before.precision,
                          after.precision);
    return change;
  }

  bool undecided() const { return undecided_; }

 private:
  static Interval bounds(const StepProfile& step) {
    return std::isnan(step.ci95_us[0] + step.ci95_us[1]) ? Interval{step.median_us, step.median_us}
                                                         : step.ci95_us;
  }

  double most_;
  bool live_;
  double least_us_ = 0;
  bool undecided_ = false;
};

StepProfile whole_run(const Profile::Run& run, bool live) {
  StepProfile whole;
  whole.name = "run";
  live &= run.plain_samples_us.empty();  // Else the observed runs have to serve.
  whole.median_us = live ? run.profiled_us - run.timer_us : run.plain_us;
  // Without an interval, no change in the whole run can be told from noise.
  whole.ci95_us = std::isnan(run.plain_ci95_us[0]) ? Interval{0, INFINITY} : run.plain_ci95_us;
  if (!live && std::isnan(run.plain_us)) whole.median_us = run.profiled_us;  // An imported one.
  whole.samples_us = live ? run.profiled_samples_us : run.plain_samples_us;
  for (double& us : whole.samples_us) us -= live ? run.timer_us : 0;
  return whole;
}

void sort_changes(std::vector<Change>& changes) {
  const auto key = [](const Change& change) {
    return std::pair(std::string_view("slower added faster removed same").find(change.verdict),
                     -std::abs(std::fmax(change.after_us, 0) - std::fmax(change.before_us, 0)));
  };
  std::stable_sort(changes.begin(), changes.end(),
                   [&](const Change& a, const Change& b) { return key(a) < key(b); });
}

std::string inputs_of(const Profile& profile) {
  std::vector<std::string> types;
  types.reserve(profile.inputs.size());
  for (const StepTensor& input : profile.inputs) types.push_back(to_string(input.type));
  return join(types, " ");
}

std::vector<std::string> warnings_of(const Profile& before, const Profile& after) {
  std::vector<std::string> warnings;
  const auto differ = [&](std::string_view what, const auto& a, const auto& b) {
    if (a != b) warnings.push_back(strf("the {}: {} before, {} after", what, a, b));
  };
  differ("runtime differs", runtime_text(before.runtime), runtime_text(after.runtime));
  differ("CPU differs", before.machine.cpu, after.machine.cpu);
  differ("device differs", before.device, after.device);
  differ("threads differ", before.threads, after.threads);
  differ("inputs differ", inputs_of(before), inputs_of(after));
  if (before.options && after.options)
    differ("options differ", options_text(*before.options), options_text(*after.options));
  if (before.seed && after.seed) differ("seed differs", *before.seed, *after.seed);
  if (before.machine.flush_to_zero && after.machine.flush_to_zero) {
    differ("flush-to-zero mode differs", std::string(*before.machine.flush_to_zero ? "on" : "off"),
           std::string(*after.machine.flush_to_zero ? "on" : "off"));
  }
  for (const std::string& warning : before.warnings) warnings.push_back("before: " + warning);
  for (const std::string& warning : after.warnings) warnings.push_back("after: " + warning);
  return warnings;
}

/// With whether more samples could change it.
std::pair<Comparison, bool> judge_by_name(const Profile& before, const Profile& after,
                                          const CompareOptions& options, bool live) {
  Judge judge(options, before, live);
  Comparison result{.runs = live ? after.run.runs : 0, .threshold = options.threshold};
  std::unordered_map<std::string, const StepProfile*> unmatched;
  for (const StepProfile& step : before.steps) unmatched[step.name] = &step;
  for (const StepProfile& step : after.steps) {
    const auto twin = unmatched.extract(step.name);
    result.steps.push_back(twin
                               ? judge.judge(*twin.mapped(), step)
                               : Change{step.name, step.op, "added", kNotMeasured, step.median_us});
  }
  for (const StepProfile& step : before.steps) {
    if (unmatched.contains(step.name))
      result.steps.push_back({step.name, step.op, "removed", step.median_us});
  }
  sort_changes(result.steps);
  result.run = judge.judge(whole_run(before.run, live), whole_run(after.run, live));
  result.warnings = warnings_of(before, after);
  return {std::move(result), judge.undecided()};
}

std::pair<Comparison, bool> judge_all(const Profile& before, const Profile& after,
                                      const CompareOptions& options, bool live) {
  if ((!before.runtime && !after.runtime) || !before.grouped_by.empty())
    return judge_by_name(before, after, options, live);
  const auto [first, second] = in_common_groups(before, after);
  auto judged = judge_by_name(first, second, options, live);
  std::unordered_map<std::string, std::vector<std::string>> nodes;
  for (const StepProfile& group : joined(first.steps, second.steps)) {
    for (const std::string& node : group.nodes) {
      if (std::ranges::count(nodes[group.name], node) == 0) nodes[group.name].push_back(node);
    }
  }
  for (Change& change : judged.first.steps) change.nodes = std::move(nodes[change.name]);
  return judged;
}

void check(const CompareOptions& options) {
  check_not_negative("threshold", options.threshold);
  check_not_negative("min_share", options.min_share);
  check_not_negative("runs", options.runs);
  check_not_negative("budget_ms", options.budget_ms);
}

}  // namespace

bool Comparison::regressed() const {
  return run.verdict == "slower" || std::any_of(steps.begin(), steps.end(), [](const Change& step) {
           return step.verdict == "slower";
         });
}

Comparison compare(const Profile& before, const Profile& after, const CompareOptions& options) {
  check(options);
  if (!before.phases.empty() || !after.phases.empty()) {
    if (before.phases.size() != after.phases.size())
      throw invalid("expected profiles with the same phases, found {} and {}", before.phases.size(),
                    after.phases.size());
    return compare(with_phases_joined(before), with_phases_joined(after), options);
  }
  if (before.grouped_by != after.grouped_by) {
    throw invalid("expected profiles that are grouped alike, found '{}' and '{}'",
                  before.grouped_by, after.grouped_by);
  }
  return judge_all(before, after, options, false).first;
}

Comparison compare_steps(StepSource& before, StepSource& after, const CompareOptions& options,
                         const std::function<void()>& warmed_up) {
  check(options);
  const double budget_us = 1000 * options.budget_ms;
  Profiler first(before);
  Profiler second(after);
  const bool apart = before.defers() || after.defers();  // In processes of their own.
  first.warm_up(budget_us / 20);
  if (apart) before.rest();
  second.warm_up(budget_us / 20);
  if (apart) after.rest();
  if (warmed_up) warmed_up();
  const Stopwatch& watch = first.watch();
  const int64_t start = watch.now();
  // Strictly by turns, so that each side always finds the caches as the other left them.
  for (int done = 1, look = kLeastPairs;; ++done) {
    for (Profiler* side : {&first, &second}) {
      if (apart) side->sample_plain();
      side->sample_observed();
      if (apart) (side == &first ? before : after).rest();
    }
    const int total = options.runs > 0 ? options.runs
                                       : runs_within(budget_us, done, watch.since_us(start),
                                                     kLeastPairs, kMostPairs);
    if (options.progress) guarded([&] { options.progress(done, total); });
    if (done < total && (options.runs > 0 || done < look || apart)) continue;
    look += look / 2;
    first.take_deferred();
    second.take_deferred();
    auto [result, undecided] = judge_all(first.result(), second.result(), options, true);
    if (done >= total || !undecided) return std::move(result);
  }
}

}  // namespace opscope
