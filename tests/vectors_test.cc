// The C++ API for test vectors, and what the integer-only ops refuse. Their arithmetic is judged by
// LiteRT, in tests/python.
#include "runtime/files.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

std::string text_of(const std::filesystem::path& path) { return std::string(map_file(path).view); }

TEST(Vectors, ComeFromASpec) {
  const TemporaryFolder folder;
  write_file(folder / "spec.json", R"({"cases": [{"name": "Top", "op": "max_pool", "filter": [1, 2],
    "shape": [1, 1, 3, 1], "input": [3, -7, -9], "input_scale": 1}]})");
  const std::vector<VectorCase> cases = write_vectors(folder / "spec.json", folder / "out");
  ASSERT_EQ(cases.size(), 1);
  EXPECT_EQ(cases[0].output, (TensorType{DType::kInt8, {1, 1, 2, 1}}));
  EXPECT_THAT(text_of(folder / "out/top/output_ref_data.h"),
              HasSubstr("const int8_t top_output_ref[2] = {\n     3, -7\n};"));
}

TEST(Vectors, ComeFromANodeThatFusionRemoved) {
  const TemporaryFolder folder;
  DebugExecutor executor = Sketch("m = MatMul(f32[2,3], w:f32[3,5]); Relu(m)").executor();
  const VectorCase written =
      write_vectors(executor, "m", folder / "out", {.arithmetic = {.weight_bits = 4}});
  EXPECT_EQ(written.op, "fully_connected");
  EXPECT_THAT(text_of(written.folder / "weights_data.h"), HasSubstr("m_weights[8]"));
  EXPECT_THAT(error_from([&] {
                write_vectors(executor, 0, folder / "out", {.arithmetic = {.activation_bits = 12}});
              }),
              HasSubstr("8 or 16 bits, found 12"));
}

TEST(FixedPointOps, RefuseWhatWouldOverflow) {
  const auto refusal = [](const std::string& op, const std::string& attrs) {
    return error_from([&] {
      const Model model = Model::parse(strf(
          R"({{"format": "opscope", "version": 1, "inputs": [], "outputs": ["y"],
          "constants": {{"x": {{"dtype": "int16", "shape": [1, 1, 2, 1], "data": [-32768, 32767]}}}},
          "nodes": [{{"op": "quantized_{}", "domain": "opscope", "inputs": [{}], "outputs": ["y"],
                     "attrs": {{{}}}}}]}})",
          op, op == "mul" ? R"("x", "x")" : R"("x")", attrs));
      GraphExecutor(model).run();
    });
  };
  EXPECT_THAT(refusal("mul", R"("multiplier": -1, "shift": 0)"), HasSubstr("found -1 and 0"));
  EXPECT_THAT(refusal("mul", R"("multiplier": 1, "shift": 99)"), HasSubstr("found 1 and 99"));
  EXPECT_THAT(refusal("mul", R"("multiplier": 1, "shift": 9)"), HasSubstr("fits in 32 bits"));
  EXPECT_THAT(refusal("mul", R"("multiplier": 1, "shift": 0, "input_offsets": [0])"),
              HasSubstr("2 values"));
  EXPECT_THAT(refusal("mul", R"("multiplier": 1, "shift": 0, "output_offset": 99999)"),
              HasSubstr("output_offset"));
  EXPECT_THAT(
      refusal("max_pool", R"("kernel_shape": [1, 1], "activation_min": 3, "activation_max": 2)"),
      HasSubstr("activation_max"));
  EXPECT_THAT(refusal("average_pool", R"("kernel_shape": [1, 1], "pads": [1, 0, 0, 0])"),
              HasSubstr("pads"));
}

}  // namespace
}  // namespace opscope::testing
