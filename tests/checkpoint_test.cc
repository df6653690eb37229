// The checkpoint ops, and saving and resuming a run.
#include <sys/resource.h>

#include <csignal>
#include <set>

#include "runtime/files.h"
#include "support/helpers.h"
#include "support/simulated_gpu.h"

namespace opscope::testing {
namespace {

namespace fs = std::filesystem;

class Checkpoint : public ::testing::Test {
 protected:
  DebugExecutor saver(const std::string& attrs, bool granted = true) {
    DebugExecutor executor(Model::parse(strf(R"({{"format": "opscope", "version": 1,
        "inputs": [{{"name": "x", "dtype": "float32"}}], "outputs": ["y"],
        "constants": {{"w": {{"dtype": "int64", "shape": [], "data": 5}}}},
        "nodes": [{{"op": "Neg", "inputs": ["x"], "outputs": ["y"]}},
          {{"name": "save", "op": "checkpoint_save", "domain": "opscope", "inputs": ["y", "w"], "attrs": {{{}}}}}]}})",
                                             attrs)),
                           {.checkpoint_root = granted ? folder_ / "root" : ""});
    executor.set_input("x", floats({1}));
    return executor;
  }

  static void run_with(DebugExecutor executor, std::initializer_list<float> inputs) {
    for (const float x : inputs) {
      executor.set_input("x", floats({x}));
      executor.run();
    }
    executor.flush_checkpoints();
  }

  std::set<std::string> names_in(const std::string& path) const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder_ / path))
      names.insert(entry.path().filename().string());
    return names;
  }

  float saved_in(const std::string& path) const {
    return values(load_checkpoint(folder_ / path).at("y")).at(0);
  }

  TemporaryFolder folder_;
};

TEST_F(Checkpoint, NumbersGoOnAfterARestartAndTheNewestCompleteOneIsRead) {
  run_with(saver(R"("dir": "a/b")"), {1, 2});
  run_with(saver(R"("dir": "a/b")"), {3});
  EXPECT_THAT(names_in("root/a/b"), ElementsAre("0", "1", "2"));
  EXPECT_THAT(names_in("root/a/b/2"),
              ElementsAre("00000_y.npy", "00001_w.npy", "_SUCCESS", "manifest.json"));
  EXPECT_EQ(saved_in("root/a/b"), -3);
  EXPECT_EQ(saved_in("root/a/b/0"), -1);
  fs::remove(folder_ / "root/a/b/2/_SUCCESS");
  EXPECT_EQ(saved_in("root/a/b"), -2);

  GraphExecutor loader(
      Model::parse(R"({"format": "opscope", "version": 1, "outputs": ["p", "q"], "nodes": [
      {"op": "checkpoint_load", "domain": "opscope", "outputs": ["p", "q"], "attrs": {"dir": "a/b", "dtypes": ["float32", "int64"]}}]})"),
      {.checkpoint_root = folder_ / "root"});
  loader.run();
  EXPECT_THAT(values(loader.get_output("p")), ElementsAre(-2));
  EXPECT_THAT(values<int64_t>(loader.get_output("q")), ElementsAre(5));
  save_tensor(folder_ / "root/a/b/1/00000_y.npy", floats({7}));
  EXPECT_THAT(error_from([&] { loader.run(); }),
              AllOf(HasSubstr("00000_y.npy"), HasSubstr("checksum")));
}

TEST_F(Checkpoint, RefusesAnExistingFolderUnlessToldToOverwrite) {
  run_with(saver(R"("dir": "c", "start": 7)"), {1, 2});
  write_file(folder_ / "root/c/7/notes.txt", "mine");
  EXPECT_THAT(error_from([&] { run_with(saver(R"("dir": "c", "start": 7)"), {3}); }),
              HasSubstr("7' exists"));
  EXPECT_EQ(saved_in("root/c/7"), -1);
  run_with(saver(R"("dir": "c", "start": 7, "overwrite": true)"), {3});
  EXPECT_EQ(saved_in("root/c/7"), -3);
  EXPECT_THAT(names_in("root/c/7"), Contains("notes.txt"));
}

