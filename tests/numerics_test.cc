// diff, check and emulation.
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "executor/executor_impl.h"
#include "kernels/cpu/cpu_kernels.h"
#include "runtime/elements.h"
#include "support/helpers.h"
#include "support/simulated_gpu.h"

namespace opscope::testing {
namespace {

template <class Report>
const auto& tensor_named(const Report& report, const std::string& name) {
  for (const auto& row : report.tensors) {
    if (row.name == name) return row;
  }
  throw std::out_of_range("no tensor " + name);
}

std::string culprit(const DiffReport& report) {
  return report.first_divergence ? report.first_divergence->node : "none";
}

std::string blamed(const std::optional<CheckReport::Finding>& finding) {
  return finding ? finding->node : "none";
}

CheckReport check_with(const std::string& text, const std::vector<float>& x,
                       const ExecutorOptions& options = {}) {
  DebugExecutor executor = Sketch(strf("x = f32[{}]; {}", x.size(), text)).executor(options);
  executor.set_input("x", floats(x));
  return executor.check();
}

TEST(Diff, MeasuresAnErrorAndLeavesMasksOut) {
  DebugExecutor executor = Sketch("x = f32[4]; Identity(x)").executor();
  executor.set_input("x", floats({3, 4.5F, -INFINITY, -3e38F}));
  const TensorError error =
      executor.diff(TensorMap{{"y", floats({3, 4, -INFINITY, -3e38F})}}).tensors.at(0).error;
  EXPECT_EQ(error.max_abs, 0.5);
  EXPECT_EQ(error.index, 1);
  EXPECT_DOUBLE_EQ(error.max_rel, 0.5 / (4 + std::sqrt(12.5)));
  EXPECT_DOUBLE_EQ(error.sqnr_db, 20);
  EXPECT_DOUBLE_EQ(error.cosine, 27 / (5 * std::sqrt(29.25)));
  for (const Tensor& wrong :
       {floats({3, 4.5F, 0, -3e38F}), floats({NAN, 4.5F, -INFINITY, -3e38F}), floats({3})}) {
    EXPECT_EQ(culprit(executor.diff(TensorMap{{"y", wrong}})), "y");
  }
  EXPECT_EQ(
      culprit(executor.diff(TensorMap{{"y", floats({3, 4, -INFINITY, -3e38F})}}, {.atol = 0.6})),
      "none");
}

TEST(Diff, ComparesIntegersExactly) {
  DebugExecutor executor = Sketch("Identity(i64[1])").executor();
  executor.set_input(0, Tensor::from<int64_t>({1}, {(int64_t{1} << 60) + 1}));
  EXPECT_EQ(
      culprit(executor.diff(TensorMap{{"y", Tensor::from<int64_t>({1}, {int64_t{1} << 60})}})),
      "y");
}

TEST(Diff, CountsWhatIsUnmatchedAndRefusesToMatchNothing) {
  DebugExecutor executor =
      Sketch("x = f32[1]; a = Neg(x); b = Neg(a); c = Neg(b); Neg(c)").executor();
  executor.set_input("x", floats({1}));
  const TensorMap theirs{{"x", floats({2})},
                         {"net.a", floats({-1})},
                         {"net.c", floats({-5})},
                         {"net.y", floats({5})},
                         {"z", floats({0})}};
  EXPECT_THAT(error_from([&] { executor.diff(theirs); }), HasSubstr("no tensor matched"));
  const DiffReport report = executor.diff(theirs, {.renames = {{"*", "net.*"}, {"x", "x"}}});
  EXPECT_THAT(report.unmatched, ElementsAre("b"));
  EXPECT_THAT(report.only_reference, ElementsAre("z"));
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("input 'x'")));
  EXPECT_EQ(culprit(report), "c");
  EXPECT_THAT(tensor_named(report, "c").note, HasSubstr("from 'b' on"));
  EXPECT_EQ(tensor_named(report, "y").verdict, "inherited");
  EXPECT_EQ(DiffReport::from_json(report.to_json()).to_table(), report.to_table());
}

TEST(Diff, SaysWhenSmallErrorsHaveOnlyAddedUp) {
  const auto chain = [](const char* factor) {
    std::string text = "m0 = f32[8]";
    for (int i = 1; i <= 40; ++i) text += strf("; m{} = Mul(m{}, {})", i, i - 1, factor);
    return Sketch(text).executor();
  };
  DebugExecutor reference = chain("1.0");
  const DiffReport report = chain("1.0001").diff(reference);
  EXPECT_THAT(report.first_divergence.value_or(DiffReport::Divergence{}).reason,
              HasSubstr("add up"));
}

