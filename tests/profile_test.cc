// Profiles and comparisons, on a simulated clock.
#include <cmath>
#include <locale>
#include <random>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "debug/profiling/machine.h"
#include "debug/profiling/statistics.h"
#include "support/helpers.h"
#include "support/simulated_gpu.h"

namespace opscope::testing {
namespace {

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

TEST(Statistics, AgreeWithAHandCalculation) {
  const Statistics s = Statistics::of({4, 1, 3, 2, 5, 6, 7, 8, 9, 55});
  EXPECT_EQ(s.median_us, 5.5);
  EXPECT_EQ(s.mean_us, 10);
  EXPECT_EQ(s.variance_us2, 231);  // (285 + 3025) / 10 - 100
  EXPECT_NEAR(s.p90_us, 13.6, 1e-9);
  EXPECT_EQ(s.outliers, 1);
  EXPECT_EQ(s.trimmed_mean_us, 5);
  EXPECT_NEAR(s.trimmed_variance_us2, 60.0 / 9, 1e-12);
  const Statistics equal = Statistics::of({0.1, 0.1, 0.1});
  EXPECT_EQ(equal.trimmed_mean_us, 0.1);
  EXPECT_EQ(equal.trimmed_variance_us2, 0);
  EXPECT_TRUE(std::isnan(Statistics::of({}).mean_us));
}

TEST(Profile, WarmsUpUntilRunsStopGettingFaster) {
  SimulatedTime time;
  time.slowdown = [](const std::string&, int64_t call) {
    return call < 9 ? 10.0 - static_cast<double>(call) : 1.0;
  };
  const Profile profile = spending({1000}).profile({.runs = 6});
  EXPECT_THAT(profile.steps[0].samples_us, Each(1));
  EXPECT_EQ(profile.run.first_us, 10);
}

TEST(Profile, SamplesUntilTheNoiseTargetOrTheBudget) {
  SimulatedTime time;
  EXPECT_EQ(spending({1'000'000}).profile().run.runs, 10);
  std::mt19937 random(1);
  time.slowdown = [&](const std::string&, int64_t) {
    return std::uniform_real_distribution(0.9, 1.1)(random);
  };
  const Profile settled = spending({1'000'000}).profile({.noise = 0.02});
  EXPECT_LE(settled.run.noise, 0.02);
  EXPECT_GT(settled.run.runs, 10);
  EXPECT_LT(settled.run.runs, 500);
  EXPECT_NEAR(spending({1'000'000}).profile({.noise = 0, .budget_ms = 100}).run.runs, 50, 3);
  EXPECT_THAT(error_from([] { spending({1}).profile({.noise = -1}); }), HasSubstr("noise"));
}

TEST(Profile, WarnsOfDriftABusyMachineAndADebugBuild) {
  SimulatedTime time;
  const auto warnings = [] { return spending({10'000'000}).profile({.runs = 30}).warnings; };
  EXPECT_EQ(warnings().size(), is_debug_build() ? 1 : 0);
  time.busy = 0.25;
  EXPECT_THAT(warnings(), Contains(HasSubstr("waited for a CPU 25%")));
  time.calls.clear();
  time.slowdown = [](const std::string&, int64_t call) { return call < 35 ? 1 : 1.3; };
  EXPECT_THAT(warnings(), Contains(HasSubstr("drifted by +30%")));
}

TEST(Profile, WarnsOfDriftInTheLastFewRunsButNotOfNoise) {
  for (const int runs : {20, 100, 1000}) {
    SimulatedTime time;
    std::mt19937 random(1);
    double late = 1;
    double factor = 1;
    time.slowdown = [&](const std::string&, int64_t) {
      return factor * std::uniform_real_distribution(0.93, 1.07)(random);
    };
    const Progress progress = [&](int64_t done, int64_t total) {
      factor = done >= total * 9 / 10 ? late : 1;
    };
    const auto warnings = [&] {
      return spending({1'000'000}).profile({.runs = runs, .progress = progress}).warnings;
    };
    EXPECT_THAT(warnings(), Not(Contains(HasSubstr("drifted")))) << runs;
    late = 1.5;
    EXPECT_THAT(warnings(), Contains(HasSubstr("in the last few runs"))) << runs;
  }
}

TEST(Profile, WarnsOfStepsNearTheTimersCost) {
  SimulatedTime time;
  time.read_cost_ns = 50;
  EXPECT_THAT(spending({499, 501, 100}).profile({.runs = 3}).warnings,
              Contains(AllOf(HasSubstr("timer's cost of 100 ns"), HasSubstr("'s1', 's3'"))));
  EXPECT_THAT(spending({501}).profile({.runs = 3}).warnings, Not(Contains(HasSubstr("timer"))));
}

#ifdef __SSE__
TEST(Profile, RecordsTheFlushToZeroMode) {
  const SimulatedTime time;
  const Profile exact = spending({1000}).profile({.runs = 3});
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  const Profile flushed = spending({1000}).profile({.runs = 3});
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
  EXPECT_THAT(compare(exact, Profile::from_json(flushed.to_json())).warnings,
              Contains("the flush-to-zero mode differs: off before, on after"));
}
#endif

TEST(Profile, NotesSubnormalInputs) {
  const Profile profile = Sketch(
                              "a = MatMul(f32[4,8], w:f32[8,8]~1e-40:1e-40); b = MatMul(f32[4,8], "
                              "w:f32[8,8]); return a, b")
                              .executor()
                              .profile({.runs = 1});
  EXPECT_THAT(step_named(profile, "a").note, HasSubstr("subnormal"));
  EXPECT_EQ(step_named(profile, "a").subnormal_inputs, 64);
  EXPECT_EQ(step_named(profile, "b").note, "");
}

TEST(Profile, SaysWhichCeilingHoldsAStepBack) {
  SimulatedTime time;
  time.read_cost_ns = 1;
  SimulatedGpu::install();
  const Profile profile =
      Sketch("a = MatMul(f32[64,64], w:f32[64,64]); b = Softmax(f32[4,1000]); return a, b")
          .executor({.device = "sim"})
          .profile({.runs = 3});
  // Each takes 1 us, on a device that does 1e12 FLOP/s and 1e11 bytes/s.
  const StepProfile& product = step_named(profile, "a");
  EXPECT_EQ(product.bound, "compute");
  EXPECT_DOUBLE_EQ(product.flops_per_s, 2 * 64 * 64 * 64 * 1e6);
  EXPECT_NEAR(product.winnable_us, 1 - 0.524288, 1e-9);
  EXPECT_EQ(step_named(profile, "b").bound, "memory");
  EXPECT_NEAR(step_named(profile, "b").winnable_us, 1 - 0.32, 1e-9);
}

TEST(Profile, LeavesTheCostOfADevicesEventsOutOfItsSteps) {
  const SimulatedTime time;
  SimulatedGpu::install();
  DebugExecutor executor = Sketch("a = Softmax(f32[4]); Softmax(a)").executor({.device = "sim"});
  SimulatedGpu::latest().mark_ns = 2500;
  const Profile profile = executor.profile({.runs = 3});
  EXPECT_NEAR(step_named(profile, "a").median_us, 1, 1e-9);
  EXPECT_NEAR(profile.run.timer_us, 5, 1e-9);
}

TEST(Profile, FindsThePeakOfMemory) {
  const MemoryUse memory =
      Sketch(
          "x = f32[16]; a = Tile(x, [8]); b = Neg(a); c = Concat(a, b) {\"axis\": 0}; ReduceSum(c)")
          .executor()
          .plan()
          .memory;
  EXPECT_EQ(memory.peak_step, "c");
  EXPECT_EQ(memory.peak_bytes, 4 * (16 + 128 + 128 + 256));
  ASSERT_EQ(memory.peak_tensors.size(), 4);
  EXPECT_EQ(memory.peak_tensors[0].name, "c");
  // In place, b is a.
  EXPECT_EQ(Sketch("a = Tile(f32[16], [8]); b = Neg(a); ReduceSum(b)")
                .executor()
                .plan()
                .memory.peak_bytes,
            4 * (16 + 128 + 1));
}

TEST(Profile, GroupsFromTheSamplesOfEachRun) {
  const SimulatedTime time;
  const Profile profile =
      Sketch(
          R"(a = Spend(f32[1]) {"ns": 1000}; b = Effect(a) {"ns": 5000}; c = Spend(b) {"ns": 2000};
                                    d = Spend(f32[2]) {"ns": 4000}; return c, d)")
          .executor()
          .profile({.runs = 3});
  const Profile by_op = profile.grouped(GroupBy::kOp);
  EXPECT_THAT(step_named(by_op, "Spend").samples_us, ElementsAre(7, 7, 7));
  EXPECT_THAT(step_named(by_op, "Spend").nodes, ElementsAre("a", "c", "d"));
  EXPECT_EQ(step_named(profile.grouped(GroupBy::kShape), "Spend [1] -> [1]").median_us, 3);
  EXPECT_THAT(error_from([&] { by_op.grouped(GroupBy::kModule); }), HasSubstr("grouped by op"));
}

TEST(Profile, GivesEachStepItsOwnShareOfAMetric) {
  struct Nanoseconds : MetricCollector {
    void start() override { since = Clock::current().now_ns(); }
    Metrics stop() override { return {{"ns", Clock::current().now_ns() - since}, {"absent", NAN}}; }
    int64_t since = 0;
  };
  const SimulatedTime time;
  const Profile profile =
      Sketch(
          R"(x = f32[1]; Loop(3, _, x) {"body": {"graph": {"inputs": ["i", "go", "v"], "outputs": ["go", "t"],
      "nodes": [{"name": "t", "op": "Spend", "inputs": ["v"], "outputs": ["t"], "attrs": {"ns": 70}}]}}})")
          .executor()
          .profile({.runs = 1, .collectors = {std::make_shared<Nanoseconds>()}});
  EXPECT_EQ(step_named(profile, "y/body/t").metrics.at("ns"), 210);
  EXPECT_EQ(step_named(profile, "y").metrics.at("ns"), 0);
  EXPECT_THAT(profile.to_json(), HasSubstr(R"("absent": null)"));
  EXPECT_THAT(profile.to_table(), HasSubstr("unavailable"));
}

