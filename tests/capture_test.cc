// Capture and partial execution.
#include <cmath>
#include <set>

#include "support/helpers.h"

namespace opscope::testing {
namespace {

std::vector<CapturedTensor> captured(DebugExecutor& executor, const CaptureOptions& options = {}) {
  std::vector<CapturedTensor> tensors;
  executor.capture([&](CapturedTensor tensor) { tensors.push_back(std::move(tensor)); }, options);
  return tensors;
}

TEST(Capture, KeepsItsValuesThoughStorageIsReused) {
  DebugExecutor executor =
      Sketch("x = f32[4]; a = Relu(x); b = Neg(a); c = Add(b, -1.0)").executor();
  executor.set_input("x", floats({-1, 2, -3, 4}));
  const Tensor first = captured(executor, {.only = {"a"}}).at(0).value;
  executor.set_input("x", floats({5, -6, 7, -8}));
  executor.run();
  EXPECT_THAT(values(executor.get_tensor("a")), ElementsAre(5, 0, 7, 0));
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(-6, -1, -8, -1));
  EXPECT_THAT(values(first), ElementsAre(0, 2, 0, 4));
}

TEST(Capture, DoesNotChangeRounding) {
  DebugExecutor executor = Sketch("a = f32[1]; c = f32[1]; m = Mul(a, a); Add(m, c)").executor();
  executor.set_input("a", floats({1 + 0x1p-12F}));
  executor.set_input("c", floats({-(1 + 0x1p-11F)}));
  executor.run();
  const Tensor plain = executor.get_output(0);
  EXPECT_TRUE(same_bits(capture_all(executor).at("y"), plain));
  EXPECT_THAT(values(plain), ElementsAre(0));
}

TEST(Capture, RecomputesWhatFusionRemovedAndSaysSo) {
  DebugExecutor executor =
      Sketch("x = f32[1,2]; w = w:f32[2,2]; m = MatMul(x, w); Relu(m)").executor();
  executor.load_params(TensorMap{{"w", Tensor::from<float>({2, 2}, {1, 0, 0, -1})}});
  executor.set_input("x", Tensor::from<float>({1, 2}, {3, 4}));
  const std::vector<CapturedTensor> tensors = captured(executor);
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_THAT(values(tensors[0].value), ElementsAre(3, -4));
  EXPECT_TRUE(tensors[0].recomputed);
  EXPECT_FALSE(tensors[1].recomputed);
  EXPECT_THAT(values(executor.get_node_output("m")), ElementsAre(3, -4));

  executor.set_tensor("m", Tensor::from<float>({1, 2}, {-1, 9}));
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(0, 9));
  EXPECT_THAT(executor.plan().warnings, ElementsAre(HasSubstr("'m' is replaced")));
  EXPECT_THAT(error_from([&] { executor.set_tensor("m", floats({1})); }),
              HasSubstr("expected float32[1,2]"));
  executor.clear_replacements();
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(3, 0));
}

TEST(Capture, UntilANodeRunsOnlyWhatItNeeds) {
  SimulatedTime time;
  DebugExecutor executor =
      Sketch("x = f32[1]; p = Spend(x); a = Spend(x); b = Spend(a); Add(p, b)").executor();
  std::vector<std::string> names;
  for (const CapturedTensor& tensor : captured(executor, {.until = "b"}))
    names.push_back(tensor.name);
  EXPECT_THAT(names, ElementsAre("a", "b"));
  EXPECT_FALSE(time.calls.contains("p"));
  EXPECT_THAT(error_from([&] { captured(executor, {.only = {"z*"}}); }), HasSubstr("'z*'"));
}

TEST(Capture, RunsEachUnusedNodeOnce) {
  SimulatedTime time;
  std::string text = "u0 = f32[1]";
  for (int i = 1; i <= 20; ++i) text += strf("; u{} = Spend(u{})", i, i - 1);
  DebugExecutor executor = Sketch(text + "; Neg(u0)").executor();
  executor.set_input("u0", floats({3}));
  const auto most_calls = [&] {
    int64_t most = 0;
    for (const auto& entry : std::exchange(time.calls, {})) most = std::max(most, entry.second);
    return most;
  };
  EXPECT_THAT(values(capture_all(executor).at("u20")), ElementsAre(3));
  EXPECT_EQ(most_calls(), 1);
  EXPECT_EQ(executor.check().tensors.size(), 21);
  EXPECT_EQ(most_calls(), 1);
  EXPECT_EQ(executor.diff_reference_kernels().tensors.size(), 21);
  EXPECT_EQ(most_calls(), 2);  // Once on each side.
  executor.capture([](const CapturedTensor& it) { EXPECT_EQ(it.name, "u10"); }, {.only = {"u10"}});
  EXPECT_EQ(time.calls.size(), 10);
}