TEST(Diff, FindsTheTripOfALoop) {
  const auto loop = [](const char* limit) {
    DebugExecutor executor =
        Sketch(strf(R"(x = f32[1]; limit = {}; Loop(4, _, x) {{"body": {{"graph": {{
        "inputs": ["i", "go", "v"], "outputs": ["go", "out"], "nodes": [
          {{"name": "twice", "op": "Add", "inputs": ["v", "v"], "outputs": ["t"]}},
          {{"name": "cap", "op": "Min", "inputs": ["t", "limit"], "outputs": ["out"]}}]}}}}}})",
                    limit))
            .executor();
    executor.set_input("x", floats({1}));
    return executor;
  };
  DebugExecutor reference = loop("100.0");
  const DiffReport report = loop("5.0").diff(reference);
  EXPECT_EQ(culprit(report), "y/body/cap");
  EXPECT_THAT(
      report.tensors.at(report.first_divergence.value_or(DiffReport::Divergence{}).row).trips,
      ElementsAre(2));
}

TEST(Diff, IsQuietOnEveryOpCase) {
  SimulatedGpu::install();
  for (const Case& test : load_cases()) {
    if (test.sketch.find("~special") != std::string::npos) continue;
    for (const char* device : {"cpu", "sim"}) {
      const DiffReport report =
          Sketch(test.sketch).executor({.device = device}).diff_reference_kernels();
      EXPECT_EQ(culprit(report), "none") << test.sketch << '\n' << report.to_table();
    }
  }
}

constexpr const char* kCnn = R"(x = f32[1,8,12,12];
  c1 = Conv(x, w:f32[16,8,3,3]~-0.2:0.2, w:f32[16]) {"pads": [1,1,1,1]};
  n1 = BatchNormalization(c1, w:f32[16]~0.5:1.5, w:f32[16], w:f32[16], w:f32[16]~0.5:1.5) {"epsilon": 0.001};
  r1 = LeakyRelu(n1) {"alpha": 0.1}; c2 = Conv(r1, w:f32[16,1,3,3]) {"pads": [1,1,1,1], "group": 16};
  h2 = HardSigmoid(c2) {"alpha": 0.2, "beta": 0.5}; c3 = Conv(h2, w:f32[16,16,1,1]~-0.4:0.4, w:f32[16]); s3 = Add(c3, r1);
  r3 = Relu(s3); p = AveragePool(r3) {"kernel_shape": [3,3], "strides": [2,2], "pads": [1,1,1,1], "count_include_pad": 0};
  g = GlobalAveragePool(p); f = Flatten(g); Gemm(f, w:f32[10,16], w:f32[10]) {"transB": 1, "alpha": 1.0, "beta": 1.0})";

constexpr const char* kTransformer = R"(e = Gather(w:f32[50,32], i64[1,12]~0:49);
  n = LayerNormalization(e, w:f32[32]~0.5:1.5, w:f32[32]) {"epsilon": 0.00001};
  q0 = MatMul(n, w:f32[32,32]~-0.3:0.3); q = Add(q0, w:f32[32]); k = MatMul(n, w:f32[32,32]~-0.3:0.3);
  v = MatMul(n, w:f32[32,32]~-0.3:0.3); kt = Transpose(k) {"perm": [0,2,1]}; s = MatMul(q, kt); sc = Mul(s, w:f32[]~0.2:0.3);
  m = Add(sc, w:f32[12,12]); a = Softmax(m) {"axis": 2}; o = MatMul(a, v); r = Add(o, e);
  u0 = MatMul(r, w:f32[32,64]~-0.3:0.3); u = Add(u0, w:f32[64]); g = LeakyRelu(u) {"alpha": 0.1};
  d = MatMul(g, w:f32[64,32]~-0.3:0.3); z = Add(d, r); LayerNormalization(z, w:f32[32]~0.5:1.5) {"epsilon": 0.00001})";

/// Makes a model with one fault, and names the node that has it.
class Saboteur {
 public:
  struct Planted {
    DebugExecutor executor;
    std::string node;
    std::string tensor;
  };

  Planted plant(const Sketch& healthy, int kind) {
    nlohmann::json graph = nlohmann::json::parse(healthy.json);
    const double size = std::pow(10.0, std::uniform_real_distribution(-4.0, 0.5)(random_));
    std::string node;
    while (kind < 2 && node.empty()) {
      nlohmann::json& chosen = graph["nodes"][random_() % graph["nodes"].size()];
      if (kind == 0 ? change_weight(graph, chosen, size) : change_attribute(chosen, size))
        node = chosen["name"];
    }
    Sketch faulty = healthy;
    faulty.json = graph.dump();
    Planted planted{faulty.executor(), node, node};
    if (kind == 2) break_kernel(planted, static_cast<float>(size));
    return planted;
  }

