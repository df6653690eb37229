// The op cases on the fast path. tests/python/test_ops.py checks the reference kernels themselves.
#include <random>
#include <set>

#include "formats/tuning_file.h"
#include "graph/op_def.h"
#include "kernels/cpu/cpu_kernels.h"
#include "planner/tuning.h"
#include "runtime/isa.h"
#include "runtime/text.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

TEST(OpCases, MatchTheReferenceOnEveryInstructionSet) {
  const std::vector<Case> cases = load_cases();
  for (const std::string& name : machine_isa_names()) {
    for (const Case& test : cases)
      EXPECT_EQ(check_case(test, {.threads = 2, .max_isa = name}), "")
          << test.name << " on " << name;
  }
}

TEST(OpCases, MatchTheReferenceOnOneThreadOnFiveAndUnfused) {
  for (const Case& test : load_cases()) {
    EXPECT_EQ(check_case(test, {.threads = 1, .fuse = false}), "") << test.name;
    EXPECT_EQ(check_case(test, {.threads = 5}), "") << test.name;
  }
}

TEST(OpCases, MatchTheReferenceOnEveryKernelThatTuningCouldChoose) {
  const TemporaryFolder folder;
  const ExecutorOptions options{.threads = 2, .tuning = folder / "tuning.json"};
  std::vector<std::pair<Case, Sketch>> cases;
  for (const Case& test : load_cases()) {
    const auto has = [&](const char* op) { return test.sketch.find(op) != std::string::npos; };
    if (has("Conv") || has("Pool") || has("Pow")) cases.emplace_back(test, Sketch(test.sketch));
  }
  for (const std::string& kernel : cpu_kernels().rivals()) {
    write_tuning(options.tuning, {{{cpu_name(), 2, ""}, kernel}});
    int64_t uses = 0;
    for (const auto& [test, sketch] : cases) {
      const std::vector<StepInfo> steps = sketch.executor(options).plan().steps;
      const auto own = std::count_if(steps.begin(), steps.end(), [&](const StepInfo& step) {
        return step.kernel.starts_with(kernel);
      });
      // Otherwise it is the default plan, which the tests above have run.
      EXPECT_EQ(own == 0 ? "" : check_case(test, options), "") << test.name << " on " << kernel;
      uses += own;
    }
    EXPECT_GT(uses, 3) << kernel;
  }
}

TEST(OpCases, GetTheKernelsAndFusionsThatTheyName) {
  for (const Case& test : load_cases()) {
    if (!OPSCOPE_HAS_ONEDNN && test.steps.find("onednn") != std::string::npos) continue;
    const Sketch sketch(test.sketch);
    for (const std::string& name : machine_isa_names()) {
      // With dot products, int8_winograd gives way to int8_conv.
      if (isa_up_to(name) & (isa::kAvxVnni | isa::kAvx512Vnni | isa::kNeonDot)) continue;
      const std::string found = steps_of(sketch.executor({.threads = 2, .max_isa = name}).plan());
      EXPECT_TRUE(found == test.steps) << test.name << " on " << name << " gives => " << found;
    }
  }
}

TEST(OpCases, AccountForEveryNode) {
  for (const Case& test : load_cases()) {
    DebugExecutor executor = Sketch(test.sketch).executor();
    const PlanReport plan = executor.plan();
    std::multiset<std::string> accounted;
    for (const StepInfo& step : plan.steps) accounted.insert(step.nodes.begin(), step.nodes.end());
    for (const ElidedNode& node : plan.elided) accounted.insert(node.name);
    std::multiset<std::string> all;
    for (const NodeInfo& node : executor.model().nodes()) all.insert(node.name);
    EXPECT_EQ(accounted, all) << test.name;
  }
}

TEST(OpCases, CoverEveryOp) {
  std::set<std::string> covered;
  for (const Case& test : load_cases()) {
    for (const std::string& op : ops_in(test)) covered.insert(op);
  }
  for (const Op* op : all_ops())
    EXPECT_TRUE(!needs_cases(*op) || covered.contains(op->qualified_name()))
        << op->qualified_name();
}

TEST(Fusion, CanBeSwitchedOffByName) {
  const Sketch sketch("m = MatMul(f32[2,3], w:f32[3,4]); a = Add(m, w:f32[4]); Relu(a)");
  EXPECT_THAT(sketch.executor().plan().steps[0].nodes, ElementsAre("m", "a", "y"));
  EXPECT_THAT(sketch.executor({.disabled_fusions = {"activation"}}).plan().steps[0].nodes,
              ElementsAre("m", "a"));
  EXPECT_EQ(sketch.executor({.fuse = false}).plan().steps.size(), 3);
  EXPECT_THAT(error_from([&] { sketch.executor({.disabled_fusions = {"relu"}}); }),
              HasSubstr("activation"));
}

/// A graph on 6x6 tensors, dense with views, shared inputs, fusions and chances to work in place.
std::string random_sketch(std::mt19937& random) {
  static const std::vector<std::string> forms{"Neg({0})",
                                              "Tanh({0})",
                                              "Relu({0})",
                                              "Add({0}, {1})",
                                              "Sub({0}, {1})",
                                              "Max({0}, {1})",
                                              "Transpose({0})",
                                              "Softmax({0})",
                                              "MatMul({0}, w:f32[6,6]~-0.4:0.4)",
                                              "Add({0}, w:f32[6])",
                                              "Slice({0}, [-1], [-7], [1], [-1])",
                                              "Reshape({0}, s)",
                                              "Identity({0})"};
  std::string text = "v0 = f32[6,6]; v1 = f32[6,6]; s = Abs(i64[2]~6:6)";
  constexpr int kCount = 24;
  for (int i = 2; i < kCount; ++i) {
    const auto earlier = [&] { return strf("v{}", i - 1 - random() % std::min(i, 4)); };
    const std::string& form = forms[random() % forms.size()];
    const std::string first = earlier();
    text += strf("; v{} = {}", i, strf(form, first, earlier()));
  }
  return text + strf("; return v{}, v{}", kCount - 1, 2 + random() % (kCount - 3));
}

TEST(RandomGraphs, GiveTheSameTensorsWholeAndInAnyPartialOrder) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 150; ++trial) {
    const std::string text = random_sketch(random);
    SCOPED_TRACE(text);
    ASSERT_EQ(check_case({"random", text}, {}, 1e-4), "");

    const Sketch sketch(text);
    DebugExecutor whole = sketch.executor();
    DebugExecutor partial = sketch.executor();
    for (const char* changed : {"v0", "v1"}) {
      if (random() % 2 == 0) partial.run();
      const Tensor value = sketch.inputs.at(changed[1] == '0' ? "v1" : "v0");
      whole.set_input(changed, value);
      partial.set_input(changed, value);
      const TensorMap expected = capture_all(whole);
      for (int fetch = 0; fetch < 20; ++fetch) {
        const std::string name = strf("v{}", 2 + random() % 22);
        if (random() % 4 == 0) partial.execute_node(name);
        ASSERT_TRUE(same_bits(partial.get_tensor(name), expected.at(name))) << name;
      }
    }
  }
}

}  // namespace
}  // namespace opscope::testing
