#include <algorithm>
#include <cmath>

#include "debug/profiling/profiler.h"
#include "debug/profiling/statistics.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

constexpr int kLeastRuns = 6;  // The fewest that give a 95% interval.
constexpr int kFirstLook = 10;
constexpr int kMostRuns = 1000;

void sample(Profiler& profiler, const ProfileOptions& options, bool can_look) {
  const Stopwatch& watch = profiler.watch();
  const double budget_us = 1000 * options.budget_ms;
  profiler.warm_up(budget_us / 5);
  const int64_t start = watch.now();
  for (int done = 1, look = kFirstLook;; ++done) {
    // Taking turns to go first keeps a steady drift from favouring either kind.
    if (done % 2 == 1) profiler.sample_plain();
    profiler.sample_observed();
    if (done % 2 == 0) profiler.sample_plain();

    const int total = options.runs > 0 ? options.runs
                                       : runs_within(budget_us, done, watch.since_us(start),
                                                     kLeastRuns, kMostRuns);
    if (options.progress) options.progress(done, total);
    if (done >= total) return;
    if (options.runs > 0 || done < look || !can_look) continue;
    if (!(profiler.noise() > options.noise)) return;
    look += look / 2;
  }
}

}  // namespace

void check_profile_options(const ProfileOptions& options) {
  check_not_negative("runs", options.runs);
  check_not_negative("noise", options.noise);
  check_not_negative("budget_ms", options.budget_ms);
  if (std::count(options.collectors.begin(), options.collectors.end(), nullptr) > 0) {
    throw invalid("collectors: expected a collector, found null");
  }
}

Profile profile_steps(StepSource& source, const ProfileOptions& options) {
  check_profile_options(options);
  Profiler profiler(source);
  sample(profiler, options, !source.defers());
  profiler.take_deferred();
  Profile profile = profiler.result();
  if (options.runs == 0) {
    if (!source.defers()) profile.run.target_noise = options.noise;
    profile.run.budget_ms = options.budget_ms;
  }
  source.explain(profile, options);
  return profile;
}

}  // namespace opscope