 private:
  bool change_weight(nlohmann::json& graph, const nlohmann::json& node, double size) {
    const std::string name = node["inputs"][random_() % node["inputs"].size()];
    if (!graph["constants"].contains(name)) return false;
    nlohmann::json& data = graph["constants"][name]["data"];
    nlohmann::json& element = data.is_array() ? data[random_() % data.size()] : data;
    element = element.get<double>() + size;
    return true;
  }

  bool change_attribute(nlohmann::json& node, double size) {
    if (!node.contains("attrs")) return false;
    const auto attribute =
        std::next(node["attrs"].begin(), static_cast<int>(random_() % node["attrs"].size()));
    if (attribute->is_number_float()) {
      *attribute = attribute->get<double>() + size;
    } else if (attribute.key() == "axis" || attribute.key() == "count_include_pad") {
      *attribute = 1;
    } else if (attribute.key() == "pads" && node["op"] == "Conv") {
      *attribute = {2, 1, 0, 1};
    } else {
      return false;
    }
    return true;
  }

  void break_kernel(Planted& planted, float size) {
    GraphExecutor::Impl& session = planted.executor.impl();
    auto& plan = const_cast<Plan&>(*session.call([&] { return &session.runner().bind(0); }));
    Step* step = nullptr;
    while (!step || step->main == kNone) step = &plan.steps[random_() % plan.steps.size()];
    const Slot& output = plan.slots[step->outputs[0]];
    step->run = [run = step->run, size,
                 at = random_() % element_count(output.type.shape)](const KernelArgs& args) {
      run(args);
      args.out()[at] += size;
    };
    planted.node = session.graph().nodes[step->main].name;
    planted.tensor = session.graph().values[output.value].name;
  }

  std::mt19937 random_{7};
};

TEST(Diff, NamesTheNodeOfEachPlantedFault) {
  constexpr double kTolerance = 1e-4;
  Saboteur saboteur;
  int over = 0;
  for (const char* text : {kCnn, kTransformer}) {
    const Sketch healthy(text);
    DebugExecutor reference = healthy.executor({.kernels = Kernels::kReference});
    const TensorMap truth = capture_all(reference);
    for (int i = 0; i < 50; ++i) {
      Saboteur::Planted planted = saboteur.plant(healthy, i % 3);
      // The fault's size by the documented measure, worked out here on its own.
      const std::vector<float> ours = values(capture_all(planted.executor).at(planted.tensor));
      const std::vector<float> theirs = values(truth.at(planted.tensor));
      double mean_square = 0;
      for (const double x : theirs) mean_square += x * x / static_cast<double>(theirs.size());
      double size = 0;
      for (std::size_t j = 0; j < ours.size(); ++j) {
        size = std::max(
            size, std::abs(ours[j] - theirs[j]) / (std::abs(theirs[j]) + std::sqrt(mean_square)));
      }
      const DiffReport report = planted.executor.diff(reference);
      if (size < 1.1 * kTolerance) continue;
      ++over;
      EXPECT_EQ(culprit(report), planted.node) << "fault " << i << " of size " << size << '\n'
                                               << report.to_table();
    }
  }
  RecordProperty("over_tolerance", over);
  EXPECT_GT(over, 60);
}

TEST(Check, NamesTheFirstInfAndNanThoughTheOutputLooksClean) {
  const CheckReport report = check_with("e = Exp(x); d = Sub(e, e); Greater(d, 0.0)", {1, 100});
  const CheckReport::Finding inf = report.first_inf.value_or(CheckReport::Finding{});
  EXPECT_EQ(inf.node, "e");
  EXPECT_EQ(inf.index, 1);
  EXPECT_EQ(inf.inputs.at(0).value, 100);
  EXPECT_EQ(blamed(report.first_nan), "d");
  EXPECT_EQ(blamed(report.first_nonfinite), "e");
  EXPECT_EQ(CheckReport::from_json(report.to_json()).to_table(), report.to_table());
}

TEST(Check, TakesMasksAsSupplied) {
  for (const char* mask :
       {"m = Concat([0], [1]) {\"axis\": 0}; b = Equal(m, 1); k = Where(b, -inf, 0.0)",
        "c = Greater(x, 1.5); k = Where(c, -inf, 0.0)",
        "c = Greater(x, 1.5); h = Where(c, -3.4e38, 0.0); k = Add(h, h)"}) {
    const CheckReport report = check_with(strf("{}; s = Add(x, k); Softmax(s)", mask), {1, 2});
    EXPECT_EQ(blamed(report.first_nonfinite), "none") << mask;
    EXPECT_EQ(tensor_named(report, "s").origin, "supplied");
  }
  // An overflow beside a mask is still one.
  EXPECT_EQ(blamed(check_with("c = Less(x, 1.5); k = Where(c, -inf, 3e38); Add(x, k)", {1, 3e38F})
                       .first_inf),
            "y");
}

