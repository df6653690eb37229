// The executor and the CUDA back end's planning on a simulated GPU, and the op cases on a real one.
#include <dlpack/dlpack.h>

#include "executor/executor_impl.h"
#include "runtime/text.h"
#include "support/helpers.h"
#include "support/simulated_gpu.h"

namespace opscope::testing {
namespace {

class OnDevice : public ::testing::Test {
 protected:
  OnDevice() { SimulatedGpu::install(); }

  static DebugExecutor executor_for(const std::string& sketch) {
    return Sketch(sketch).executor({.device = "sim"});
  }
  static SimulatedGpu& gpu() { return SimulatedGpu::latest(); }

  static std::vector<std::string> steps_of(DebugExecutor& executor) {
    std::vector<std::string> steps;
    for (const StepInfo& step : executor.plan().steps)
      steps.push_back(step.name + "@" + step.device);
    return steps;
  }
};

TEST_F(OnDevice, OpCasesMatchTheReference) {
  for (const Case& test : load_cases()) {
    EXPECT_EQ(check_case(test, {.device = "sim"}), "") << test.name;
    EXPECT_EQ(check_case(test, {.device = "sim", .fuse = false}), "") << test.name;
  }
}

class InSixteenBits : public OnDevice, public ::testing::WithParamInterface<const char*> {};

TEST_P(InSixteenBits, OpCasesMatchTheReference) {
  const DeviceForm form("sim", GetParam());
  for (const Case& test : form.cases)
    EXPECT_EQ(check_case(test, form.options, form.tolerance), "") << test.sketch;
}

INSTANTIATE_TEST_SUITE_P(OnDevice, InSixteenBits,
                         ::testing::Values("fp16", "bf16", "float16", "bfloat16"),
                         [](const auto& each) { return each.param; });

/// Each step's op, and the dtype that it stores its first output as.
std::string stored_dtypes(DebugExecutor& executor) {
  std::vector<std::string> steps;
  for (const StepInfo& step : executor.plan().steps) {
    const StepTensor& output = step.outputs[0];
    steps.push_back(step.op + " " +
                    (output.stored.empty() ? to_string(output.type.dtype) : output.stored));
  }
  return join(steps, ", ");
}

TEST_F(OnDevice, TensorsStayInSixteenBitsBetweenProducts) {
  const auto network = [](const char* type) {
    return Sketch(
        strf("a = MatMul({0}[2,8], w:{0}[8,8]); n = LayerNormalization(a, w:{0}[8]); "
             "s = Softmax(n); MatMul(s, w:{0}[8,8])",
             std::string(type)));
  };
  DebugExecutor narrowed =
      network("f32").executor({.device = "sim", .precision = Precision::kBf16});
  EXPECT_EQ(stored_dtypes(narrowed),
            "Upload float32, Convert bfloat16, MatMul bfloat16, LayerNormalization bfloat16, "
            "Softmax bfloat16, MatMul float32, Download float32");
  EXPECT_EQ(narrowed.get_tensor("n").dtype(), DType::kFloat32);
  const Profile profile = narrowed.profile({.runs = 1});
  EXPECT_EQ(step_named(profile, "a").precision, "bf16");
  EXPECT_EQ(profile.ceilings.at(0).flops_per_s_in.at("bf16"), 8e12);
  DebugExecutor file = network("f16").executor({.device = "sim"});
  EXPECT_EQ(stored_dtypes(file),
            "Upload float16, MatMul float16, LayerNormalization float16, Softmax float16, "
            "MatMul float16, Download float16");
}

TEST_F(OnDevice, SquaresSumsAndMasksDoNotOverflowUnderFp16) {
  // Each product is 1,000. Its square, the sum of a row and the masks are all beyond 65,504.
  for (const auto& [rest, expected] :
       {std::pair{"p = Pow(m, 2.0); r = ReduceMean(p); Sqrt(r)", 1000.0F},
        {"r = ReduceSum(m); Softmax(r)", 1.0F},
        {"d = DequantizeLinear(i8[1,128]~-100:-100, 1000.0); a = Add(m, d); Softmax(a)",
         1.0F / 128},
        {"a = Add(m, -3.4028234e38); Softmax(a)", 1.0F / 128}}) {
    DebugExecutor executor =
        Sketch(std::string("m = MatMul(f32[1,1]~10:10, w:f32[1,128]~100:100); ") + rest)
            .executor({.device = "sim", .fuse = false, .precision = Precision::kFp16});
    EXPECT_EQ(values(executor.get_output(0))[0], expected) << rest;
  }
}

TEST_F(OnDevice, QKAndVAreOneProductThatAttentionReadsInPlace) {
  std::string sketch = "x = f16[2,5,16]";
  for (const char* name : {"q", "k", "v"}) {
    sketch += strf(
                  "; {0} = MatMul(x, w:f16[16,16]~-0.3:0.3); {0}r = Reshape({0}, [2,5,2,8]); "
                  "{0}t = Transpose({0}r) ",
                  std::string(name)) +
              (name[0] == 'k' ? R"({"perm": [0,2,3,1]})" : R"({"perm": [0,2,1,3]})");
  }
  sketch +=
      R"(; s = MatMul(qt, kt); p = Softmax(s); o = MatMul(p, vt); Transpose(o) {"perm": [0,2,1,3]})";
  DebugExecutor executor = executor_for(sketch);
  EXPECT_EQ(testing::steps_of(executor.plan()),
            "MatMul+MatMul+MatMul cublaslt.layers, MatMul+Softmax+MatMul cudnn.attention");
  EXPECT_EQ(check_case({"heads", sketch}, {.device = "sim"}, 0x1p-7), "");
  const Tensor v = executor.get_tensor("v");
  executor.set_tensor("k", Tensor(DType::kFloat16, {2, 5, 16}));
  EXPECT_TRUE(same_bits(executor.get_tensor("v"), v));
}

TEST_F(OnDevice, ALibrarysAttentionIsLeftIfAClosedMaskGivesNaN) {
  for (const double closed : {0.0, std::nan("")}) {
    DebugExecutor executor = executor_for(
        "s = MatMul(f16[2,4,8], f16[2,8,5]); m = Add(s, f16[4,5]); p = Softmax(m); "
        "MatMul(p, f16[2,5,8])");
    gpu().closed_rows = closed;
    EXPECT_EQ(step_named(executor.plan(), "s").kernel,
              closed == 0 ? "cudnn.attention" : "cuda.attention");
  }
}

TEST_F(OnDevice, TensorsInDeviceMemoryGoInAndComeOutWithoutACopy) {
  DebugExecutor executor = executor_for("x = f32[2]; a = Neg(x); return a, x");
  const Target& target = executor.impl().target();
  DLManagedTensor* exported = target.on(kDevice, floats({1, 2})).to_dlpack();
  EXPECT_EQ(exported->dl_tensor.device.device_type, kDLCUDA);
  const Tensor x = Tensor::from_dlpack(exported);
  const Tensor y = target.allocate_tensor(x.type(), kDevice);
  executor.set_stream(7);
  executor.set_input_zero_copy("x", x);
  executor.set_output_zero_copy("a", y);
  executor.run();
  executor.run();
  target.copy(floats({3, 4}), x);
  gpu().counts.clear();
  gpu().followed.clear();
  executor.run();
  EXPECT_EQ(gpu().counts, (std::map<std::string, int>{{"replays", 1}, {"waits", 1}}));
  EXPECT_THAT(gpu().followed, ElementsAre(7));
  EXPECT_THAT(values(target.on(kHost, y)), ElementsAre(-3, -4));
  EXPECT_THAT(values(executor.get_output("a")), ElementsAre(-3, -4));
  EXPECT_THAT(values(executor.get_input("x")), ElementsAre(3, 4));
  EXPECT_EQ(executor.check().tensors.at(0).stats.min, -4);

  executor.set_output_zero_copy("a", {});
  executor.keep_outputs_on_device();
  for (const float value : {5.0F, 6.0F, 7.0F}) {  // Each at an address of its own.
    executor.set_input_zero_copy("x", target.on(kDevice, floats({value, 0})));
    gpu().counts.clear();
    executor.run();
    EXPECT_EQ(gpu().counts["recordings"] + gpu().counts["downloads"], 0);
    const Tensor kept = executor.get_output_zero_copy("a");
    EXPECT_EQ(kept.device(), 0);
    EXPECT_EQ(values(target.on(kHost, kept))[0], -value);
    EXPECT_EQ(executor.get_output_zero_copy("x").device(), 0);
  }
  executor.set_input("x", x);
  target.copy(floats({0, 0}), x);
  EXPECT_THAT(values(executor.get_tensor("a")), ElementsAre(-3, -4));
}

TEST_F(OnDevice, ATensorOnTheWrongDeviceIsRefused) {
  const Sketch sketch("x = f32[2]; Neg(x)");
  DebugExecutor executor = sketch.executor({.device = "sim"});
  const Memory memory = gpu().allocate(64);
  const auto at = [&](int device, int offset) {
    return Tensor::borrow_on_device(device, DType::kFloat32, {2}, memory.get() + offset);
  };
  EXPECT_EQ(error_from([&] { executor.set_input("x", at(1, 0)); }),
            "input 'x': this executor runs on sim:0, and the tensor is on cuda:1");
  EXPECT_EQ(error_from([&] { executor.set_output_zero_copy("y", at(0, 4)); }),
            "output 'y': expected device memory aligned to 16 bytes");
  EXPECT_THAT(error_from([&] { sketch.executor().set_input_zero_copy("x", at(0, 0)); }),
              HasSubstr("runs on the CPU"));
  EXPECT_THAT(error_from([&] { sketch.executor().keep_outputs_on_device(); }), HasSubstr("CPU"));
  EXPECT_EQ(error_from([&] { at(0, 0).clone(); }),
            "expected a tensor in host memory, found float32[2] on cuda:0");
}

TEST_F(OnDevice, CheckHasTheDeviceWorkOutTheStatistics) {
  for (const char* input : {"f32[70,300]~special", "f16[5,9]~special", "f32[9000]~1000:1001"}) {
    DebugExecutor executor = executor_for(strf("Neg({})", std::string(input)));
    const TensorStats expected = TensorStats::of(executor.get_output(0));
    gpu().counts.clear();
    const TensorStats found = executor.check().tensors.at(0).stats;
    EXPECT_EQ(gpu().counts["launches"], 2);
    const auto exact = [](const TensorStats& s) {
      return std::tuple(s.min, s.max, s.nans, s.infs, s.zeros, s.subnormals, s.float16_overflows);
    };
    EXPECT_EQ(exact(found), exact(expected)) << input;
    EXPECT_NEAR(found.mean, expected.mean, 1e-9 * expected.deviation) << input;
    EXPECT_NEAR(found.deviation, expected.deviation, 1e-9 * expected.deviation) << input;
  }
}

TEST_F(OnDevice, ABadLengthOrPositionOfAttentionIsTheSameErrorAsOnTheCpu) {
  for (const char* lengths : {"i32[1]~9:9", "i32[1]~-4:-4", "i32[1]~3:3"}) {
    const Sketch sketch(
        strf("y, k, v = ms.GroupQueryAttention(f32[1,1,24], _, _, f32[1,1,3,8], f32[1,1,3,8], {}, "
             "w:i32[]~4:4, w:f32[3,4], w:f32[3,4]) ",
             std::string(lengths)) +
        R"({"num_heads": 1, "kv_num_heads": 1, "do_rotary": 1})");
    EXPECT_EQ(error_from([&] { sketch.executor({.device = "sim"}).run(); }),
              error_from([&] { sketch.executor().run(); }));
  }
}

TEST_F(OnDevice, OpCasesHoldWithThreadsReversedAndLibrariesThatFuseNothing) {
  for (const Case& test : load_cases()) {
    const Sketch sketch(test.sketch);
    DebugExecutor reference = sketch.executor({.kernels = Kernels::kReference});
    DebugExecutor executor = sketch.executor({.device = "sim"});
    gpu().threads_backwards = true;
    gpu().libraries_fuse = false;
    EXPECT_EQ(difference(executor.get_output(0), reference.get_output(0), 2e-5), "") << test.name;
  }
}

TEST_F(OnDevice, ProductsRoundTheirInputsToTheChosenPrecision) {
  // 1 + 2^-9 fits float16, but is 1 in bfloat16; 1 + 2^-12 fits neither.
  const std::vector<float> x{1 + 0x1p-9F, 1 + 0x1p-12F};
  for (const auto& [precision, expected] : {std::pair{Precision::kFp32, x},
                                            {Precision::kFp16, {x[0], 1}},
                                            {Precision::kBf16, {1, 1}}}) {
    for (const char* product : {"MatMul(x, w:f32[1,1]~1:1)", "MatMul(x, f32[1,1]~1:1)",
                                "Conv(x, w:f32[1,1,1]~1:1, w:f32[1]~0:0)"}) {
      DebugExecutor executor = Sketch(std::string("x = f32[2,1,1]; ") + product)
                                   .executor({.device = "sim", .precision = precision});
      executor.set_input("x", Tensor::from({2, 1, 1}, x));
      EXPECT_EQ(values(executor.get_output(0)), expected) << product;
    }
  }
  EXPECT_THAT(error_from([] { Sketch("Neg(f32[1])").executor({.precision = Precision::kFp16}); }),
              HasSubstr("fp32"));
}

TEST_F(OnDevice, ARunIsOneReplayWithNoAllocationAndOneWait) {
  DebugExecutor executor =
      executor_for("x = f32[2]; z = f32[2]; a = Softmax(x); b = Softmax(a); Add(b, z)");
  executor.run();
  executor.run();
  gpu().counts.clear();
  executor.set_input("x", floats({3, 3}));
  executor.set_input_zero_copy("z", floats({1, 2}));
  executor.run();
  EXPECT_EQ(gpu().counts, (std::map<std::string, int>{
                              {"uploads", 2}, {"replays", 1}, {"downloads", 1}, {"waits", 1}}));
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(1.5, 2.5));
  EXPECT_THAT(gpu().ranges, ::testing::IsSupersetOf({"upload:x", "a", "b", "y", "download:y"}));
}

TEST_F(OnDevice, RecordsAgainWhenALargerShapeMovesTheArena) {
  DebugExecutor executor(Model::parse(R"({"format": "opscope", "version": 1,
      "inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]}],
      "nodes": [{"op": "Neg", "inputs": ["x"], "outputs": ["y"]}], "outputs": ["y"]})"),
                         {.device = "sim"});
  for (const std::size_t count : {2, 2, 50'000, 50'000, 2}) {
    executor.set_input(
        0, floats(std::vector<float>(count, static_cast<float>(gpu().counts["waits"]))));
    executor.run();
    EXPECT_EQ(values(executor.get_output(0)).back(), -values(executor.get_input(0))[0]);
  }
}

