// Windows that keep the channels apart, or in small groups: convolution and pooling.
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/conv.h"
#include "kernels/cpu/windows/window_lines.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

class Channelwise {
 public:
  Channelwise(const KernelRequest& request, const PlaneWindow& w, WindowRow::Mode mode)
      : w_(w),
        epilogue_(request),
        counts_padding_(request.attrs().is_set("count_include_pad")),
        lines_(w, mode) {
    if (mode != WindowRow::kWeigh) return;
    const int64_t width = gemm_kernels().panel_width;
    if (!is_depthwise(request)) {
      pack_groups(request, width);
      return;
    }
    weight_step_ = round_up(w.channels, width);
    packed_ = pack_filters(request, "depthwise", w.taps() * weight_step_,
                           [&](const float* panel, int64_t first, float* packed) {
                             for (int64_t tap = 0; tap < w.taps(); ++tap)
                               std::copy_n(panel + tap * width, width,
                                           packed + tap * weight_step_ + first);
                           });
  }

  void operator()(const KernelArgs& args) const {
    const int64_t line_work =
        w_.x.output * w_.filters * w_.taps() * std::max<int64_t>(group_channels_, 1);
    parallel_for(w_.batch * w_.y.output, ceil_div(2 * kElementsPerThread, line_work),
                 [&](int64_t begin, int64_t end) {
                   (*this)(args, {args.in(0),
                                  0,
                                  {begin, end},
                                  args.out() + begin * w_.x.output * w_.filters,
                                  nullptr});
                 });
  }

  void operator()(const KernelArgs& args, const LineBand& band) const {
    const float* residual = epilogue_.residual(args);
    const auto* weights = packed_ ? reinterpret_cast<const float*>(packed_->get()) : nullptr;
    lines_.for_rows(
        band.lines, band.x, band.x_first, weights, weight_step_,
        [&](WindowRow& row, int64_t pixel, int64_t padded) {
          row.factor = 1 / static_cast<float>(counts_padding_ ? padded : row.rows * row.columns);
          row.group_channels = group_channels_;
          row.group_filters = group_filters_;
          slide_(row, {band.y + (pixel - band.lines.begin * w_.x.output) * w_.filters, w_.filters,
                       epilogue_.bias(args), residual ? residual + pixel * w_.filters : nullptr,
                       epilogue_.activation});
        });
  }

 private:
  void pack_groups(const KernelRequest& request, int64_t width) {
    const int64_t groups = request.attrs().integer("group");
    group_channels_ = w_.channels / groups;
    group_filters_ = w_.filters / groups;
    weight_step_ = w_.channels * group_filters_;
    const auto place = [&](const float* panel, int64_t first, float* packed) {
      for (int64_t filter = first; filter < std::min(first + width, w_.filters); ++filter) {
        const float* from = panel + (filter - first);
        float* to = packed + filter / group_filters_ * group_channels_ * group_filters_ +
                    filter % group_filters_;
        for (int64_t c = 0; c < group_channels_; ++c, to += group_filters_) {
          for (int64_t tap = 0; tap < w_.taps(); ++tap, from += width)
            to[tap * weight_step_] = *from;
        }
      }
    };
    packed_ =
        pack_filters(request, strf("{} groups", groups), w_.taps() * weight_step_ + width, place);
  }

  PlaneWindow w_;
  ConvEpilogue epilogue_;
  bool counts_padding_;
  WindowLines lines_;
  std::shared_ptr<const Memory> packed_;
  int64_t weight_step_ = 0;
  int64_t group_channels_ = 0;
  int64_t group_filters_ = 0;
  SlideWindow slide_ = window_slider();
};

KernelOrReason prepare_depthwise(const KernelRequest& request) {
  if (auto reason = not_plane_window(request)) return *reason;
  const PlaneWindow window(request, conv_window(request));
  if (!is_depthwise(request)) return kNotItsKind;
  Kernel kernel = window_kernel(request);
  kernel.run = Channelwise(request, window, WindowRow::kWeigh);
  return kernel;
}

/// Fewer filters would leave most of a vector idle, and larger groups are better as products.
KernelOrReason prepare_grouped(const KernelRequest& request) {
  const int64_t groups = request.attrs().integer("group");
  if (groups == 1) return kNotItsKind;
  if (auto reason = not_plane_window(request)) return *reason;
  const PlaneWindow window(request, conv_window(request));
  const int64_t filters = window.filters / groups;
  if ((filters < 4 && !request.chosen) ||
      std::max(filters, window.channels / groups) > kMostGroupChannels)
    return decline("needs 4 to {0} filters and at most {0} channels in a group",
                   kMostGroupChannels);
  Kernel kernel = window_kernel(request);
  kernel.run = Channelwise(request, window, WindowRow::kWeigh);
  return kernel;
}

KernelOrReason prepare_pool(const KernelRequest& request) {
  if (auto reason = not_plane_window(request)) return *reason;
  Kernel kernel = window_kernel(request);
  kernel.run = Channelwise(request, PlaneWindow(request, pool_window(request)),
                           request.op == "MaxPool" ? WindowRow::kMax : WindowRow::kSum);
  return kernel;
}

}  // namespace

LineConv depthwise_lines(const KernelRequest& request) {
  return {Channelwise(request, {request, conv_window(request)}, WindowRow::kWeigh)};
}

void add_channelwise_kernels(KernelRegistry& registry) {
  registry.add(kConvOps, "highway.depthwise", prepare_depthwise);
  registry.add(kConvOps, "highway.grouped", prepare_grouped);
  registry.add("MaxPool AveragePool", "highway.pool", prepare_pool);
}

}  // namespace opscope
