// Resize, an axis at a time, in whatever order the input lies in memory.
#include "graph/ops/definitions.h"
#include "graph/ops/sampling.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/simd.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

class Pass {
 public:
  Pass(const ResizeAxis& axis, const AxisSplit& input)
      : input_(input), size_(std::ssize(axis.taps)) {
    for (const auto& taps : axis.taps) {
      starts_.push_back(std::ssize(offsets_));
      for (const auto& [at, weight] : taps) {
        offsets_.push_back(at * input.inner);
        weights_.push_back(static_cast<float>(weight));
      }
    }
    starts_.push_back(std::ssize(offsets_));
  }

  /// For bytes, of which each output takes one.
  void operator()(const char* x, char* y) const {
    const int64_t inner = input_.inner;
    parallel_for(input_.outer * size_, ceil_div(4 * kElementsPerThread, inner),
                 [&](int64_t begin, int64_t end) {
                   for (; begin < end; ++begin)
                     std::copy_n(x + begin / size_ * input_.size * inner + offsets_[begin % size_],
                                 inner, y + begin * inner);
                 });
  }

  int64_t output_floats() const { return input_.outer * size_ * input_.inner; }

  void operator()(const float* x, float* y) const {
    const int64_t inner = input_.inner;
    parallel_for(input_.outer * size_, ceil_div(kElementsPerThread, inner),
                 [&](int64_t begin, int64_t end) {
                   const float* plane = x + begin / size_ * input_.size * inner;
                   for (int64_t i = begin % size_; begin < end; ++begin) {
                     blend(plane, starts_[i], starts_[i + 1] - starts_[i], y + begin * inner);
                     if (++i < size_) continue;
                     i = 0;
                     plane += input_.size * inner;
                   }
                 });
  }

 private:
  void blend(const float* plane, int64_t first, int64_t taps, float* y) const {
    if (input_.inner > 1)
      return blend_(plane, &offsets_[first], &weights_[first], taps, y, input_.inner);
    float sum = weights_[first] * plane[offsets_[first]];
    for (int64_t tap = first + 1; tap < first + taps; ++tap)
      sum += weights_[tap] * plane[offsets_[tap]];
    *y = sum;
  }

  AxisSplit input_;
  int64_t size_;
  Ints starts_;
  Ints offsets_;
  std::vector<float> weights_;
  decltype(RowKernels::blend) blend_ = row_kernels().blend;
};

template <class T>
auto resizing(const std::vector<Pass>& passes, int64_t between, int64_t count) {
  return [=](const KernelArgs& args) {
    const T* x = args.in<T>(0);
    if (passes.empty()) std::copy_n(x, count, args.out<T>());
    for (std::size_t i = 0; i < passes.size(); ++i) {
      T* y = i + 1 == passes.size() ? args.out<T>()
                                    : reinterpret_cast<T*>(args.scratch) + i % 2 * between;
      passes[i](std::exchange(x, y), y);
    }
  };
}

KernelOrReason prepare_resize(const KernelRequest& request) {
  const bool picks_bytes =
      size_of(request.dtype(0)) == 1 && resize_attrs(request).text("mode") == "nearest";
  if (request.dtype(0) != DType::kFloat32 && !picks_bytes)
    return decline("needs float32, got {}", request.dtype(0));
  const std::vector<int> order = memory_order(request.shape(0), request.strides(0));
  Shape stored;
  for (const int axis : order) stored.push_back(request.shape(0)[axis]);
  const std::vector<ResizeAxis> axes = resize_axes(request);
  std::vector<Pass> passes;
  int64_t between = 0;
  // The innermost axis is the slowest to do, so it goes first, before the tensor has grown.
  for (int place = request.rank(0) - 1; place >= 0; --place) {
    for (const ResizeAxis& each : axes) {
      if (each.axis != order[place]) continue;
      if (std::any_of(each.taps.begin(), each.taps.end(),
                      [](const auto& taps) { return taps.empty(); }))
        return decline("does not extrapolate");
      if (!passes.empty()) between = std::max(between, passes.back().output_floats());
      passes.emplace_back(each, split_at(stored, place));
      stored[place] = std::ssize(each.taps);
    }
  }
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.input(0).strides = strides_in_order(request.shape(0), order);
  kernel.output_strides = strides_in_order(request.output_shape(), order);
  kernel.scratch_bytes = (passes.size() > 2 ? 2 : 1) * between * sizeof(float);
  kernel.run = resizing<float>(passes, between, element_count(stored));
  if (picks_bytes) kernel.run = resizing<char>(passes, between, element_count(stored));
  return kernel;
}

}  // namespace

void add_resize_kernels(KernelRegistry& registry) {
  registry.add("Resize Upsample", "highway.resize", prepare_resize);
}

}  // namespace opscope
