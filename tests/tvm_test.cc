// TVM's models from C++: functions by name, zero-copy, and CUDA kernels on a simulated device.
#include <cstring>
#include <nlohmann/json.hpp>

#include "kernels/backend.h"
#include "runtime/files.h"
#include "support/helpers.h"
#include "support/simulated_gpu.h"

namespace opscope::testing {
namespace {

// x, w; a = x + w; two halves of it; a __nop of the second.
constexpr const char* kGraph = R"({"nodes": [
    {"op": "null", "name": "x", "inputs": []}, {"op": "null", "name": "w", "inputs": []},
    {"op": "tvm_op", "name": "a", "inputs": [[0, 0, 0], [1, 0, 0]], "attrs": {"func_name": "add", "num_inputs": "2", "num_outputs": "1", "flatten_data": "0"}},
    {"op": "tvm_op", "name": "h", "inputs": [[2, 0, 0]], "attrs": {"func_name": "halves", "num_inputs": "1", "num_outputs": "2", "flatten_data": "0"}},
    {"op": "tvm_op", "name": "n", "inputs": [[3, 1, 0]], "attrs": {"func_name": "__nop", "num_inputs": "1", "num_outputs": "1", "flatten_data": "0"}}],
  "arg_nodes": [0, 1], "node_row_ptr": [0, 1, 2, 3, 5, 6], "heads": [[4, 0, 0]],
  "attrs": {"shape": ["list_shape", [[4], [4], [4], [2], [2], [2, 1]]], "storage_id": ["list_int", [0, 1, 2, 3, 4, 4]],
            "dltype": ["list_str", ["float32", "float32", "float32", "float32", "float32", "float32"]]}})";

std::filesystem::path library() { return module_path("libtvm_test_llvm.so"); }

TEST(TvmFunctions, TakeTvmsArgumentsAndNodeIds) {
  DebugExecutor executor(Model::parse(kGraph, {.lib = library()}));
  const auto function = [&](const char* name) { return tvm::get_function(executor, name); };
  const auto tensor = [](const tvm::Value& value) { return values(std::get<Tensor>(value)); };
  const TemporaryFolder folder;
  save_tensors(folder / "w.params", {{"w", floats({10, 20, 30, 40})}});
  function("load_params")(std::string(map_file(folder / "w.params").view));
  function("set_input")(0, floats({1, 2, 3, 4}));
  function("run")();
  EXPECT_THAT(tensor(function("get_output")(0)), ElementsAre(33, 44));
  EXPECT_THAT(tensor(function("get_node_output")(3, 0)), ElementsAre(11, 22));
  EXPECT_THAT(tensor(function("debug_get_output")(4)), ElementsAre(33, 44));  // Entry 5, not 4.

  function("execute_node")(2);
  function("set_input")("x", floats({0, 0, 0, 0}));
  const Tensor filled(DType::kFloat32, {4});
  function("debug_get_output")("a", filled);
  EXPECT_THAT(values(filled), ElementsAre(10, 20, 30, 40));
  EXPECT_THAT(values(executor.get_node_output(3, 1)), ElementsAre(30, 40));
  EXPECT_THAT(error_from([&] { function("get_output")(0, filled); }), HasSubstr("float32[2,1]"));
  EXPECT_THAT(error_from([&] { function("set_input")("z", filled); }), HasSubstr("found 'z'"));
  EXPECT_THAT(error_from([&] { function("share_params"); }), HasSubstr("unknown function"));

  const std::string text = std::get<std::string>(function("run_individual")(2, 3, 0));
  EXPECT_THAT(text, ::testing::MatchesRegex("0,0,[0-9.e-]+,[0-9.e-]+,0,"));
  const std::string bytes = std::get<std::string>(function("run_individual")(2, 3, 0, 100, 0, 1));
  ASSERT_EQ(bytes.size(), 8 + 5 * 3 * 8);
  EXPECT_EQ(bytes[0], 5);
  EXPECT_EQ(std::get<std::string>(function("run_individual_node")(2, 1, 4, 0, 100, 0, 1)).size(),
            4 * 8);
  EXPECT_THAT(error_from([&] { function("run_individual")(0, 1, 0); }), HasSubstr("number"));
  EXPECT_EQ(std::get<Profile>(function("profile")(std::monostate())).steps.size(), 2);
  const auto calls =
      nlohmann::json::parse(std::get<std::string>(function("profile_rpc")()))["calls"];
  EXPECT_EQ(calls.at(2)["Argument Shapes"]["string"], "float32[2], float32[2, 1]");
}

