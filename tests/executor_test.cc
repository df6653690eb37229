#include <dlpack/dlpack.h>

#include <thread>

#include "executor/model_impl.h"
#include "executor/runner.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

/// y = x * w, where `weights` defines w or leaves it to the caller.
std::string dense_json(
    const std::string& weights =
        R"("constants": {"w": {"dtype": "float32", "shape": [2, 2], "data": [1, -1, 2, 0.5]}},)") {
  return R"({"format": "opscope", "version": 1,
             "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 2]}],)" +
         weights + R"(
             "nodes": [{"name": "fc", "op": "MatMul", "inputs": ["x", "w"], "outputs": ["y"]}],
             "outputs": ["y"]})";
}

Tensor matrix(const std::vector<float>& elements) {
  return Tensor::from({std::ssize(elements) / 2, 2}, elements);
}

std::vector<float> run_on(GraphExecutor& executor, const std::vector<float>& x) {
  executor.set_input("x", matrix(x));
  executor.run();
  return values(executor.get_output("y"));
}

template <class T>
concept HasData = requires(T tensor) { std::forward<T>(tensor).template data<float>(); };
static_assert(HasData<const Tensor&> && !HasData<Tensor>, "data() on a temporary must not compile");

TEST(Executor, RunsByNameOrIndexAndOutputsKeepTheirValues) {
  GraphExecutor executor(Model::parse(dense_json()));
  EXPECT_EQ(to_string(executor.outputs()[0]), "float32[batch,2]");
  executor.set_input(0, matrix({1, 2}));
  executor.run();
  const Tensor first = executor.get_output(0);
  EXPECT_THAT(run_on(executor, {2, 0}), ElementsAre(2, -2));
  EXPECT_THAT(run_on(executor, {1, 0, 0, 4}), ElementsAre(1, -1, 8, 2));
  EXPECT_THAT(values(first), ElementsAre(5, 0));
}

TEST(Executor, RefusesBadCallsAndStaysUsable) {
  GraphExecutor executor(Model::parse(dense_json()));
  EXPECT_THAT(error_from([&] { executor.run(); }), HasSubstr("'x' float32[batch,2]"));
  EXPECT_THAT(error_from([&] { executor.set_input("input", matrix({1, 2})); }), HasSubstr("('x')"));
  EXPECT_THAT(error_from([&] { executor.set_input(1, matrix({1, 2})); }), HasSubstr("1 input"));
  EXPECT_THAT(error_from([&] { executor.set_input("x", floats({1, 2})); }),
              HasSubstr("expected float32[batch,2], found float32[2]"));
  EXPECT_THAT(run_on(executor, {1, 2}), ElementsAre(5, 0));
  executor.set_input("x", matrix({3, 4}));
  EXPECT_THAT(error_from([&] { executor.get_output(0); }), HasSubstr("call run()"));
}

TEST(Executor, NamesTheNodeValueAndRangeOfABadIndex) {
  DebugExecutor executor = Sketch("ids = i64[1]; rows = Gather(w:f32[100,4], ids)").executor();
  executor.set_input("ids", Tensor::from<int64_t>({1}, {100}));
  EXPECT_THAT(
      error_from([&] { executor.run(); }),
      AllOf(HasSubstr("node 'rows' (Gather)"), HasSubstr("index 100"), HasSubstr("-100 to 99")));
  executor.set_input("ids", Tensor::from<int64_t>({1}, {99}));
  executor.run();
  EXPECT_EQ(executor.get_output(0).size(), 4);
}

TEST(Executor, ReadsAndWritesTheCallersMemoryThroughDLPack) {
  std::vector<float> x{1, 2};
  std::vector<float> y(2);
  std::array<int64_t, 2> shape{1, 2};
  bool deleted = false;
  DLManagedTensor managed{
      {x.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0},
      &deleted,
      [](DLManagedTensor* self) { *static_cast<bool*>(self->manager_ctx) = true; }};
  {
    GraphExecutor executor(Model::parse(dense_json()));
    executor.set_input_zero_copy("x", Tensor::from_dlpack(&managed));
    executor.set_output_zero_copy("y", Tensor::borrow(DType::kFloat32, {1, 2}, y.data()));
    executor.run();
    EXPECT_THAT(y, ElementsAre(5, 0));
    x[1] = 0;
    executor.run();
    EXPECT_THAT(y, ElementsAre(1, -1));
    DLManagedTensor* exported = executor.get_output_zero_copy("y").to_dlpack();
    EXPECT_EQ(exported->dl_tensor.data, y.data());
    exported->deleter(exported);
    EXPECT_THAT(error_from([&] {
                  executor.set_output_zero_copy("y",
                                                Tensor::borrow(DType::kFloat32, {1, 2}, x.data()));
                }),
                HasSubstr("memory of its own"));
    EXPECT_FALSE(deleted);
    EXPECT_THAT(error_from([&] { run_on(executor, {1, 2, 3, 4}); }),
                HasSubstr("float32[2,2], found float32[1,2]"));
  }
  EXPECT_TRUE(deleted);
}

