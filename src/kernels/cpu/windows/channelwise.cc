// Windows that keep the channels apart: depthwise convolution and pooling.
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/conv.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// Neighbouring outputs along an axis whose windows have the same taps inside the input.
struct Stretch {
  Range outputs;
  Range taps;
  int64_t padded = 0;  ///< Taps within the input or its padding.
};

std::vector<Stretch> stretches(const PlaneWindow::Axis& axis) {
  std::vector<Stretch> list;
  for (int64_t i = 0; i < axis.output; ++i) {
    const auto taps_before = [&](int64_t end) {
      return std::clamp<int64_t>(ceil_div(end - axis.origin(i), axis.dilation), 0, axis.kernel);
    };
    const Stretch next{{i, i + 1},
                       {taps_before(0), taps_before(axis.input)},
                       taps_before(axis.input + axis.pad_end)};
    if (!list.empty() && list.back().taps.begin == next.taps.begin &&
        list.back().taps.end == next.taps.end && list.back().padded == next.padded) {
      list.back().outputs.end = i + 1;
    } else {
      list.push_back(next);
    }
  }
  return list;
}

class Channelwise {
 public:
  Channelwise(const KernelRequest& request, const PlaneWindow& w, WindowRow::Mode mode)
      : w_(w),
        epilogue_(request),
        mode_(mode),
        counts_padding_(request.attrs().is_set("count_include_pad")),
        down_(stretches(w.y)),
        across_(stretches(w.x)) {
    if (mode != WindowRow::kWeigh) return;
    const int64_t width = gemm_kernels().panel_width;
    weight_step_ = round_up(w.channels, width);
    packed_ = pack_filters(request, "depthwise", w.taps() * weight_step_,
                           [&](const float* panel, int64_t first, float* packed) {
                             for (int64_t tap = 0; tap < w.taps(); ++tap)
                               std::copy_n(panel + tap * width, width,
                                           packed + tap * weight_step_ + first);
                           });
  }

  void operator()(const KernelArgs& args) const {
    const int64_t line_work = w_.x.output * w_.channels * w_.taps();
    parallel_for(w_.batch * w_.y.output, ceil_div(2 * kElementsPerThread, line_work),
                 [&](int64_t begin, int64_t end) {
                   (*this)(args, {args.in(0),
                                  0,
                                  {begin, end},
                                  args.out() + begin * w_.x.output * w_.channels,
                                  nullptr});
                 });
  }

  void operator()(const KernelArgs& args, const LineBand& band) const {
    for (int64_t line = band.lines.begin; line < band.lines.end; ++line) {
      const Stretch* down = down_.data();
      while (down->outputs.end <= line % w_.y.output) ++down;
      for (const Stretch& across : across_) run(args, band, line, *down, across);
    }
  }

 private:
  void run(const KernelArgs& args, const LineBand& band, int64_t line, const Stretch& down,
           const Stretch& across) const {
    const int64_t y = w_.y.origin(line % w_.y.output) + down.taps.begin * w_.y.dilation;
    const int64_t x = w_.x.origin(across.outputs.begin) + across.taps.begin * w_.x.dilation;
    const int64_t inside = down.taps.size() * across.taps.size();
    const int64_t from =
        inside == 0
            ? 0
            : ((line / w_.y.output * w_.y.input + y - band.x_first) * w_.x.input + x) * w_.channels;
    const int64_t to = (line * w_.x.output + across.outputs.begin) * w_.channels;
    const float* residual = epilogue_.residual(args);
    WindowRow row{
        .mode = mode_,
        .x = band.x + from,
        .pixels = across.outputs.size(),
        .pixel_step = w_.x.stride * w_.channels,
        .rows = down.taps.size(),
        .columns = across.taps.size(),
        .row_step = w_.y.dilation * w_.x.input * w_.channels,
        .column_step = w_.x.dilation * w_.channels,
        .factor = 1 / static_cast<float>(counts_padding_ ? down.padded * across.padded : inside)};
    if (packed_) {
      row.weights = reinterpret_cast<const float*>(packed_->get()) +
                    (down.taps.begin * w_.x.kernel + across.taps.begin) * weight_step_;
      row.weight_row_step = w_.x.kernel * weight_step_;
      row.weight_column_step = weight_step_;
    }
    slide_(row, {band.y + (to - band.lines.begin * w_.x.output * w_.channels), w_.channels,
                 epilogue_.bias(args), residual ? residual + to : nullptr, epilogue_.activation});
  }

  PlaneWindow w_;
  ConvEpilogue epilogue_;
  WindowRow::Mode mode_;
  bool counts_padding_;
  std::vector<Stretch> down_;
  std::vector<Stretch> across_;
  std::shared_ptr<const Memory> packed_;
  int64_t weight_step_ = 0;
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
  registry.add("MaxPool AveragePool", "highway.pool", prepare_pool);
}

}  // namespace opscope