TEST(TvmModels, ReadAndWriteTheCallersMemoryAtAnyAlignment) {
  GraphExecutor executor(Model::parse(
      kGraph,
      {.weights =
           [](const std::string& name) { return name == "w" ? floats({1, 1, 1, 1}) : Tensor(); },
       .lib = library()}));
  const Tensor memory = floats({0, 1, 2, 3, 4, 0, 0});
  executor.set_input_zero_copy(
      "x", Tensor::borrow(DType::kFloat32, {4}, memory.data<float>().data() + 1));
  executor.set_output_zero_copy(
      0, Tensor::borrow(DType::kFloat32, {2, 1}, memory.data<float>().data() + 5));
  executor.run();
  EXPECT_THAT(values(memory), ElementsAre(0, 1, 2, 3, 4, 4, 5));
}

TEST(TvmModels, LaunchTheirCudaKernelsWithPackedArguments) {
  const auto number = [](std::uint64_t value) {
    return std::string(reinterpret_cast<const char*>(&value), 8);
  };
  const auto text = [&](const std::string& value) { return number(value.size()) + value; };
  const std::string types("\3\100\1\0\3\100\1\0\0\40\1\0\2\40\1\0",
                          16);  // Two pointers, int32, float32.
  const std::string blob =
      text(join({number(1), text("cuda"), text("ptx"), number(1), text("scale_kernel"), text(""),
                 number(4), types, number(4), text("blockIdx.x"), text("threadIdx.x"),
                 text("threadIdx.x"), text("tir.use_dyn_shared_memory"), text("the code")},
                ""));
  std::string content(map_file(library()).view);
  content.replace(content.find("the blob's place") - 16, blob.size(), blob);
  const TemporaryFolder folder;
  write_file(folder / "mod.so", content);

  // Reversed on the CPU, copied over, and scaled on the GPU.
  const Model model = Model::parse(R"({"nodes": [{"op": "null", "name": "x", "inputs": []},
      {"op": "tvm_op", "name": "r", "inputs": [[0, 0]], "attr": {"func_name": "reverse", "num_inputs": "1", "num_outputs": "1", "flatten_data": "0"}},
      {"op": "tvm_op", "name": "c", "inputs": [[1, 0]], "attr": {"func_name": "__copy", "num_inputs": "1", "num_outputs": "1", "flatten_data": "0"}},
      {"op": "tvm_op", "name": "s", "inputs": [[2, 0]], "attr": {"func_name": "scale_on_cuda", "num_inputs": "1", "num_outputs": "1", "flatten_data": "0"}}],
    "arg_nodes": [0], "node_row_ptr": [0, 1, 2, 3, 4], "heads": [[3, 0]],
    "attrs": {"shape": ["list_shape", [[3], [3], [3], [3]]], "storage_id": ["list_int", [-1, 0, 1, 2]], "device_index": ["list_int", [1, 1, 2, 2]],
              "dltype": ["list_str", ["float32", "float32", "float32", "float32"]]}})",
                                   {.lib = folder / "mod.so"});
  SimulatedGpu::install();
  DebugExecutor executor(model, {.device = "sim"});
  SimulatedGpu::latest().foreign = [](const ForeignLaunch& launch) {
    EXPECT_EQ(launch.code, "the code");
    EXPECT_THAT(launch.grid, ElementsAre(2, 1, 1));
    EXPECT_THAT(launch.block, ElementsAre(32, 1, 1));
    EXPECT_EQ(launch.shared_bytes, 256);
    return [from = *static_cast<float**>(launch.arguments.at(0)),
            to = *static_cast<float**>(launch.arguments.at(1)),
            count = *static_cast<std::int32_t*>(launch.arguments.at(2)),
            factor = *static_cast<float*>(launch.arguments.at(3))] {
      for (int i = 0; i < count; ++i) to[i] = factor * from[i];
    };
  };
  for (const float last : {3.0F, 4.0F, 5.0F}) {  // The later runs are replays of a recording.
    executor.set_input("x", floats({1, 2, last}));
    executor.run();
    EXPECT_THAT(values(executor.get_output(0)), ElementsAre(9 * last, 18, 9));
  }
  const Profile profile = executor.profile({.runs = 1});
  EXPECT_EQ(step_named(profile, "r").device, "cpu");
  EXPECT_EQ(step_named(profile, "s").device, "sim:0");
}

}  // namespace
}  // namespace opscope::testing