TEST(Capture, DoesNotRunTheGraphAgainForUnusedReaders) {
  SimulatedTime time;
  std::string text = "t0 = f32[1]";
  for (int i = 1; i <= 20; ++i) text += strf("; t{} = Spend(t{})", i, i - 1);
  for (int i = 20; i > 0; --i) text += strf("; u{} = Neg(t{})", i, i);
  DebugExecutor executor = Sketch(text + "; Abs(t20)").executor();
  executor.set_input("t0", floats({3}));
  EXPECT_THAT(values(capture_all(executor).at("u1")), ElementsAre(-3));
  EXPECT_EQ(time.calls.at("t1"), 1);
}

TEST(PartialExecution, FetchesEachOutputOfASplitByNameOrIndex) {
  DebugExecutor executor =
      Sketch(R"(x = f32[6]; p, q, r = Split(x) {"num_outputs": 3}; Neg(r))").executor();
  executor.set_input("x", floats({0, 1, 2, 3, 4, 5}));
  EXPECT_THAT(values(executor.get_node_output("y")), ElementsAre(-4, -5));
  EXPECT_THAT(values(executor.debug_get_output(1)), ElementsAre(-4, -5));
  EXPECT_THAT(values(executor.get_node_output(0, 0)), ElementsAre(0, 1));
  EXPECT_THAT(values(executor.get_node_output("p", 1)), ElementsAre(2, 3));
  EXPECT_THAT(values(executor.debug_get_output("r")), ElementsAre(4, 5));
  EXPECT_THAT(error_from([&] { executor.get_node_output("p", 3); }), HasSubstr("3 outputs"));

  int rows = 0;
  for (const StepTiming& step :
       Sketch("p, q = Split(f32[2,4], [1,3]) {\"axis\": 1}").executor().run_individual()) {
    rows += step.op == "Split" ? 1 : 0;
  }
  EXPECT_EQ(rows, 1);
}

TEST(PartialExecution, TellsNumericNamesFromIndicesAndListsNamesakes) {
  DebugExecutor executor(Model::parse(R"({"format": "opscope", "version": 1,
      "inputs": [{"name": "x", "dtype": "float32", "shape": [1]}],
      "nodes": [{"name": "add", "op": "Add", "inputs": ["x", "x"], "outputs": ["1"]},
                {"name": "add", "op": "Add", "inputs": ["1", "1"], "outputs": ["b"]},
                {"op": "Neg", "inputs": ["b"], "outputs": ["c"]},
                {"op": "Neg", "inputs": ["c"], "outputs": ["y"]}], "outputs": ["y"]})"));
  executor.set_input("x", floats({1}));
  EXPECT_THAT(values(executor.debug_get_output("1")), ElementsAre(2));
  EXPECT_THAT(values(executor.debug_get_output(1)), ElementsAre(4));
  EXPECT_THAT(error_from([&] { executor.execute_node("add"); }), HasSubstr("'add#0', 'add#1'"));
  std::vector<std::string> rows;
  for (const StepTiming& step : executor.run_individual()) rows.push_back(step.name);
  EXPECT_THAT(rows, ElementsAre("add#0", "add#1", "Neg#2", "Neg#3"));
  std::vector<std::string> dumped;
  for (const CapturedTensor& tensor : captured(executor)) dumped.push_back(tensor.node);
  EXPECT_EQ(dumped, rows);
}

