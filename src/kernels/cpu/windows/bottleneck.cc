// A convolution that widens, a depthwise one and one that narrows again, as in MobileNets. They go
// through the image together a band of lines at a time, so the wide tensors never leave the cache.
#include <cstring>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/conv.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

class Bottleneck {
 public:
  Bottleneck(const KernelRequest& request, std::array<LineConv, 3> convs)
      : convs_(std::move(convs)), w_(request.parts[1], conv_window(request.parts[1])) {
    constexpr int64_t kBandFloats = 48 * 1024;
    extent_ = (w_.y.kernel - 1) * w_.y.dilation + 1;
    workers_ = static_cast<int>(std::min<int64_t>(request.threads, w_.batch * w_.y.output));
    band_ = std::clamp<int64_t>((kBandFloats / wide_line() - extent_) / w_.y.stride + 1, 1,
                                w_.y.output);
    filtered_at_ = round_up(((band_ - 1) * w_.y.stride + extent_) * wide_line(), 16);
    scratch_at_ = filtered_at_ + round_up(band_ * w_.x.output * w_.channels, 16);
    worker_floats_ = scratch_at_ + std::max(convs_[0].scratch_floats, convs_[2].scratch_floats);
    output_line_ = w_.x.output * request.output_shape()[1];
  }

  std::size_t scratch_bytes() const { return workers_ * worker_floats_ * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    parallel_parts(workers_, [&](int worker) {
      const Range all = piece(w_.batch * w_.y.output, 1, worker, workers_);
      Range held;
      for (Range band{all.begin, all.begin}; band.end < all.end;) {
        const int64_t image_end = round_up(band.end + 1, w_.y.output);
        band = {band.end, std::min({band.end + band_, image_end, all.end})};
        run_band(args, band, held,
                 reinterpret_cast<float*>(args.scratch) + worker * worker_floats_);
      }
    });
  }

 private:
  int64_t wide_line() const { return w_.x.input * w_.channels; }

  /// `held` is the wide lines that `wide` holds. Those that this band shares with the last are
  /// kept.
  void run_band(const KernelArgs& args, Range band, Range& held, float* wide) const {
    const int64_t top = band.begin / w_.y.output * w_.y.input;
    const auto line = [&](int64_t at) { return top + std::clamp<int64_t>(at, 0, w_.y.input); };
    const Range needed{line(w_.y.origin(band.begin % w_.y.output)),
                       line(w_.y.origin((band.end - 1) % w_.y.output) + extent_)};
    const int64_t kept = std::max<int64_t>(held.end - needed.begin, 0);
    if (kept > 0)
      std::memmove(wide, wide + (needed.begin - held.begin) * wide_line(),
                   kept * wide_line() * sizeof(float));
    held = needed;

    const auto of_part = [&](int part) {
      return KernelArgs{.inputs = args.inputs + part * fused::kConvInputs};
    };
    float* filtered = wide + filtered_at_;
    float* scratch = wide + scratch_at_;
    convs_[0].run(
        of_part(0),
        {args.in(0), 0, {needed.begin + kept, needed.end}, wide + kept * wide_line(), scratch});
    convs_[1].run(of_part(1), {wide, needed.begin, band, filtered, scratch});
    convs_[2].run(of_part(2),
                  {filtered, band.begin, band, args.out() + band.begin * output_line_, scratch});
  }

  std::array<LineConv, 3> convs_;
  PlaneWindow w_;       // The depthwise one's.
  int64_t extent_ = 0;  // The lines under its window.
  int64_t band_ = 0;
  int64_t output_line_ = 0;
  int workers_ = 1;
  int64_t filtered_at_ = 0;  // In a worker's scratch, which starts with the wide lines.
  int64_t scratch_at_ = 0;
  int64_t worker_floats_ = 0;
};

KernelOrReason prepare_bottleneck(const KernelRequest& request) {
  const std::vector<KernelRequest>& parts = request.parts;
  for (const KernelRequest& part : parts) {
    if (auto reason = not_plane_window(part)) return *reason;
  }
  if (parts[0].attrs().integer("group") != 1 || !is_depthwise(parts[1]) ||
      parts[2].attrs().integer("group") != 1 ||
      !PlaneWindow(parts[2], conv_window(parts[2])).is_pointwise()) {
    return kNotItsKind;
  }
  Kernel kernel;
  for (const KernelRequest& part : parts) {
    Kernel own = window_kernel(part);
    own.input(fused::kResidual).in_place = false;  // Another thread's first band may still read it.
    kernel.inputs.insert(kernel.inputs.end(), own.inputs.begin(), own.inputs.end());
    kernel.output_strides = own.output_strides;
  }
  if (reads_planes(parts[0])) kernel.input(0).strides.reset();
  kernel.variant = simd_target();
  const Bottleneck block(
      request, {gemm_conv_lines(parts[0]), depthwise_lines(parts[1]), gemm_conv_lines(parts[2])});
  kernel.scratch_bytes = block.scratch_bytes();
  kernel.run = block;
  return kernel;
}

}  // namespace

void add_bottleneck_kernels(KernelRegistry& registry) {
  registry.add(fused::kBottleneck, "highway.bottleneck", prepare_bottleneck);
}

}  // namespace opscope
