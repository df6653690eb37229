#include "executor/emulation.h"

#include <bit>
#include <cmath>

#include "executor/model_impl.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// To nearest, ties to even.
float drop_bits(float value, int count) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t low = (1U << count) - 1;
  return std::bit_cast<float>((bits + low / 2 + (bits >> count & 1)) & ~low);
}

float to_half(float value) {
  const float size = std::abs(value);
  if (size >= 65520) return std::copysign(INFINITY, value);
  // Floats from 0.5 to 1 lie as far apart as float16's subnormals do.
  return size < 0x1p-14F ? std::copysign(size + 0.5F - 0.5F, value) : drop_bits(value, 13);
}

std::shared_ptr<const ResolvedGraph> rounding_graph(const ResolvedGraph& graph, DType to) {
  auto copy = std::make_shared<ResolvedGraph>(graph);
  copy->rounds_to = to;
  for (auto& entry : copy->constants)
    entry.second = make_constant(rounded(entry.second->dense(), to));
  for (ResolvedNode& node : copy->nodes) {
    for (Subgraph& subgraph : node.subgraphs) subgraph.graph = rounding_graph(*subgraph.graph, to);
  }
  return copy;
}

}  // namespace

void round_floats(float* values, int64_t count, DType to) {
  for (float& value : std::span(values, count)) {
    if (!std::isnan(value)) value = to == DType::kFloat16 ? to_half(value) : drop_bits(value, 16);
  }
}

Tensor rounded(const Tensor& tensor, DType to) {
  if (tensor.dtype() != DType::kFloat32) return tensor;
  const float lowest = to == DType::kFloat16 ? -65504 : -0x1.FEp127F;
  Tensor copy = tensor.clone();
  for (float& value : copy.data<float>()) {
    if (value <= kMasked && std::isfinite(value)) value = std::max(value, lowest);
    if (value == std::numeric_limits<float>::max()) value = -lowest;
  }
  round_floats(copy.data<float>().data(), copy.size(), to);
  return copy;
}

Model emulated(const Model& model, Precision precision) {
  if (precision == Precision::kFp32) return model;
  if (precision == Precision::kTf32) throw invalid("emulate: expected fp16 or bf16, found tf32");
  auto impl = std::make_shared<Model::Impl>(model.impl());
  impl->exact = std::make_shared<const Model>(model);
  impl->program = compile(rounding_graph(
      impl->graph(), precision == Precision::kFp16 ? DType::kFloat16 : DType::kBFloat16));
  return Model(std::move(impl));
}

}  // namespace opscope
