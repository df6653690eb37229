// Reports about steps and tensors that come from something other than our executor.
#include <cmath>

#include "debug/numerics/check.h"
#include "debug/numerics/diff.h"
#include "debug/profiling/step_source.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

/// Two steps, which take 100 microseconds and this many.
class ForeignSteps final : public StepSource {
 public:
  explicit ForeignSteps(double second_us) : second_us_(second_us) {}

  double run_plain() override { return 100 + second_us_; }
  Sample run_observed() override { return {run_plain() + 5, 5, {{100, 1}, {second_us_, 1}}}; }
  const std::vector<StepInfo>& steps() const override { return steps_; }
  void describe(ReportHeader& header) const override { header.device = "npu"; }

 private:
  double second_us_;
  std::vector<StepInfo> steps_{{.name = "conv", .op = "Conv"}, {.name = "pool", .op = "MaxPool"}};
};

TEST(Sources, AnyTimedStepsCanBeBenchmarkedProfiledAndCompared) {
  ForeignSteps quick(20);
  ForeignSteps slow(60);
  EXPECT_EQ(time_whole_runs(quick, {.runs = 3}).median_us, 120);
  const Profile profile = profile_steps(quick, {.runs = 6});
  EXPECT_EQ(step_named(profile, "pool").median_us, 20);
  EXPECT_EQ(profile.run.observer_us, 5);
  EXPECT_THAT(profile.to_table(), HasSubstr("2 steps on npu"));
  const Comparison comparison = compare_steps(quick, slow, {});
  EXPECT_EQ(step_named(comparison, "pool").ratio, 3);
  EXPECT_EQ(step_named(comparison, "conv").verdict, "same");
}

TEST(Sources, AnyTensorsCanBeCheckedAndDiffed) {
  DebugExecutor executor = Sketch("x = f32[2]; a = Neg(x); b = Abs(a); y = Neg(b)").executor();
  executor.set_input("x", floats({1, 2}));
  const auto source = [](float second) {  // It lacks 'a', and 'b' should be [1, 2].
    return stored_source({{"b", floats({1, second})}, {"y", floats({-1, -second})}}, "theirs");
  };
  DebugImpl& impl = DebugImpl::of(executor);
  EXPECT_FALSE(check_tensors(impl, {}, source(2).get()).found());
  const CheckReport check = check_tensors(impl, {}, source(NAN).get());
  EXPECT_EQ(check.first_nan.value_or(CheckReport::Finding()).node, "b");
  EXPECT_TRUE(check.tensors[0].recomputed);

  EXPECT_FALSE(diff_with(impl, *source(2), {}, source(2).get()).first_divergence);
  const DiffReport diff = diff_with(impl, *source(2), {}, source(3).get());
  EXPECT_EQ(diff.first_divergence.value_or(DiffReport::Divergence()).tensor, "b");
}

TEST(Sources, APlainExecutorAssignedToADebugOneRunsButIsNotInspected) {
  const Sketch sketch("x = f32[1]; Neg(x)");
  DebugExecutor executor = sketch.executor();
  static_cast<GraphExecutor&>(executor) = GraphExecutor(sketch.model());
  executor.set_input("x", floats({2}));
  executor.run();
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(-2));
  EXPECT_THAT(error_from([&] { executor.get_tensor("y"); }), HasSubstr("a plain GraphExecutor"));
}

}  // namespace
}  // namespace opscope::testing
