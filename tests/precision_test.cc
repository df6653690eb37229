// The kernels for 8 and 16 bits at their extremes, with real dot products and simulated ones.
#include "runtime/isa.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

/// Calls `check(options, description)` for each instruction set, and for the simulated ones.
void on_every_path(const std::function<void(ExecutorOptions, const std::string&)>& check) {
  for (const bool simulated : {false, true}) {
    simulate_dot_products(simulated);
    for (const std::string& name : machine_isa_names()) {
      if (simulated && name != "avx2" && name != "avx512" && name != "neon") continue;
      check({.threads = 2, .max_isa = name}, name + (simulated ? ", simulated" : ""));
    }
  }
  simulate_dot_products(false);
}

TEST(Int8, ProductsAreExactForAnyLevelsAndTails) {
  // Weights that never saturate a pair, that now and then do, and that always do.
  std::vector<Case> cases;
  int shape = 0;
  for (const char* x : {"u8[{},{}]~255:255", "u8[{},{}]~0:255", "i8[{},{}]~-128:127"}) {
    for (const char* w : {"w:i8[{},{}]~-64:64", "w:i8[{},{}]~-65:65", "w:i8[{},{}]~-128:-128",
                          "w:u8[{},{}]~60:200", "i8[{},{}]~-128:127"}) {
      for (int i = 0; i < 2; ++i, ++shape) {
        const int m = std::array{1, 2, 7, 16, 29}[shape % 5];
        const int k = std::array{1, 3, 64, 130, 259, 6, 300}[shape % 7];
        const int n = std::array{1, 15, 17, 33, 48, 49, 64, 70, 97, 130, 290}[shape % 11];
        const std::string zeros = i == 0 ? ""
                                         : strf(", w:{}[]~3:99, w:{}[{}]~0:127", std::string(x, 2),
                                                std::string(w + (w[0] == 'w' ? 2 : 0), 2), n);
        cases.push_back({"", strf("MatMulInteger({}, {}{})", strf(x, m, k), strf(w, k, n), zeros)});
      }
    }
  }
  for (const char* attributes :
       {R"({"pads": [1,2,0,3]})", R"({"pads": [3,3,3,3], "strides": [2,3]})",
        R"({"pads": [0,9,1,0], "dilations": [2,2]})"}) {
    for (const int channels : {3, 20}) {
      cases.push_back(
          {"",
           strf("ConvInteger(i8[2,{0},9,8]~-128:127, w:i8[21,{0},3,2]~-65:65, w:i8[]~-7:-7) {1}",
                channels, attributes)});
    }
  }
  for (const Case& test : load_cases()) {
    if (test.steps.find("int8_") != std::string::npos) cases.push_back(test);
  }
  on_every_path([&](const ExecutorOptions& options, const std::string& path) {
    for (const Case& test : cases)
      EXPECT_EQ(check_case(test, options), "") << test.sketch << " on " << path;
  });
}

TEST(Int8, QuantizingGivesTheBitsOfADivision) {
  const Sketch sketch("x = f32[4099]; s = f32[]; QuantizeLinear(x, s, w:i8[]~5:5)");
  on_every_path([&](const ExecutorOptions& options, const std::string& path) {
    DebugExecutor executor = sketch.executor(options);
    for (const float scale : {0.1F, 0.0137F, 3.F, 1e-7F, 1e-30F, 0.99999994F}) {
      std::vector<float> x{INFINITY, -INFINITY, -3e38F};
      std::vector<std::int8_t> expected{127, -128, -128};
      for (int i = 0; i < 4096; ++i) {  // Each tie, and its neighbours on both sides.
        float value = (static_cast<float>(i >> 4) - 132.5F) * scale;
        for (int step = 0; step < i % 8; ++step)
          value = std::nextafter(value, i & 8 ? INFINITY : -INFINITY);
        x.push_back(value);
        expected.push_back(
            static_cast<std::int8_t>(std::clamp(std::nearbyint(value / scale) + 5, -128.F, 127.F)));
      }
      executor.set_input("x", floats(x));
      executor.set_input("s", Tensor::from({}, {scale}));
      EXPECT_EQ(values<std::int8_t>(executor.get_output(0)), expected) << scale << " on " << path;
    }
  });
}