TEST(Executor, TakesItsOwnOutputAsItsNextInput) {
  GraphExecutor executor(Model::parse(dense_json()));
  run_on(executor, {1, 2});
  const Tensor state = executor.get_output_zero_copy(0);
  executor.set_input_zero_copy(0, state);
  executor.run();
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(5, -5));
  EXPECT_THAT(values(state), ElementsAre(5, 0));
}

TEST(Weights, AreReplacedForOneExecutorAndRefolded) {
  const Model model = Sketch("x = f32[1,2]; w = w:f32[2,2]; n = Neg(w); MatMul(x, n)").model();
  GraphExecutor changed(model);
  GraphExecutor other(model);
  const std::vector<float> before = run_on(changed, {1, 2});
  Tensor w = matrix({1, 2, 3, 4});
  changed.load_params(TensorMap{{"w", w}});
  EXPECT_THAT(run_on(changed, {1, 2}), ElementsAre(-7, -10));
  w.data<float>()[0] = 0;
  changed.load_params(TensorMap{{"w", w}});
  EXPECT_THAT(run_on(changed, {1, 2}), ElementsAre(-6, -10));
  EXPECT_EQ(run_on(other, {1, 2}), before);
}

TEST(Weights, ThatDoNotFitAreFourErrorsThatChangeNothing) {
  GraphExecutor executor(Model::parse(dense_json()));
  const auto loading = [&](const TensorMap& params) {
    return error_from([&] { executor.load_params(params); });
  };
  const Tensor right = matrix({0, 0, 0, 0});
  EXPECT_THAT(loading({{"W", right}}),
              AllOf(HasSubstr("'w' float32[2,2]"), HasSubstr("found 'W'")));
  EXPECT_THAT(loading({}), AllOf(HasSubstr("'w' float32[2,2]"), HasSubstr("found no tensors")));
  EXPECT_THAT(loading({{"w", floats({0, 0, 0, 0})}}),
              HasSubstr("expected float32[2,2], found float32[4]"));
  EXPECT_THAT(loading({{"w", right.cast(DType::kInt32)}}),
              HasSubstr("expected float32[2,2], found int32[2,2]"));
  EXPECT_THAT(loading({{"w", right}, {"z", right}}), HasSubstr("found 'z'"));
  EXPECT_THAT(run_on(executor, {1, 2}), ElementsAre(5, 0));
}

TEST(Weights, ComeFromACallbackWithoutAFile) {
  static constexpr std::array<float, 4> kLinked{0, 1, 1, 0};
  const LoadOptions options{.weights = [](const std::string& name) {
    return name == "w" ? Tensor::borrow(DType::kFloat32, {2, 2}, kLinked.data()) : Tensor();
  }};
  GraphExecutor executor(Model::parse(dense_json(R"("params": "absent.safetensors",)"), options));
  EXPECT_THAT(run_on(executor, {1, 2}), ElementsAre(2, 1));
}

TEST(Weights, ArePackedOnceForAsLongAsAnyoneHoldsThem) {
  const Constant source = make_constant(floats({1, 2}));
  int packings = 0;
  const auto pack = [&](const char* format) {
    return cached_weights(format, {source}, [&] { return ++packings; });
  };
  auto held = pack("a");
  EXPECT_EQ(pack("a"), held);
  EXPECT_EQ(*pack("b"), 2);
  held.reset();
  EXPECT_EQ(*pack("a"), 3);
}

