// Sizes whose products pass 2^31, or wrap in 64 bits, are planned on the fast kernels. Nothing of
// that size is allocated or run.
#include "executor/model_impl.h"
#include "kernels/cpu/simd/bytes.h"
#include "planner/plan.h"
#include "planner/target.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

struct LargeCase {
  std::string kernel;
  std::string sketch;  ///< Each size of 7 in an input is a stand-in.
  std::vector<Shape> inputs;
};

/// Without their variants, and without the copies between layouts.
std::vector<std::string> kernels_at_full_size(const LargeCase& test) {
  const Model model = Sketch(test.sketch).model();
  const Program& program = *model.impl().program;
  const std::vector<ValueId>& declared = program.graph->inputs;
  std::vector<Operand> key;
  for (const ValueId id : program.stages[0].inputs) {
    const Shape& shape = test.inputs.at(std::ranges::find(declared, id) - declared.begin());
    key.push_back({true, program.graph->values[id].dtype, shape, {}, {}});
  }
  const Target target(*program.graph, {.threads = 4});
  std::vector<std::string> kernels;
  for (const Step& step : make_plan(program, 0, key, target).steps) {
    if (step.op != "Copy" && step.op != "Convert")
      kernels.push_back(step.kernel.substr(0, step.kernel.find('/')));
  }
  return kernels;
}

TEST(LargePlans, UseTheFastKernels) {
  constexpr int64_t kLong = 1 << 16;
  const Shape square{kLong, kLong};
  const Shape images{64, 64, 1024, 1024};
  const Shape heads{2, 8, kLong, 64};
  const auto linear_conv = [](const char* filters, const char* attrs) {
    return strf("z = w:u8[]; QLinearConv(u8[7,64,7,7], 0.5, z, w:u8{}, 0.5, z, 0.5, z) {}", filters,
                attrs);
  };
  const std::vector<LargeCase> cases{
      // The counts of this one's three tensors multiply to 2^64.
      {"highway.int8_gemm", "MatMulInteger(u8[7,7], u8[7,7])", {{1024, 1024}, {1024, 4096}}},
      {"highway.int8_gemm", "MatMulInteger(u8[7,7], i8[7,7])", {square, square}},
      {"highway.int8_gemm",
       "z = w:u8[]; QLinearMatMul(u8[7,7,1], 0.5, z, w:u8[1,2], 0.5, z, 0.5, z)",
       {{kLong, kLong, 1}}},
      {"highway.int8_gemm",
       "a = DequantizeLinear(u8[7,7], 0.5); b = DequantizeLinear(u8[7,7], 0.5); MatMul(a, b)",
       {{kLong, 4096}, {4096, kLong}}},
      {"highway.int8_conv", "ConvInteger(u8[7,64,7,7], w:u8[64,64,1,1])", {images}},
      {"highway.int8_conv", linear_conv("[64,1,3,3]", R"({"group": 64})"), {images}},
      {byte_kernels().has_dot ? "highway.int8_conv" : "highway.int8_winograd",
       linear_conv("[64,64,3,3]", R"({"pads": [1,1,1,1]})"),
       {images}},
      {"highway.int8_pool", R"(MaxPool(u8[7,7,7,7]) {"kernel_shape": [2,2]})", {images}},
      {"highway.int8_add",
       "z = w:u8[]; ms.QLinearAdd(u8[7,7], 0.5, z, u8[7,7], 0.5, z, 0.5, z)",
       {square, square}},
      {"highway.quantize", "QuantizeLinear(f32[7,7], 0.5)", {square}},
      {"highway.quantize", "q, s, z = DynamicQuantizeLinear(f32[7,7])", {square}},
      {"highway.gemm", "MatMul(f32[7,7], f32[7,7])", {square, square}},
      {"highway.gemm", "MatMul(f16[7,7], f16[7,7])", {square, square}},
      {"highway.gemm",
       "MatMul(f32[7,1,1,7], f32[1,7,7,1])",
       {{kLong, 1, 1, kLong}, {1, kLong, kLong, 1}}},
      {"highway.gemm",
       R"(Gemm(f32[7,7], f32[7,7], f32[7]) {"transA": 1})",
       {square, square, {kLong}}},
      {"highway.attention",
       "s = MatMul(f32[7,7,7,7], f32[7,7,7,7]); p = Softmax(s); MatMul(p, f32[7,7,7,7])",
       {heads, {2, 8, 64, kLong}, heads}},
      {"highway.conv", "Conv(f32[7,64,7,7], w:f32[64,64,1,1])", {images}},
      {"highway.winograd4", "Conv(f32[7,64,7,7], w:f32[64,64,3,3])", {images}},
      {"highway.depthwise", R"(Conv(f32[7,64,7,7], w:f32[64,1,3,3]) {"group": 64})", {images}},
      {"highway.conv_transposed",
       R"(ConvTranspose(f32[7,64,7,7], w:f32[64,8,2,2]) {"strides": [2,2]})",
       {images}},
      {"highway.pool", R"(AveragePool(f32[7,7,7,7]) {"kernel_shape": [2,2]})", {images}},
      {"highway.resize",
       R"(Resize(f32[7,7,7,7], _, _, [64,64,512,2048]) {"mode": "linear"})",
       {images}},
      {"highway.recurrent",
       "LSTM(f32[7,7,16], w:f32[1,64,16], w:f32[1,64,16])",
       {{kLong, 4096, 16}}},
      {"highway.unary", "Relu(f32[7,7])", {square}},
      {"highway.binary", "Add(f32[7,1], f32[1,7])", {{kLong, 1}, {1, kLong}}},
      {"highway.cast", R"(Cast(f32[7,7]) {"to": 10})", {square}},
      {"highway.softmax", "Softmax(f32[7,7])", {square}},
      {"highway.layer_norm", "LayerNormalization(f32[7,7], f32[7])", {square, {kLong}}},
      {"highway.sum", "ReduceSum(f32[7,7])", {square}},
      {"highway.copy", R"(Concat(f32[7,7], f32[7,7]) {"axis": 1})", {square, square}},
      {"strided.gather", "Gather(f32[7,7], i64[7])", {square, {kLong}}},
      {"strided.pad", "Pad(f32[7,7], [1,1,1,1])", {square}},
      {"strided.where", "Where(bool[7,7], f32[7,7], 0.5)", {square, square}},
      {"sorting.top_k", "v, i = TopK(f32[7,7], [5])", {square}},
  };
  for (const LargeCase& test : cases)
    EXPECT_THAT(kernels_at_full_size(test), ElementsAre(test.kernel)) << test.sketch;
}

}  // namespace
}  // namespace opscope::testing