TEST_F(Checkpoint, PrunesOnlyItsOwnFiles) {
  run_with(saver(R"("dir": "c")"), {1});
  write_file(folder_ / "root/c/0/notes.txt", "mine");
  run_with(saver(R"("dir": "c", "keep_last": 2)"), {2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  EXPECT_THAT(names_in("root/c"), ElementsAre("0", "10", "11"));
  EXPECT_THAT(names_in("root/c/0"), ElementsAre("notes.txt"));
  EXPECT_EQ(saved_in("root/c"), -12);
}

TEST_F(Checkpoint, StaysUnderTheGrantedRoot) {
  EXPECT_THAT(error_from([&] { saver(R"("dir": "c")", false).run(); }),
              HasSubstr("--checkpoint-root"));
  fs::create_directories(folder_ / "root");
  fs::create_directory_symlink("..", folder_ / "root/link");
  for (const std::string& dir :
       {std::string("../out"), std::string("link/out"), (folder_ / "out").string()}) {
    EXPECT_THAT(error_from([&] { saver(strf(R"("dir": "{}")", dir)).run(); }),
                HasSubstr("under the root"));
  }
  EXPECT_THAT(names_in(""), ElementsAre("root"));
  EXPECT_THAT(error_from([&] { saver(R"("dir": "")"); }), HasSubstr("'dir'"));
}

TEST_F(Checkpoint, TimingAndDebuggingWriteNothing) {
  DebugExecutor executor = saver(R"("dir": "c")");
  EXPECT_EQ(step_named(executor.profile({.runs = 1}), "save").op, "checkpoint_save");
  executor.run_individual({.number = 1, .repeat = 1});
  executor.check();
  executor.diff_reference_kernels();
  executor.get_tensor("y");
  executor.flush_checkpoints();
  EXPECT_THAT(names_in(""), IsEmpty());
}

TEST_F(Checkpoint, AFailedWriteReachesTheCallerAndLeavesNothing) {
  DebugExecutor executor = saver(R"("dir": "c")");
  executor.run();
  executor.flush_checkpoints();
  executor.set_input("x", floats(std::vector<float>(9000)));
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = error_from(
      [&] {
        for (int i = 0; i < 10; ++i) executor.run();
      },
      ErrorCode::kSystem);
  error_from([&] { executor.flush_checkpoints(); }, ErrorCode::kSystem);
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(message, HasSubstr("cannot write"));
  EXPECT_THAT(names_in("root/c"), ElementsAre("0"));
}

TEST(SavedState, ResumesAtAnyNodeWithTheSameBitsAndWithoutTheEarlierSteps) {
  SimulatedGpu::install();
  const Sketch sketch(
      R"(x = f32[1,4,6,6]; first = Spend(x); c = Conv(first, w:f32[4,4,3,3]) {"pads": [1,1,1,1]}; r = Relu(c);
      t = Transpose(r) {"perm": [0,1,3,2]}; s = Softmax(t); a = Add(s, r); big = Greater(a, 0.5); z = NonZero(big);
      f = Cast(z) {"to": 1}; m = ReduceSum(f); b = Mul(a, m); n = Neg(b); return n, s)");
  for (const char* device : {"cpu", "sim"}) {
    SimulatedTime time;
    DebugExecutor whole = sketch.executor({.device = device});
    whole.run();
    for (const NodeInfo& node : sketch.model().nodes()) {
      const TemporaryFolder folder;
      sketch.executor({.device = device}).save_state(folder / "state", node.name);
      DebugExecutor resumed(sketch.model(), {.device = device});
      time.calls.clear();
      resumed.resume(folder / "state");
      for (const char* output : {"n", "s"}) {
        EXPECT_TRUE(same_bits(resumed.get_output(output), whole.get_output(output))) << node.name;
      }
      EXPECT_THAT(time.calls, IsEmpty()) << node.name;
    }
  }
}

TEST(SavedState, KeepsReplacementsAndRefusesAnotherModel) {
  const TemporaryFolder folder;
  const Sketch sketch("x = f32[1]; a = Neg(x); b = Neg(a); Add(a, b)");
  DebugExecutor executor = sketch.executor();
  executor.set_input("x", floats({1}));
  executor.set_tensor("b", floats({10}));
  executor.save_state(folder / "state", "a");
  DebugExecutor resumed(sketch.model());
  resumed.resume(folder / "state");
  EXPECT_THAT(values(resumed.get_output(0)), ElementsAre(9));
  EXPECT_THAT(error_from([&] { Sketch("Neg(f32[1])").executor().resume(folder / "state"); }),
              HasSubstr("no tensor 'x'"));
}

}  // namespace
}  // namespace opscope::testing
