// Convolution with very few filters, as ends a segmentation or filters a signal. A matrix product's
// vectors would be mostly idle, so these lie along the window's lines instead.
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/line_gather.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

class NarrowConv {
 public:
  NarrowConv(const KernelRequest& request, const PlaneWindow& w)
      : w_(w),
        epilogue_(request),
        lines_(w, false),
        stretches_(ceil_div(w.x.output, lines_.pixels())),
        workers_(static_cast<int>(std::clamp<int64_t>(
            w.pixels() * w.channels * w.taps() / (4 * kElementsPerThread), 1, request.threads))) {
    const int64_t width = gemm_kernels().panel_width;
    const int64_t depth = w.channels * w.taps();
    packed_ = pack_filters(
        request, "runs", w.filters * depth, [&](const float* panel, int64_t first, float* packed) {
          for (int64_t filter = first; filter < std::min(first + width, w.filters); ++filter) {
            for (int64_t k = 0; k < depth; ++k)
              packed[filter * depth + k % w.taps() * w.channels + k / w.taps()] =
                  panel[k * width + filter - first];
          }
        });
  }

  std::size_t scratch_bytes() const { return workers_ * lines_.buffer_floats() * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    parallel_parts(workers_, [&](int worker) {
      const Range items = piece(w_.batch * w_.y.output * stretches_, 1, worker, workers_);
      for (int64_t item = items.begin; item < items.end; ++item) {
        const int64_t column = item % stretches_ * lines_.pixels();
        run_stretch(args, item / stretches_,
                    {column, std::min(column + lines_.pixels(), w_.x.output)},
                    reinterpret_cast<float*>(args.scratch) + worker * lines_.buffer_floats());
      }
    });
  }

 private:
  void run_stretch(const KernelArgs& args, int64_t line, Range columns, float* buffer) const {
    lines_.fill(args.in(0), line, columns, buffer);
    const int64_t at = (line * w_.x.output + columns.begin) * w_.filters;
    const int64_t count = columns.size() * w_.filters;
    const float* bias = epilogue_.bias(args);
    const float* residual = epilogue_.residual(args);
    float* y = args.out() + at;
    const int64_t length = w_.x.kernel * w_.channels;
    const auto* weights = reinterpret_cast<const float*>(packed_->get());
    for (int64_t filter = 0; filter < w_.filters; ++filter) {
      for (int64_t i = filter; i < count; i += w_.filters)
        y[i] = (bias ? bias[filter] : 0) + (residual ? residual[at + i] : 0);
      for (int64_t tap = 0; tap < w_.y.kernel; ++tap, weights += length) {
        rows_->add_dots(buffer + tap * lines_.line_floats(), lines_.pixel_stride(), weights, length,
                        y + filter, w_.filters, columns.size());
      }
    }
    rows_->unary(epilogue_.activation, y, y, count);
  }

  PlaneWindow w_;
  ConvEpilogue epilogue_;
  LineGather lines_;
  int64_t stretches_;  // In a line.
  int workers_;
  std::shared_ptr<const Memory> packed_;
  const RowKernels* rows_ = &row_kernels();
};

/// Each run ends in a sum across lanes, which costs as much as 32 elements do.
KernelOrReason prepare_narrow_conv(const KernelRequest& request) {
  constexpr int64_t kMostFilters = 3;
  constexpr int64_t kRunForEachFilter = 32;
  if (not_plane_window(request) || request.attrs().integer("group") != 1) return kNotItsKind;
  const PlaneWindow w(request, conv_window(request));
  if (w.filters > kMostFilters || w.x.dilation > 1 || w.x.stride > w.x.kernel) return kNotItsKind;
  if (!request.chosen && w.x.kernel * w.channels < kRunForEachFilter * w.filters)
    return kNotItsKind;
  const NarrowConv conv(request, w);
  Kernel kernel = window_kernel(request);
  kernel.scratch_bytes = conv.scratch_bytes();
  kernel.run = conv;
  return kernel;
}

}  // namespace

void add_narrow_conv_kernels(KernelRegistry& registry) {
  registry.add(kConvOps, "highway.narrow", prepare_narrow_conv);
}

}  // namespace opscope
