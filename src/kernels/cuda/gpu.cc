#include "kernels/cuda/gpu.h"

#include <algorithm>

#include "kernels/cuda/planning.h"
#include "kernels/elementwise.h"
#include "kernels/indices.h"
#include "runtime/tensor_stats.h"

namespace opscope::cuda {

DType Gpu::product_dtype(DType own) const {
  if (is_half(own)) return own;
  return precision_ == Precision::kFp16   ? DType::kFloat16
         : precision_ == Precision::kBf16 ? DType::kBFloat16
                                          : DType::kFloat32;
}

FaultSite Gpu::watch(const ResolvedNode& node, const std::string& variant,
                     const std::function<void(const Fault&)>& raise) {
  if (!fault_) {
    fault_ = allocate_pinned(sizeof(Fault));
    new (fault_.get()) Fault();
  }
  const auto [entry, added] = site_numbers_.emplace(node.label() + variant, sites_.size() + 1);
  if (added) {
    sites_.emplace_back([raise, label = node.label()](const Fault& fault) {
      within(label, [&] { raise(fault); });
    });
  }
  return {reinterpret_cast<Fault*>(fault_.get()), entry->second};
}

FaultSite Gpu::watch_indices(const ResolvedNode& node) {
  return watch(node, "", [](const Fault& fault) { throw index_error(fault.value, fault.detail); });
}

TensorStats Gpu::statistics(const void* data, DType stored, const TensorType& type) {
  constexpr int64_t kMostParts = 4096;
  constexpr int64_t kLeastInAPart = 64;
  if (!summary_) summary_ = allocate_pinned(kMostParts * sizeof(Summarize::Part));
  const int64_t size = element_count(type.shape);
  const std::span parts(reinterpret_cast<Summarize::Part*>(summary_.get()),
                        std::min(ceil_div(size, kLeastInAPart), kMostParts));
  launch(Summarize{std::ssize(parts),
                   size,
                   static_cast<float>(least_normal(type.dtype)),
                   kRoundsToHalfInf,
                   kMasked,
                   {data, stored},
                   parts.data()});
  synchronize();
  TensorStats stats{INFINITY, -INFINITY};
  int64_t finite = 0;
  double sum = 0;
  for (const Summarize::Part& part : parts) {
    stats.min = std::min<double>(stats.min, part.min);
    stats.max = std::max<double>(stats.max, part.max);
    stats.nans += part.nans;
    stats.zeros += part.zeros;
    stats.subnormals += part.subnormals;
    stats.float16_overflows += part.overflows;
    finite += part.finite;
    sum += part.mean * static_cast<double>(part.finite);
  }
  stats.infs = size - finite - stats.nans;
  if (finite == 0) {
    stats.min = stats.max = kNotMeasured;
    return stats;
  }
  stats.mean = sum / static_cast<double>(finite);
  double squares = 0;
  for (const Summarize::Part& part : parts)
    squares +=
        part.squares + static_cast<double>(part.finite) * std::pow(part.mean - stats.mean, 2);
  stats.deviation = std::sqrt(squares / static_cast<double>(finite));
  return stats;
}

void Gpu::synchronize() {
  wait();
  if (!fault_) return;
  const Fault fault = std::exchange(*reinterpret_cast<Fault*>(fault_.get()), {});
  if (fault.site != 0) sites_[fault.site - 1](fault);
}

double Gpu::fastest_us(const std::function<void()>& queue) {
  reserve_events(2);
  const Recording recording = record([&] {
    mark(0);
    queue();
    mark(1);
  });
  double us = INFINITY;
  for (int attempt = 0; attempt < 5; ++attempt) {
    recording();
    wait();
    us = std::min(us, elapsed_us(0, 1));
  }
  return us;
}

double Gpu::mark_cost_us() {
  if (mark_cost_us_) return *mark_cost_us_;
  constexpr int kKernels = 64;
  const Memory memory = allocate(2 * sizeof(float));
  auto* floats = reinterpret_cast<float*>(memory.get());
  reserve_events(2 + kKernels);
  const auto chain_us = [&](bool marked) {
    return fastest_us([&] {
      for (int i = 0; i < kKernels; ++i) {
        if (marked && i > 0) mark(2 + i);
        launch(Finish{1, false, 1, {floats}, {.y = {floats + 1}}});
      }
    });
  };
  const double bare_us = chain_us(false);
  mark_cost_us_ = std::max(chain_us(true) - bare_us, 0.0) / (kKernels - 1);
  return *mark_cost_us_;
}

Backend make_backend(std::shared_ptr<Gpu> gpu) {
  Backend backend{std::move(gpu), {}};
  add_elementwise_kernels(backend.kernels);
  add_data_kernels(backend.kernels);
  add_row_kernels(backend.kernels);
  add_layer_kernels(backend.kernels);
  add_matmul_kernels(backend.kernels);
  add_window_kernels(backend.kernels);
  add_norm_kernels(backend.kernels);
  add_ranking_kernels(backend.kernels);
  add_resize_kernels(backend.kernels);
  add_block_kernels(backend.kernels);
  add_attention_kernels(backend.kernels);
  add_decoder_kernels(backend.kernels);
  add_fused_op_kernels(backend.kernels);
  return backend;
}

}  // namespace opscope::cuda