TEST_F(OnDevice, FusesElementWiseChains) {
  DebugExecutor executor = executor_for("a = Mul(f32[4], 2.0); b = Sub(1.0, a); Tanh(b)");
  EXPECT_THAT(step_named(executor.plan(), "a").nodes, ElementsAre("a", "b", "y"));
}

TEST_F(OnDevice, MixedGraphsShowTheirCopiesAndTheReason) {
  DebugExecutor falling =
      executor_for("x = f32[4]; a = Neg(x); s = Mod(a, a) {\"fmod\": 1}; b = Abs(s) @cpu; Neg(b)");
  EXPECT_THAT(steps_of(falling),
              ElementsAre("upload:x@sim:0", "a@sim:0", "download:a@sim:0", "s@cpu", "b@cpu",
                          "upload:b@sim:0", "y@sim:0", "download:y@sim:0"));
  EXPECT_THAT(falling.profile({.runs = 1}).warnings,
              ::testing::Contains("'s' ran on the CPU: sim:0: no kernel for Mod"));

  const std::string named = "x = f32[4]; a = Neg(x) @sim; t = Transpose(a); Abs(t)";
  DebugExecutor mostly_cpu = Sketch(named).executor();
  EXPECT_THAT(steps_of(mostly_cpu),
              ElementsAre("upload:x@sim:0", "a@sim:0", "download:t@sim:0", "y@cpu"));
  EXPECT_EQ(check_case({"named", named}, {}), "");
}

