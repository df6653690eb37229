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
