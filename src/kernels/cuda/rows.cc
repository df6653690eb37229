// Softmax, layer normalisation, reductions and attention.
#include "kernels/attention.h"
#include "kernels/cuda/planning.h"
#include "kernels/row_layouts.h"

namespace opscope::cuda {
namespace {

constexpr auto kBindRow = [](auto& body, const KernelArgs& args) {
  body.x = args.in(0);
  body.y = args.out();
};

KernelOrReason prepare_softmax(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  Kernel kernel;
  const Lines lines = lay_out_softmax(request, kernel);
  return launching(kernel, request, Softmax{{lines.outer, lines.size}, request.op == "LogSoftmax"},
                   kBindRow);
}

KernelOrReason prepare_layer_norm(const KernelRequest& request) {
  if (auto reason = not_plain_layer_norm(request)) return *reason;
  Kernel kernel;
  const Lines lines = lay_out_layer_norm(request, kernel);
  return launching(kernel, request,
                   LayerNorm{{lines.outer, lines.size}, nullptr, nullptr, lines.epsilon},
                   [has_bias = request.has(2)](LayerNorm& body, const KernelArgs& args) {
                     kBindRow(body, args);
                     body.scale = args.in(1);
                     body.bias = has_bias ? args.in(2) : nullptr;
                   });
}

KernelOrReason prepare_reduction(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  Kernel kernel;
  const AxisSplit split = lay_out_reduction(request, kernel);
  if (request.has(1)) kernel.input(1).packed = true;
  const bool averages = request.op == "ReduceMean" || request.op == "GlobalAveragePool";
  const Binary function = averages || request.op == "ReduceSum" ? Binary::kAdd
                          : request.op == "ReduceMin"           ? Binary::kMin
                                                                : Binary::kMax;
  const float divisor = averages ? static_cast<float>(split.size) : 1;
  constexpr int64_t kShortestForABlock = 32;
  if (function == Binary::kAdd && split.inner == 1 && split.size >= kShortestForABlock) {
    return launching(kernel, request, SumRows{{split.outer, split.size}, divisor}, kBindRow);
  }
  return launching(
      kernel, request,
      ReduceColumns{split.outer * split.inner, split.size, split.inner, function, divisor},
      kBindRow);
}

KernelOrReason prepare_attention(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  Kernel kernel;
  const AttentionLayout layout = lay_out_attention(request, kernel);
  if (std::max(layout.depth, layout.value_depth) > Attention::kMaxDepth ||
      std::max(layout.queries, layout.keys) > INT32_MAX / 2) {
    return decline("needs heads of at most {} elements", Attention::kMaxDepth);
  }
  Attention body;
  body.blocks = element_count(layout.heads) * ceil_div(layout.queries, Attention::kQueries);
  if (!fill_walk(body.heads, layout.heads, layout.strides)) return kTooManyAxes;
  for (int operand = 0; operand < Attention::kOperands; ++operand) {
    body.row_strides[operand] = layout.row_stride(operand);
    body.column_strides[operand] = layout.column_stride(operand);
  }
  body.queries = static_cast<int>(layout.queries);
  body.keys = static_cast<int>(layout.keys);
  body.depth = static_cast<int>(layout.depth);
  body.value_depth = static_cast<int>(layout.value_depth);
  body.scale = request.attention.scale;
  body.zero_nan_rows = request.attention.zero_nan_rows;
  return launching(kernel, request, body, [](Attention& attention, const KernelArgs& args) {
    for (int i = 0; i < Attention::kY; ++i) attention.inputs[i] = args.in(i);
    attention.y = args.out();
  });
}

}  // namespace

void add_row_kernels(KernelRegistry& registry) {
  registry.add("Softmax LogSoftmax", "cuda.softmax", prepare_softmax);
  registry.add(strf("LayerNormalization {}", fused::kLayerNorm), "cuda.layer_norm",
               prepare_layer_norm);
  registry.add("ReduceSum ReduceMean ReduceMax ReduceMin GlobalAveragePool GlobalMaxPool",
               "cuda.reduce", prepare_reduction);
  registry.add(fused::kAttention, "cuda.attention", prepare_attention);
}

}  // namespace opscope::cuda
