// cuDNN's fused attention. The graph that spells it changes with cuDNN's version, so NVIDIA's
// header library builds that.
#include "kernels/cuda/nvidia/libraries.h"

#if OPSCOPE_HAS_CUDNN_FRONTEND
#include <cudnn_frontend.h>

#include "kernels/cuda/attention.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope::cuda {
namespace {

namespace fe = cudnn_frontend;

// Tensors are numbered as in Heads, from 1 on, and these follow.
constexpr int64_t kQueryCounts = Heads::kRow;
constexpr int64_t kKeyCounts = Heads::kRow + 1;

fe::DataType_t frontend_type(DType dtype) {
  return dtype == DType::kFloat16    ? fe::DataType_t::HALF
         : dtype == DType::kBFloat16 ? fe::DataType_t::BFLOAT16
                                     : fe::DataType_t::FLOAT;
}

std::shared_ptr<fe::graph::Graph> attention_graph(const AttentionProblem& problem) {
  auto graph = std::make_shared<fe::graph::Graph>();
  graph->set_io_data_type(frontend_type(problem.dtype))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto describe = [](fe::graph::Tensor_attributes& tensor, int64_t number,
                           const AttentionProblem::Operand& operand) {
    tensor.set_uid(number + 1)
        .set_dim({operand.sizes.begin(), operand.sizes.end()})
        .set_stride({operand.strides.begin(), operand.strides.end()});
  };
  const auto input = [&](int64_t number, const AttentionProblem::Operand& operand,
                         fe::DataType_t type) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor.set_data_type(type), number, operand);
    return graph->tensor(tensor);
  };
  const auto floats = [&](int number, DType dtype) {
    return input(number, problem.operands[number], frontend_type(dtype));
  };
  fe::graph::SDPA_attributes options;
  options.set_generate_stats(false).set_attn_scale(problem.scale);
  if (problem.mask) options.set_bias(floats(Heads::kMask, *problem.mask));
  if (problem.is_prompt) {
    const AttentionProblem::Operand counts{{problem.operands[0].sizes[0], 1, 1, 1}, {1, 1, 1, 1}};
    options.set_causal_mask(true)
        .set_padding_mask(true)
        .set_seq_len_q(input(kQueryCounts, counts, fe::DataType_t::INT32))
        .set_seq_len_kv(input(kKeyCounts, counts, fe::DataType_t::INT32));
  }
  const auto results =
      graph->sdpa(floats(Heads::kQ, problem.dtype), floats(Heads::kK, problem.dtype),
                  floats(Heads::kV, problem.dtype), options);
  describe(results[0]->set_output(true), Heads::kY, problem.operands[Heads::kY]);
  return graph;
}

}  // namespace

std::optional<LibraryCall> Dnn::prepare(const AttentionProblem& problem) {
  const auto [entry, added] = attentions_.try_emplace(problem);
  if (!added) return entry->second;
  const std::shared_ptr<fe::graph::Graph> graph = attention_graph(problem);
  if (fe::error_t status = graph->build(handle_.get(), {fe::HeurMode_t::A}); status.is_bad()) {
    log_at(LogLevel::kInfo, "cuDNN declines an attention: {}", status.get_message());
    return std::nullopt;
  }
  const auto run = [graph, handle = handle_](const Operands& o) {
    std::unordered_map<int64_t, void*> tensors;
    for (int64_t number = 0; const void* data : std::initializer_list<const void*>{
                                 o.x, o.w, o.values, o.bias, o.y, o.query_counts, o.key_counts}) {
      ++number;
      if (data) tensors[number] = const_cast<void*>(data);
    }
    if (fe::error_t status = graph->execute(handle.get(), tensors, o.workspace); status.is_bad())
      throw Error(ErrorCode::kDevice, strf("cuDNN: {}", status.get_message()));
  };
  const LibraryCall call{run, static_cast<std::size_t>(graph->get_workspace_size())};
  if (survives_closed_masks(gpu_, problem, call)) return entry->second = call;
  log_at(LogLevel::kInfo, "cuDNN's attention gives NaN where all keys are masked");
  return std::nullopt;
}

}  // namespace opscope::cuda
#else
std::optional<opscope::cuda::LibraryCall> opscope::cuda::Dnn::prepare(const AttentionProblem&) {
  return std::nullopt;
}
#endif