TEST(Bfloat16, ProductsRoundBothFactorsAndSumInFloat32) {
  for (const char* node :
       {"MatMul(x, w:f32[400,70])", "Gemm(x, w:f32[19,400], w:f32[19]) {\"transB\": 1}",
        "MatMul(x, f32[400,5])", "Conv(p, w:f32[33,8,3,3]) {\"pads\": [1,1,1,1]}",
        "Conv(p, w:f32[8,1,3,3]) {\"group\": 8}", "Conv(p, w:f32[5,8,1,1])",
        "Conv(f32[1,3,30,30], w:f32[9,3,3,3])", "ConvTranspose(p, w:f32[8,3,2,2])"}) {
    const Sketch sketch(strf("x = f32[7,400]; p = f32[1,8,26,25]; {}", node));
    // The same node in float64, on factors that were rounded beforehand.
    DebugExecutor exact = sketch.executor({.kernels = Kernels::kReference});
    const std::vector<std::string> inputs = exact.model().nodes()[0].inputs;
    for (const std::string& factor : std::span(inputs).first(2)) {
      const Tensor rounded = exact.get_tensor(factor).cast(DType::kBFloat16).cast(DType::kFloat32);
      sketch.inputs.contains(factor) ? exact.set_input(factor, rounded)
                                     : exact.load_params({{factor, rounded}});
    }
    const Tensor expected = exact.get_output(0);
    EXPECT_NE(difference(sketch.executor().get_output(0), expected, 2e-5), "") << node;
    on_every_path([&](ExecutorOptions options, const std::string& path) {
      options.precision = Precision::kBf16;
      DebugExecutor executor = sketch.executor(options);
      EXPECT_EQ(difference(executor.get_output(0), expected, 2e-5), "") << node << " on " << path;
      for (const StepInfo& step : executor.plan().steps) {
        if (step.nodes.empty() || step.precision == "bf16") continue;
        EXPECT_THAT(step.declined, Contains(HasSubstr("multiplied in float32"))) << node;
      }
    });
  }
}

TEST(Bfloat16, EachPrecisionHasItsOwnCeiling) {
  simulate_dot_products(true);
  const Profile profile = Sketch(
                              "a = MatMul(f32[8,64], w:f32[64,64]); b = MatMulInteger(u8[8,64], "
                              "w:i8[64,64]); return a, b")
                              .executor({.precision = Precision::kBf16})
                              .profile({.runs = 6});
  simulate_dot_products(false);
  EXPECT_EQ(step_named(profile, "b").precision, "int8");
  for (const StepProfile& step : profile.steps) {
    if (step.precision.empty()) continue;
    EXPECT_GT(profile.ceilings.at(0).flops_per_s_in.at(step.precision), 0);
  }
  EXPECT_THAT(profile.to_table(), HasSubstr("OP/s in int8"));
}

TEST(MaxIsa, CapsOneExecutorAndIsRecorded) {
  const Sketch sketch("Relu(f32[70001])");
  DebugExecutor capped = sketch.executor({.max_isa = "Scalar"});
  DebugExecutor free = sketch.executor();
  const PlanReport plan = capped.plan();
  EXPECT_THAT(plan.machine.simd, ::testing::AnyOf("SCALAR", "EMU128"));
  EXPECT_EQ(plan.steps[0].kernel, "highway.unary/" + plan.machine.simd);
  EXPECT_EQ(plan.options.value_or(RunOptions()).max_isa, "Scalar");
  EXPECT_NE(free.plan().machine.simd, plan.machine.simd);
  EXPECT_THAT(error_from([&] { sketch.executor({.max_isa = "avx3"}); }),
              HasSubstr("such as scalar"));
}

}  // namespace
}  // namespace opscope::testing
