#include "kernels/cuda/gpu.h"

#include <algorithm>

#include "kernels/cuda/planning.h"
#include "kernels/indices.h"

namespace opscope::cuda {

DType Gpu::product_dtype() const {
  return precision_ == Precision::kFp16   ? DType::kFloat16
         : precision_ == Precision::kBf16 ? DType::kBFloat16
                                          : DType::kFloat32;
}

void Gpu::watch_indices(Gather& body, const ResolvedNode& node) {
  if (!fault_) {
    fault_ = allocate_pinned(sizeof(Fault));
    new (fault_.get()) Fault();
  }
  const auto index = std::find(sites_.begin(), sites_.end(), node.label()) - sites_.begin();
  if (index == std::ssize(sites_)) sites_.push_back(node.label());
  body.fault = reinterpret_cast<Fault*>(fault_.get());
  body.site = static_cast<int>(index) + 1;
}

void Gpu::synchronize() {
  wait();
  if (!fault_) return;
  const Fault fault = std::exchange(*reinterpret_cast<Fault*>(fault_.get()), {});
  if (fault.site != 0) throw index_error(fault.index, fault.size).within(sites_[fault.site - 1]);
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
        launch(Finish{1, DType::kFloat32, floats, {}, floats + 1});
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
  add_matmul_kernels(backend.kernels);
  add_window_kernels(backend.kernels);
  return backend;
}

}  // namespace opscope::cuda