TEST(Reports, RoundTripThroughJson) {
  DebugExecutor executor =
      Sketch("a = NonZero(f32[4]); b = Relu(f32[2,3]); return a, b").executor();
  const auto check = []<class Report>(const Report& report) {
    const Report read = Report::from_json(report.to_json());
    EXPECT_EQ(read.to_json(), report.to_json());
    EXPECT_EQ(read.to_table(), report.to_table());
    EXPECT_EQ(read.to_csv(), report.to_csv());
  };
  const Profile profile = executor.profile({.runs = 6, .collectors = {builtin_metrics()}});
  check(profile);
  check(profile.grouped(GroupBy::kOp));
  check(executor.plan());
  check(executor.run_individual());
  check(compare(profile, executor.profile({.runs = 6})));
  EXPECT_THAT(error_from([&] { Profile::from_json(executor.plan().to_json()); }),
              HasSubstr("opscope-profile"));
  EXPECT_THAT(error_from([] { Profile::from_json(R"({"version": 2, "steps": []})"); }),
              HasSubstr("version"));
}

TEST(Compare, TellsARegressionFromNoise) {
  const Comparison result = compare(Profile::from_json(R"({"steps": [
      {"name": "B", "median_us": 1000, "ci95_us": [900, 1100]}, {"name": "A", "median_us": 1000, "ci95_us": [990, 1010]},
      {"name": "noisy", "median_us": 100, "ci95_us": [70, 130]}, {"name": "tiny", "median_us": 0.1, "ci95_us": [0.1, 0.1]},
      {"name": "D", "median_us": 50}, {"name": "E", "median_us": 100, "ci95_us": [99, 101]}]})"),
                                    Profile::from_json(R"({"steps": [
      {"name": "B", "median_us": 1020, "ci95_us": [918, 1122]}, {"name": "A", "median_us": 1500, "ci95_us": [1485, 1515]},
      {"name": "noisy", "median_us": 130, "ci95_us": [100, 160]}, {"name": "tiny", "median_us": 0.2, "ci95_us": [0.2, 0.2]},
      {"name": "C", "median_us": 7}, {"name": "E", "median_us": 50, "ci95_us": [49, 51]}]})"));
  std::vector<std::string> verdicts;
  verdicts.reserve(result.steps.size());
  for (const Change& step : result.steps) verdicts.push_back(step.name + " " + step.verdict);
  EXPECT_THAT(verdicts, ElementsAre("A slower", "C added", "E faster", "D removed", "noisy same",
                                    "B same", "tiny same"));
  EXPECT_TRUE(result.regressed());
}

TEST(Compare, SeesThroughDriftWhenLive) {
  SimulatedTime time;
  std::mt19937 random(1);
  time.slowdown = [&](const std::string&, int64_t) {
    return (1 + 0.25 * std::sin(static_cast<double>(time.ns) / 1e8)) *
           std::uniform_real_distribution(0.95, 1.05)(random);
  };
  DebugExecutor before = spending({5'000'000, 60'000});
  DebugExecutor same = spending({5'000'000, 60'000});
  DebugExecutor slower = spending({5'000'000, 72'000});
  EXPECT_FALSE(compare(before, same).regressed());
  const Comparison result = compare(before, slower);
  EXPECT_EQ(result.steps[0].name, "s2");
  EXPECT_EQ(result.steps[0].verdict, "slower");
  EXPECT_NEAR(result.steps[0].ratio, 1.2, 0.05);
  EXPECT_EQ(result.steps[1].verdict, "same");
  EXPECT_FALSE(compare(before, slower, {.threshold = 0.3}).regressed());
  EXPECT_THAT(time.real_calls, IsEmpty());
}

}  // namespace
}  // namespace opscope::testing
