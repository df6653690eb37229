// Timing, on a simulated clock.
#include <cmath>
#include <locale>

#include "debug/statistics.h"
#include "runtime/text.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

using ::testing::Each;

DebugExecutor spending(const std::vector<int64_t>& nanoseconds) {
  std::string text = "s0 = f32[1]";
  for (std::size_t i = 0; i < nanoseconds.size(); ++i) {
    text += strf(R"(; s{} = Effect(s{}) {{"ns": {}}})", i + 1, i, nanoseconds[i]);
  }
  return Sketch(text).executor();
}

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
  ASSERT_EQ(executor.plan().arena_bytes, 64);  // m has t's storage.
  executor.run_individual({.number = 1000, .node = "m"});
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(-2, -4, -6, -8));
}

TEST(RunIndividual, RefusesSenselessOptions) {
  DebugExecutor executor = Sketch("Neg(f32[1])").executor();
  EXPECT_THAT(error_from([&] { executor.run_individual({.number = 0}); }), HasSubstr("number"));
  EXPECT_THAT(error_from([&] { executor.run_individual({.min_repeat_ms = NAN}); }),
              HasSubstr("min_repeat_ms"));
}

TEST(Profile, StatesTheTimersCostApart) {
  SimulatedTime time;
  time.read_cost_ns = 50;
  const Profile profile = spending(std::vector<int64_t>(500, 100)).profile({.runs = 3});
  EXPECT_NEAR(profile.run.steps_us, 50, 1e-9);
  EXPECT_NEAR(profile.run.plain_us, 50, 1e-9);
  EXPECT_NEAR(profile.run.timer_us, 50, 1e-9);
  EXPECT_NEAR(profile.run.other_us, 0, 1e-9);
}

TEST(Profile, CountsTimeOutsideAnyOpAsOther) {
  // Time passes between the first two ops of each run, just after the first one's end is read.
  struct Interrupted : SimulatedTime {
    int64_t now_ns() override {
      const int64_t now = ns;
      if (calls["s1"] > calls["s2"] && std::exchange(interrupted, calls["s1"]) != calls["s1"])
        ns += 4'000'000;
      return now;
    }
    int64_t interrupted = 0;
  } time;
  const Profile profile = spending({1'000'000, 2'000'000, 3'000'000}).profile({.runs = 3});
  EXPECT_EQ(profile.run.steps_us, 6000);
  EXPECT_EQ(profile.run.other_us, 4000);
  EXPECT_EQ(profile.run.profiled_us, 10'000);
}

TEST(Profile, ListsTheFirstCallApart) {
  const SimulatedTime time;
  const Profile profile =
      Sketch(R"(Spend(f32[1]) {"ns": 1000000, "first_ns": 199000000})").executor().profile();
  EXPECT_EQ(profile.steps[0].median_us, 1000);
  EXPECT_THAT(profile.steps[0].ci95_us, Each(1000));
  EXPECT_EQ(profile.steps[0].first_us, 200'000);
}

TEST(Profile, CountsABranchOnceAndMarksTheOtherAsNotRun) {
  const SimulatedTime time;
  DebugExecutor executor = Sketch(R"(x = f32[1]; If(bool[]~1:1) {
      "then_branch": {"graph": {"outputs": ["b"], "nodes": [
        {"name": "a", "op": "Spend", "inputs": ["x"], "outputs": ["a"], "attrs": {"ns": 2000000}},
        {"name": "b", "op": "Spend", "inputs": ["a"], "outputs": ["b"], "attrs": {"ns": 3000000}}]}},
      "else_branch": {"graph": {"outputs": ["c"], "nodes": [
        {"name": "c", "op": "Neg", "inputs": ["x"], "outputs": ["c"]}]}}})")
                               .executor();
  const Profile profile = executor.profile({.runs = 3});
  EXPECT_EQ(profile.run.steps_us, 5000);
  EXPECT_EQ(step_named(profile, "y/then_branch/b").parent, "y");
  EXPECT_EQ(elision_of(profile, "y/else_branch/c"), "not run");
  EXPECT_THAT(executor.run_individual().to_table(), HasSubstr("Sum of steps: 5.00 ms"));
}

TEST(Profile, CountsFlopsAndBytes) {
  const StepInfo step = Sketch("MatMul(f32[2,3], w:f32[3,5])").executor().plan().steps.at(0);
  EXPECT_EQ(step.flops, 2 * 2 * 3 * 5);
  EXPECT_EQ(step.bytes, 4 * (6 + 15 + 10));
}

TEST(Reports, FitTheirWidthSlowestFirstAndIgnoreTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new DecimalComma));
  const SimulatedTime time;
  Profile profile = spending({1500, 4500}).profile({.runs = 3});
  profile.steps[1].name = std::string(300, 'n') + "end";
  const std::string table = profile.to_table({.width = 72});
  EXPECT_LT(table.find("nend"), table.find("s1"));
  EXPECT_THAT(table, HasSubstr("75.0%"));
  for (const std::string_view line : split(table, '\n')) {
    EXPECT_LE(std::count_if(line.begin(), line.end(), [](char c) { return (c & 0xC0) != 0x80; }),
              72)
        << line;
  }
  EXPECT_THAT(profile.to_csv(), HasSubstr(",1.5,"));
  EXPECT_THAT(profile.to_json(), HasSubstr(R"("median_us": 1.5)"));
  std::locale::global(before);
}

TEST(Statistics, GiveTheBinomialIntervalOfTheMedian) {
  // The exact 95% ranks: 2 and 9 of 10, 6 and 15 of 20, 40 and 61 of 100.
  for (const auto& [count, rank] : {std::pair{10, 2}, {20, 6}, {100, 40}}) {
    std::vector<double> samples;
    for (int i = count; i > 0; --i) samples.push_back(i);
    EXPECT_THAT(median_interval(samples), ElementsAre(rank, count + 1 - rank));
    EXPECT_EQ(median(samples), (count + 1) / 2.0);
  }
}

}  // namespace
}  // namespace opscope::testing