TEST(Check, NotesGuardedNansButNotAHiddenOverflow) {
  const char* guard = "; n = IsNaN(p); Where(n, 0.0, p)";
  const CheckReport padded = check_with(strf("s = Add(x, -inf); p = Softmax(s){}", guard), {1, 2});
  EXPECT_EQ(blamed(padded.first_nonfinite), "none");
  EXPECT_EQ(tensor_named(padded, "p").origin, "guarded");
  EXPECT_EQ(blamed(check_with("s = Add(x, -inf); p = Softmax(s)", {1, 2}).first_nan), "p");
  EXPECT_EQ(
      blamed(check_with(strf("s = Exp(x); p = Softmax(s){}", guard), {1, 100}).first_nonfinite),
      "s");
  EXPECT_EQ(blamed(check_with("e = Exp(x); Reciprocal(e)", {100}).first_inf), "e");
}

TEST(Check, LooksInsideAFusedStepAndAtWhatIsSupplied) {
  DebugExecutor executor =
      Sketch(R"(x = f32[1,4,2,2]; w = w:f32[4,2,1,1]; c = Conv(x, w) {"group": 2}; Relu(c))")
          .executor();
  Tensor w(DType::kFloat32, {4, 2, 1, 1});
  w.data<float>()[7] = NAN;
  executor.load_params(TensorMap{{"w", w}});
  const CheckReport::Finding finding = executor.check().first_nan.value_or(CheckReport::Finding{});
  EXPECT_EQ(finding.node, "c");
  EXPECT_THAT(finding.position, ElementsAre(0, 3, 0, 0));
  EXPECT_THAT(finding.note, HasSubstr("'w' already holds"));
  EXPECT_EQ(blamed(check_with("Mul(x, 2.0)", {INFINITY}).first_inf), "y");
}

TEST(Check, GivesStatisticsAndFindsWhatBreaksInHalfPrecision) {
  const TensorStats stats = TensorStats::of(floats({0, 1e-40F, -3, 7e4F, NAN, INFINITY, 3, -7e4F}));
  EXPECT_EQ(stats.min, -7e4);
  EXPECT_NEAR(stats.mean, 0, 1e-9);
  EXPECT_DOUBLE_EQ(stats.deviation, std::sqrt((2 * 49e8 + 18) / 6));
  EXPECT_THAT(
      (std::array{stats.zeros, stats.subnormals, stats.infs, stats.nans, stats.float16_overflows}),
      ElementsAre(1, 1, 1, 1, 2));

  const char* norm =
      "m = Where(bool[]~0:0, -3.4e38, 0.0); a = Add(x, m); s = Mul(a, a); r = Sqrt(s); Div(x, r)";
  EXPECT_EQ(blamed(check_with(norm, {300}).first_nonfinite), "none");
  EXPECT_THAT(check_with(norm, {300}).to_table(), HasSubstr("Would overflow float16 (1): 's'"));
  EXPECT_EQ(blamed(check_with(norm, {300}, {.emulate = Precision::kFp16}).first_inf), "s");
  EXPECT_EQ(blamed(check_with(norm, {300}, {.emulate = Precision::kBf16}).first_inf), "none");
}

TEST(Emulation, RoundsWeightsInputsAndResults) {
  DebugExecutor executor = Sketch("x = f32[1]; a = Add(x, 1.0004); Add(a, 2047.0)")
                               .executor({.emulate = Precision::kFp16});
  executor.set_input("x", floats({1.0004F}));
  EXPECT_THAT(values(executor.get_tensor("a")), ElementsAre(2));
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(2048));  // 2049 is a tie.

  std::mt19937 random(1);
  for (int i = 0; i < 20'000; ++i) {
    const auto value =
        std::bit_cast<float>(static_cast<std::uint32_t>(random()) & (i % 2 == 0 ? ~0U : ~0xFFFU));
    if (std::isnan(value)) continue;
    std::array<float, 2> results{value, value};
    round_floats(results.data(), results.data(), 1, DType::kFloat16);
    round_floats(results.data() + 1, results.data() + 1, 1, DType::kBFloat16);
    ASSERT_THAT(results, ElementsAre(float16_to_float(to_float16(value)),
                                     bfloat16_to_float(to_bfloat16(value))));
  }
}

}  // namespace
}  // namespace opscope::testing
