// run_individual, on a simulated clock.
#include <cmath>

#include "support/helpers.h"

namespace opscope::testing {
namespace {

TEST(RunIndividual, TimesNumberCallsForEachRepeatWithoutEffects) {
  SimulatedTime time;
  time.read_cost_ns = 50;
  const TimingReport report = spending({1000, 3000}).run_individual({.number = 4, .repeat = 3});
  ASSERT_EQ(report.size(), 2);
  EXPECT_THAT(report[0].samples_us, ElementsAre(1, 1, 1));
  EXPECT_EQ(report[1].median_us, 3);
  EXPECT_EQ(report[1].number, 4);
  EXPECT_THAT(time.real_calls, IsEmpty());
}

TEST(RunIndividual, GrowsNumberToTheMinimumTime) {
  const SimulatedTime time;
  const TimingReport report =
      spending({100'000, 1'900'000, 5'000'000}).run_individual({.number = 10, .min_repeat_ms = 20});
  EXPECT_EQ(report[0].number, 201);  // 20 / 0.1 + 1
  EXPECT_EQ(report[1].number, 16);   // 1.618 * 10
  EXPECT_EQ(report[2].number, 10);
}

TEST(RunIndividual, InOrderAppliesTheMinimumToTheWholeBatch) {
  const SimulatedTime time;
  const TimingReport report =
      spending({250'000, 750'000})
          .run_individual(
              {.number = 2, .repeat = 2, .min_repeat_ms = 20, .mode = TimingMode::kInOrder});
  EXPECT_EQ(report[0].number, 21);
  EXPECT_THAT(report[0].samples_us, ElementsAre(250, 250));
  EXPECT_THAT(report[1].samples_us, ElementsAre(750, 750));
}

TEST(RunIndividual, TimesOneNodeAndPausesBetweenRepeats) {
  SimulatedTime time;
  const TimingReport report =
      spending({0, 1000}).run_individual({.repeat = 3, .node = "s2", .cooldown_ms = 100});
  ASSERT_EQ(report.size(), 1);
  EXPECT_EQ(report[0].median_us, 1);
  EXPECT_EQ(time.calls["s1"], 2);  // The warm-up run and the timing run.
  EXPECT_EQ(time.ns / 1'000'000, 300);
}

TEST(RunIndividual, KeepsToADeadlineAndLeavesTheOutputsRight) {
  const SimulatedTime time;
  DebugExecutor executor = spending({1'000'000, 1'000'000});
  executor.set_input(0, floats({7}));
  const TimingReport report = executor.run_individual({.number = 1'000'000, .deadline_ms = 50});
  EXPECT_LT(time.ns, 55'000'000);
  EXPECT_EQ(report[0].median_us, 1000);
  EXPECT_TRUE(std::isnan(report[1].median_us));
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("deadline")));
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(7));
}

TEST(RunIndividual, LeavesEvictionOutOfAColdTime) {
  const SimulatedTime time;
  EXPECT_THAT(
      spending({2000}).run_individual({.number = 2, .repeat = 2, .cold_cache = true})[0].samples_us,
      ElementsAre(2, 2));
}

TEST(RunIndividual, EndsOnNoWorkAndOnAStoppedClock) {
  for (const TimingMode mode : {TimingMode::kIsolated, TimingMode::kInOrder}) {
    SimulatedTime time;
    const TimingReport report =
        Sketch("v = Reshape(f32[0], [-1]); e = Add(v, v); s = Spend(f32[1]); return e, s")
            .executor()
            .run_individual({.min_repeat_ms = 1000, .mode = mode});
    EXPECT_EQ(elision_of(report, "v"), "view");
    EXPECT_THAT(step_named(report, "e").note, HasSubstr("no work"));
    EXPECT_THAT(step_named(report, "s").note, HasSubstr("too fast"));
    EXPECT_THAT(report.to_json(), HasSubstr(R"("median_us": null)"));
    EXPECT_LT(time.calls["s"], 11'000);  // Ten batches, doubling from 10 calls.
  }
}

TEST(RunIndividual, TimesAnInPlaceStepIntoScratch) {
  DebugExecutor executor =
      Sketch("x = f32[4]; t = Neg(x); m = Mul(t, 2.0); Add(m, 0.0)").executor();
  executor.set_input("x", floats({1, 2, 3, 4}));
  ASSERT_EQ(executor.plan().memory.arena_bytes, 128);  // m has t's storage.
  executor.run_individual({.number = 1000, .node = "m"});
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(-2, -4, -6, -8));
}

TEST(RunIndividual, RefusesSenselessOptions) {
  DebugExecutor executor = Sketch("Neg(f32[1])").executor();
  EXPECT_THAT(error_from([&] { executor.run_individual({.number = 0}); }), HasSubstr("number"));
  EXPECT_THAT(error_from([&] { executor.run_individual({.min_repeat_ms = NAN}); }),
              HasSubstr("min_repeat_ms"));
}

}  // namespace
}  // namespace opscope::testing