TEST_F(OnDevice, StepsThroughReplacesAndLoops) {
  DebugExecutor executor =
      executor_for(R"(x = f32[1]; a = Neg(x); Loop(3, _, a) {"body": {"graph": {
      "inputs": ["i", "go", "in"], "outputs": ["go", "out"],
      "nodes": [{"op": "Add", "inputs": ["in", "in"], "outputs": ["out"]}]}}})");
  executor.set_input("x", floats({1}));
  EXPECT_THAT(values(executor.get_tensor("a")), ElementsAre(-1));
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(-8));
  executor.set_tensor("a", floats({2}));
  EXPECT_THAT(values(capture_all(executor).at("out")), ElementsAre(16));
  EXPECT_EQ(step_named(executor.profile({.runs = 1}), "y/body/Add#0").device, "sim:0");
}

TEST_F(OnDevice, AnAsynchronousOpGetsItsTimeAndNotTheCopyAfterIt) {
  const SimulatedTime time;
  DebugExecutor executor = executor_for(R"(Spend(f32[1]) {"ns": 20000000})");
  const Profile profile = executor.profile({.runs = 3});
  EXPECT_EQ(step_named(profile, "y").median_us, 20'000);
  EXPECT_LT(step_named(profile, "download:y").median_us, 20);
  for (const TimingMode mode : {TimingMode::kIsolated, TimingMode::kInOrder}) {
    const TimingReport report = executor.run_individual({.mode = mode});
    EXPECT_EQ(step_named(report, "y").median_us, 20'000);
    EXPECT_LT(step_named(report, "download:y").median_us, 20);
  }
}

TEST_F(OnDevice, FiveThousandTinyOpsGetRowsWithoutTheirLaunchCost) {
  const SimulatedTime time;
  std::string sketch = "s0 = f32[1]";
  for (int i = 0; i < 5000; ++i) sketch += strf(R"(; s{} = Spend(s{}) {{"ns": 100}})", i + 1, i);
  const Profile profile = executor_for(sketch).profile({.runs = 1});
  EXPECT_EQ(std::count_if(profile.steps.begin(), profile.steps.end(),
                          [](const StepProfile& step) {
                            return step.op == "Spend" && step.median_us == 0.1;
                          }),
            5000);
}

TEST_F(OnDevice, TimesInPlaceStepsAsideAndEvictsTheDevicesCache) {
  const SimulatedTime time;
  DebugExecutor executor =
      Sketch("x = f32[2]; t = Neg(x); Mul(t, 2.0)").executor({.device = "sim", .fuse = false});
  executor.set_input("x", floats({1, 2}));
  EXPECT_EQ(executor.run_individual({.number = 1000, .node = "y"})[0].median_us, 1);
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(-2, -4));
  executor.run_individual({.number = 2, .repeat = 3, .node = "y", .cold_cache = true});
  EXPECT_EQ(gpu().counts["evictions"], 1 + 2 * 3);
}

TEST_F(OnDevice, ListsEachStepsKernels) {
  DebugExecutor executor =
      executor_for("m = MatMul(f32[2,2], w:f32[2,2]); t = Tanh(m); Softmax(t)");
  const Tensor before = executor.get_output(0);
  const Profile profile = executor.profile({.runs = 1, .device_kernels = true});
  std::vector<std::string> names;
  for (const DeviceKernel& kernel : step_named(profile, "m").device_kernels)
    names.push_back(kernel.name);
  EXPECT_THAT(names, ElementsAre("blas", "finish"));
  EXPECT_THAT(profile.to_table(), HasSubstr("GPU kernel"));
  EXPECT_TRUE(same_bits(executor.get_output(0), before));
}

TEST_F(OnDevice, FailuresNameTheStepAndLeaveTheExecutorUsable) {
  DebugExecutor executor = executor_for("m = MatMul(f32[100,1], w:f32[1,200]); Softmax(m)");
  const auto failure = [&] { return error_from([&] { executor.run(); }, ErrorCode::kDevice); };
  gpu().largest_allocation = 100;
  EXPECT_EQ(failure(), "node 'm' (MatMul): out of device memory");
  gpu().largest_allocation = 10'000;
  EXPECT_THAT(failure(), AllOf(HasSubstr("step 'm', which needs the most memory"),
                               HasSubstr("out of device memory")));
  gpu().largest_allocation = SIZE_MAX;
  gpu().failing_step = "y";
  EXPECT_EQ(failure(), "step 'y': an illegal address");
  gpu().failing_step.clear();
  executor.run();
  EXPECT_EQ(executor.get_output(0).size(), 20'000);
}

void expect_bad_index_is_named(const std::string& device) {
  DebugExecutor executor = Sketch("ids = i64[1]; rows = Gather(w:f32[100,4], ids); Neg(rows)")
                               .executor({.device = device});
  for (int run = 0; run < 2; ++run) {  // Step by step, and then from a recording.
    executor.set_input("ids", Tensor::from<int64_t>({1}, {100}));
    EXPECT_EQ(error_from([&] { executor.run(); }),
              "node 'rows' (Gather): index 100 is out of range for an axis of size 100; expected "
              "-100 to 99");
    executor.set_input("ids", Tensor::from<int64_t>({1}, {99}));
    executor.run();
  }
}

TEST_F(OnDevice, ABadIndexIsTheSameErrorAsOnTheCpu) {
  expect_bad_index_is_named("cpu");
  expect_bad_index_is_named("sim");
}

TEST(RealGpu, PassesTheOpCases) {
  try {
    Sketch("Neg(f32[1])").executor({.device = "cuda"});
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  for (const Case& test : load_cases())
    EXPECT_EQ(check_case(test, {.device = "cuda"}), "") << test.name;
  expect_bad_index_is_named("cuda");
}

}  // namespace
}  // namespace opscope::testing