TEST(PartialExecution, AsksOnlyForWhatItNeedsAndHonoursAReplacement) {
  SimulatedTime time;
  DebugExecutor executor(Sketch(R"(x1 = f32[1]; x2 = f32[1]; s = Spend(x2); y2 = Add(s, 2.0);
                                   t = Add(x1, 1.0); y1 = Mul(t, 3.0); return y1, y2)")
                             .model());
  executor.set_input("x1", floats({1}));
  EXPECT_THAT(values(executor.get_output("y1")), ElementsAre(6));
  executor.set_tensor("t", floats({10}));
  EXPECT_THAT(values(executor.get_tensor("y1")), ElementsAre(30));
  executor.set_input("x1", floats({4}));
  EXPECT_THAT(values(executor.get_node_output("y1")), ElementsAre(15));
  EXPECT_THAT(time.calls, IsEmpty());
  EXPECT_THAT(error_from([&] { executor.get_tensor("y2"); }), HasSubstr("'x2'"));
}

TEST(PartialExecution, ResumesAndInvalidatesOnlyWhatDependsOnAChange) {
  SimulatedTime time;
  DebugExecutor executor = Sketch(
                               "x = f32[1]; z = f32[1]; a = Effect(x); b = Spend(a); c = Spend(z); "
                               "d = Add(b, c); Spend(d)")
                               .executor();
  executor.execute_node("a");
  executor.execute_node("b");
  executor.execute_node("c");
  executor.set_input("z", floats({2}));
  executor.execute_node("y");
  EXPECT_EQ(time.calls, (decltype(time.calls){{"a", 1}, {"b", 1}, {"c", 2}, {"y", 1}}));
  executor.get_tensor("a");  // Overwritten by now, so it is computed again, without its effect.
  EXPECT_EQ(time.calls["a"], 2);
  EXPECT_EQ(time.real_calls["a"], 1);
}

TEST(PartialExecution, DoesNotTakeAPlanThatWasOnlyDescribedForOneThatRan) {
  DebugExecutor executor(Model::parse(R"({"format": "opscope", "version": 1,
      "inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]},
                 {"name": "z", "dtype": "float32", "shape": [1]}],
      "nodes": [{"op": "Neg", "inputs": ["x"], "outputs": ["a"]},
                {"op": "Neg", "inputs": ["z"], "outputs": ["b"]},
                {"op": "Add", "inputs": ["a", "b"], "outputs": ["y"]}], "outputs": ["y"]})"));
  executor.set_input("x", floats({1}));
  executor.set_input("z", floats({7}));
  executor.run();
  executor.set_input("x", floats(std::vector<float>(100, 1)));
  executor.plan();
  EXPECT_THAT(values(executor.get_tensor("b")), ElementsAre(-7));
}

TEST(PartialExecution, SurvivesAFailingOp) {
  const SimulatedTime time;
  DebugExecutor executor =
      Sketch(R"(x = f32[1]; a = Neg(x); b = Spend(a) {"positive": 1}; Neg(b))").executor();
  executor.set_input("x", floats({1}));
  EXPECT_EQ(error_from([&] { executor.run(); }, ErrorCode::kInternal),
            "node 'b' (Spend): a negative input");
  EXPECT_THAT(values(executor.get_tensor("a")), ElementsAre(-1));
  EXPECT_THAT(error_from([&] { executor.get_tensor("b"); }, ErrorCode::kInternal),
              HasSubstr("negative"));
  executor.set_tensor("a", floats({3}));
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(-3));
}

TEST(ControlFlow, CapturesEachTripOfALoop) {
  DebugExecutor executor =
      Sketch(R"(x = f32[1]; one = 1.0; two = 2.0; v, all = Loop(3, _, x) {"body": {"graph": {
      "inputs": ["i", "go", "in"], "outputs": ["go", "out", "t"], "nodes": [
        {"op": "Mul", "inputs": ["in", "two"], "outputs": ["t"]},
        {"op": "Add", "inputs": ["t", "one"], "outputs": ["out"]}]}}})")
          .executor();
  executor.set_input("x", floats({1}));
  std::vector<std::pair<int64_t, float>> trips;
  for (const CapturedTensor& tensor : captured(executor, {.only = {"t"}})) {
    trips.emplace_back(tensor.trips.at(0), values(tensor.value)[0]);
  }
  EXPECT_EQ(trips, (decltype(trips){{0, 2}, {1, 6}, {2, 14}}));
  EXPECT_THAT(values(executor.get_output("v")), ElementsAre(15));
  EXPECT_THAT(values(executor.get_output("all")), ElementsAre(2, 6, 14));
  EXPECT_EQ(step_named(executor.profile({.runs = 1}), "v/body/Mul#0").calls, 3);
}

}  // namespace
}  // namespace opscope::testing
