// A composite op's parts in profiles, checks and partial runs.
#include <cmath>

#include "support/helpers.h"
#include "support/simulated_gpu.h"

namespace opscope::testing {
namespace {

constexpr const char* kEinsum =
    R"(a = Relu(f32[2,3,8]); e = Einsum(a, w:f32[4,8,5]) {"equation": "bsk,hkd->bshd"}; y = Neg(e))";
constexpr const char* kAttentionWithCache =
    "opset 23; q = Neg(f32[1,2,3,4]); k = Neg(f32[1,2,3,4]); v = Neg(f32[1,2,3,4]);"
    "e, pk, pv = Attention(q, k, v, _, f32[1,2,5,4], f32[1,2,5,4]) {\"is_causal\": 1};"
    "y = Neg(e); z = Neg(pv); return y, z, pk";

TEST(Composites, TheirPartsAreProfiledUnderThem) {
  SimulatedGpu::install();
  for (const char* text : {kEinsum, kAttentionWithCache}) {
    for (const std::string device : {"cpu", "sim"}) {
      DebugExecutor executor = Sketch(text).executor({.device = device});
      const Profile profile = executor.profile({.runs = 6});
      std::vector<std::string> nodes;
      int64_t flops = 0;
      for (const StepProfile& step : profile.steps) {
        nodes.insert(nodes.end(), step.nodes.begin(), step.nodes.end());
        if (step.parent != "e") continue;
        EXPECT_EQ(step.part_of, "e");
        EXPECT_THAT(step.nodes, IsEmpty());
        if (step.device.starts_with(device)) flops += step.flops;
      }
      EXPECT_GE(flops, 2 * 2 * 3 * 8 * 4 * 2) << text << " on " << device;
      for (const NodeInfo& node : executor.model().nodes())
        EXPECT_EQ(std::count(nodes.begin(), nodes.end(), node.name), 1) << node.name;
      EXPECT_THAT(profile.to_table(), HasSubstr("With their parts: 'e'"));
    }
  }
}

TEST(Composites, AGroupByOpHoldsTheirParts) {
  const Profile groups = Sketch(kEinsum).executor().profile({.runs = 6}).grouped(GroupBy::kOp);
  ASSERT_EQ(groups.steps.size(), 3);
  const StepProfile& einsum = step_named(groups, "Einsum");
  EXPECT_EQ(einsum.op, "Einsum");
  EXPECT_EQ(einsum.calls, 1);
  EXPECT_EQ(einsum.flops, 2 * 2 * 3 * 8 * 4 * 5);
}

TEST(Composites, TimingTheNodeTimesItsParts) {
  const TimingReport report = Sketch(kEinsum).executor().run_individual({.node = "e"});
  ASSERT_GT(report.size(), 1);
  EXPECT_THAT(report[0].nodes, ElementsAre("e"));
  for (const StepTiming& part : std::span(report.steps).subspan(1)) {
    EXPECT_EQ(part.part_of, "e");
    EXPECT_GT(part.median_us, 0);
  }
}

TEST(Composites, CheckFindsAnOverflowThatTheNodeHides) {
  SimulatedGpu::install();
  for (const char* device : {"cpu", "sim"}) {
    DebugExecutor executor =
        Sketch("opset 23; x = f32[2]; n = RMSNormalization(x, w:f32[2]); y = Neg(n)")
            .executor({.device = device});
    EXPECT_FALSE(executor.check().found());
    executor.set_input("x", floats({1, 1e30F}));  // Its square is Inf, and the result 0.
    const CheckReport report = executor.check();
    ASSERT_TRUE(report.first_inf) << device;
    const CheckReport::Finding finding = report.first_inf.value_or(CheckReport::Finding());
    EXPECT_EQ(finding.node, "n");
    EXPECT_THAT(finding.tensor, ::testing::StartsWith("n/Pow"));
    EXPECT_EQ(finding.index, 1);
    EXPECT_EQ(finding.fate, "hidden");
    EXPECT_FALSE(executor.check({.ignore = {"n"}}).found());
  }
}

TEST(Composites, CheckNamesThePartsThatMakeAnInfAndThenANan) {
  DebugExecutor executor =
      Sketch("opset 23; q = f32[1,1,2,1]; a = Attention(q, q, f32[1,1,2,1]); y = Neg(a)")
          .executor();
  executor.set_input("q", Tensor::from<float>({1, 1, 2, 1}, {1, 1e30F}));
  const CheckReport report = executor.check();
  const CheckReport::Finding inf = report.first_inf.value_or(CheckReport::Finding());
  const CheckReport::Finding nan = report.first_nan.value_or(CheckReport::Finding());
  EXPECT_EQ(inf.node, "a");
  EXPECT_THAT(inf.tensor, ::testing::StartsWith("a/MatMul"));
  EXPECT_EQ(inf.index, 3);
  EXPECT_EQ(nan.tensor, "a");
  EXPECT_THAT(nan.note, HasSubstr("(Softmax)"));
}

TEST(Composites, TheirOutputsComeInOrderAndCanBeJudged) {
  const Sketch sketch(kAttentionWithCache);
  DebugExecutor executor = sketch.executor();
  std::vector<std::string> names;
  executor.capture([&](const CapturedTensor& tensor) { names.push_back(tensor.name); },
                   {.ops = {"Attention"}});
  EXPECT_THAT(names, ElementsAre("e", "pk", "pv"));
  EXPECT_FALSE(executor.check().found());
  const DiffReport report = executor.diff_reference_kernels();
  EXPECT_FALSE(report.first_divergence);
  for (const TensorDiff& row : report.tensors) EXPECT_TRUE(row.own) << row.name;
}

TEST(Composites, PartialRunsAndSavedStatesGiveTheWholeRunsBits) {
  const std::string narrow = "a = Relu(f16[2,8]); e = RMSNormalization(a, w:f16[8]); y = Add(e, a)";
  for (const std::string& text :
       {std::string(kEinsum), std::string(kAttentionWithCache), "opset 23; " + narrow}) {
    const Sketch sketch(text);
    DebugExecutor whole = sketch.executor();
    whole.run();
    const auto expected = values(whole.get_output("y").cast(DType::kFloat32));
    const auto output_of = [](DebugExecutor& executor) {
      return values(executor.get_output("y").cast(DType::kFloat32));
    };
    for (const NodeInfo& node : whole.model().nodes()) {
      const TemporaryFolder folder;
      DebugExecutor first = sketch.executor();
      first.save_state(folder / "state", node.name);
      EXPECT_EQ(output_of(first), expected) << text << " after " << node.name;
      DebugExecutor second(sketch.model());
      second.resume(folder / "state");
      EXPECT_EQ(output_of(second), expected) << text << " from " << node.name;
    }
    DebugExecutor replaced = sketch.executor();
    replaced.set_tensor("e", whole.get_tensor("e"));
    EXPECT_EQ(output_of(replaced), expected) << text;
  }
}

}  // namespace
}  // namespace opscope::testing
