// Ops that a line in tests/cases cannot check.
#include <cmath>

#include "support/helpers.h"

namespace opscope::testing {
namespace {

TEST(RandomOps, HaveTheStatedMoments) {
  struct Expected {
    const char* sketch;
    double mean;
    double deviation;
  };
  for (const auto& [sketch, mean, deviation] : std::vector<Expected>{
           {R"(RandomNormal() {"shape": [20000], "mean": 3, "scale": 2})", 3, 2},
           {"RandomNormalLike(f32[20000])", 0, 1},
           {R"(RandomUniform() {"shape": [20000], "low": 1, "high": 7})", 4, std::sqrt(3)},
           {"RandomUniformLike(f32[20000])", 0.5, std::sqrt(1.0 / 12)},
           {"Bernoulli(f32[20000]~0.2:0.2)", 0.2, 0.4}}) {
    DebugExecutor executor = Sketch(sketch).executor();
    const TensorStats stats = TensorStats::of(executor.get_output(0));
    EXPECT_NEAR(stats.mean, mean, deviation / 30) << sketch;
    EXPECT_NEAR(stats.deviation, deviation, deviation / 30) << sketch;
    EXPECT_EQ(check_case({"random", sketch}, {}), "") << sketch;
  }
}

TEST(RandomOps, DifferFromNodeToNode) {
  DebugExecutor executor =
      Sketch("x = f32[9]; a = RandomNormalLike(x); b = RandomNormalLike(x); return a, b")
          .executor();
  EXPECT_NE(values(executor.get_output(0)), values(executor.get_output(1)));
}

TEST(LateOps, FollowTheirFormulas) {
  const auto result = [](const std::string& node) {
    DebugExecutor executor = Sketch("x = f32[1]~0.5:0.5; " + node).executor();
    return values(executor.get_output(0)).at(0);
  };
  EXPECT_FLOAT_EQ(result("Expm1(x)"), std::exp(0.5) - 1);
  EXPECT_FLOAT_EQ(result("Log1p(x)"), std::log(1.5));
  EXPECT_NEAR(result("SwiGLU(x, f32[1]~3:3)"), 3 * 0.5 / (1 + std::exp(-0.5)), 1e-6);
  EXPECT_NEAR(result("GeGLU(x, f32[1]~3:3)"), 3 * 0.25 * (1 + std::erf(0.5 / std::sqrt(2))), 1e-6);
}

TEST(Scan, IsCapturedAndTimedInsideItsBody) {
  DebugExecutor executor = Sketch(R"(s = f32[1]; x = f32[3,1]; last, all = Scan(s, x)
      {"num_scan_inputs": 1, "scan_input_directions": [1], "body": {"graph": {
        "inputs": [{"name": "state", "dtype": "float32"}, {"name": "item", "dtype": "float32"}],
        "nodes": [{"name": "add", "op": "Add", "inputs": ["state", "item"], "outputs": ["sum"]},
                  {"name": "neg", "op": "Neg", "inputs": ["sum"], "outputs": ["out"]}],
        "outputs": ["sum", "out"]}}})")
                               .executor();
  executor.set_input("s", floats({10}));
  executor.set_input("x", Tensor::from<float>({3, 1}, {1, 2, 3}));
  EXPECT_THAT(values(executor.get_output("all")), ElementsAre(-13, -15, -16));

  std::map<int64_t, float> sums;
  executor.capture(
      [&](const CapturedTensor& each) { sums[each.trips.at(0)] = values(each.value)[0]; },
      {.only = {"*sum"}});
  EXPECT_EQ(sums, (std::map<int64_t, float>{{0, 13}, {1, 15}, {2, 16}}));
  EXPECT_GT(step_named(executor.profile({.runs = 3}), "last/body/add").median_us, 0);
}

}  // namespace
}  // namespace opscope::testing