TEST(Executor, GivesTheSameBitsFromEightThreads) {
  const Sketch sketch(
      "c = Conv(f32[1,8,12,12], w:f32[16,8,3,3]); r = Reshape(c, [16,100]); MatMul(r, "
      "w:f32[100,64])");
  const Model model = sketch.model();
  std::vector<Tensor> results(8);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Tensor& result : results) {
    threads.emplace_back([&] {
      GraphExecutor executor(model, {.threads = 2});
      executor.set_input(0, sketch.inputs.begin()->second);
      executor.run();
      result = executor.get_output(0);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Tensor& result : results)
    EXPECT_TRUE(same_bits(result, sketch.executor({.threads = 2}).get_output(0)));
}

TEST(Executor, LeavesTheHostsThreadCountAlone) {
  const ThreadScope host(7);
  Sketch("Relu(f32[4])").executor({.threads = 2}).run();
  EXPECT_EQ(thread_count(), 7);
}

TEST(CustomOps, SeeAttributesAndChooseTheirOutputs) {
  register_op({.name = "Count",
               .output_dtypes = {DType::kInt64},
               .output_shapes =
                   [](const OpNodeView& node) {
                     return std::vector<Shape>{{node.input_types()[0].shape[0]}};
                   },
               .run =
                   [](const OpCall& call) {
                     int64_t next = call.node.int_attr("from", 0);
                     for (int64_t& value : call.outputs[0].data<int64_t>()) value = next++;
                   }});
  DebugExecutor executor = Sketch(R"(Count(f32[3,2]) {"from": 5})").executor();
  EXPECT_THAT(values<int64_t>(executor.get_output(0)), ElementsAre(5, 6, 7));
  EXPECT_THAT(error_from([] { register_op({.name = "Relu", .run = [](const OpCall&) {}}); }),
              HasSubstr("already exists"));
}

TEST(CustomOps, WithSideEffectsAreNeverFoldedOrDropped) {
  SimulatedTime time;
  DebugExecutor executor =
      Sketch("e = Effect(1.0); s = Spend(1.0); d = Spend(f32[1]); Neg(f32[1])").executor();
  executor.run();
  executor.run();
  EXPECT_THAT(time.calls, ElementsAre(std::pair<const std::string, int64_t>("e", 2)));
}

TEST(Plans, AreCachedByShapeUpToABound) {
  const Model model = Model::parse(dense_json());
  const Target target(model.impl().graph(), {.max_cached_plans = 2});
  Runner runner(model.impl().program, target);
  const auto plan_for = [&](int64_t batch) {
    runner.frame().set_input(runner.graph().inputs[0], Tensor(DType::kFloat32, {batch, 2}));
    return runner.bind(0).id;
  };
  const std::uint64_t one = plan_for(1);
  const std::uint64_t two = plan_for(2);
  EXPECT_EQ(plan_for(1), one);
  plan_for(3);
  EXPECT_EQ(plan_for(1), one);
  EXPECT_NE(plan_for(2), two);
}

TEST(Plans, FollowAShapeThatIsAnInput) {
  DebugExecutor executor =
      Sketch("x = f32[6]; s = i64[2]; r = Reshape(x, s); Transpose(r)").executor();
  executor.set_input("x", floats({0, 1, 2, 3, 4, 5}));
  executor.set_input("s", Tensor::from<int64_t>({2}, {2, 3}));
  executor.run();
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(0, 3, 1, 4, 2, 5));
  executor.set_input("s", Tensor::from<int64_t>({2}, {3, 2}));
  executor.run();
  EXPECT_THAT(values(executor.get_output(0)), ElementsAre(0, 2, 4, 1, 3, 5));
}

TEST(Plans, ReuseStorageAndTheOverlapCheckCatchesABadOne) {
  EXPECT_EQ(Sketch("a = Neg(f32[1024]); b = Neg(a); c = Neg(b); Neg(c)")
                .executor()
                .plan()
                .memory.arena_bytes,
            4096);

  const Model model =
      Sketch("x = f32[64]; a = Neg(x); b = Relu(x); c = Tanh(b); Add(a, c)").model();
  const Target target(model.impl().graph(), {});
  Plan plan = make_plan(*model.impl().program, 0, {{true, DType::kFloat32, {64}, {}, {}}}, target);
  for (Buffer& buffer : plan.buffers) buffer.offset = 0;
  EXPECT_THAT(error_from([&] { check_no_overlap(plan); }, ErrorCode::kInternal),
              HasSubstr("step 1"));
}

TEST(GeneratedInputs, AreValidAndSeeded) {
  const Model model = Sketch(R"(ids = i64[2,500]; attention_mask = i64[3]; token_type_ids = i64[3];
      position_ids = i64[2,3]; r = Reshape(ids, [-1]); Gather(w:f32[100,4], r))")
                          .model();
  const TensorMap inputs = generate_inputs(model);
  const std::vector<int64_t> ids = values<int64_t>(inputs.at("ids"));
  EXPECT_EQ(*std::min_element(ids.begin(), ids.end()), 0);
  EXPECT_EQ(*std::max_element(ids.begin(), ids.end()), 99);
  EXPECT_THAT(values<int64_t>(inputs.at("attention_mask")), ElementsAre(1, 1, 1));
  EXPECT_THAT(values<int64_t>(inputs.at("token_type_ids")), ElementsAre(0, 0, 0));
  EXPECT_THAT(values<int64_t>(inputs.at("position_ids")), ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_TRUE(same_bits(generate_inputs(model).at("ids"), inputs.at("ids")));
  EXPECT_FALSE(same_bits(generate_inputs(model, {}, {.seed = 1}).at("ids"), inputs.at("ids")));
}

}  // namespace
}  // namespace opscope::testing
