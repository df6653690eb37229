// What the CPU's own convolutions and pools share. They work channels-last, in two dimensions; one
// dimension is a single row.
#pragma once

#include <functional>

#include "graph/ops/definitions.h"
#include "kernels/cpu/products/gemm.h"
#include "kernels/kernel.h"

namespace opscope {

struct PlaneWindow {
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;
    int64_t pad_end = 0;

    /// The input position under the window's first tap.
    int64_t origin(int64_t position) const { return position * stride - pad; }
    bool holds(int64_t at) const { return at >= 0 && at < input; }
    bool covers(int64_t first) const {
      return first >= 0 && first + (kernel - 1) * dilation < input;
    }
  };

  PlaneWindow(const KernelRequest& request, const Window& window);

  int64_t taps() const { return y.kernel * x.kernel; }
  int64_t pixels() const { return batch * y.output * x.output; }

  bool is_pointwise() const {
    return taps() == 1 && y.stride * x.stride == 1 && y.output == y.input && x.output == x.input;
  }

  int64_t batch;
  int64_t channels;
  int64_t filters;  ///< The output's channels.
  Axis y;
  Axis x;
};

/// The reason to decline unless it is float32 in at most two dimensions, with any filters constant.
std::optional<std::string> not_plane_window(const KernelRequest& request);

/// A channels-last kernel that has packed its filters, and may write over its residual.
Kernel window_kernel(const KernelRequest& request);

/// A convolution's fused inputs for one call.
struct ConvEpilogue {
  explicit ConvEpilogue(const KernelRequest& request)
      : activation(request.activation),
        has_bias(request.has(fused::kBias)),
        has_residual(request.has(fused::kResidual)) {}

  const float* bias(const KernelArgs& args) const {
    return has_bias ? args.in(fused::kBias) : nullptr;
  }
  const float* residual(const KernelArgs& args) const {
    return has_residual ? args.in(fused::kResidual) : nullptr;
  }

  Unary activation;
  bool has_bias;
  bool has_residual;
};

/// Packs the filters, once, into `floats` floats. `place(panel, first, packed)` is called on all
/// threads, with a panel of scaled filters from `first` on, as [channel][tap][panel_width].
std::shared_ptr<const Memory> pack_filters(
    const KernelRequest& request, const std::string& format, int64_t floats,
    const std::function<void(const float* panel, int64_t first, float* packed)>& place);

bool is_depthwise(const KernelRequest& request);

/// Whether a convolution reads its input row-major. An image's few channels would make very short
/// runs channels-last, after a change of layout.
bool reads_planes(const KernelRequest& request);

/// Part of a convolution's output. Lines are counted through the whole batch.
struct LineBand {
  const float* x;
  int64_t x_first;  ///< The input line that `x` starts at.
  Range lines;
  float* y;  ///< Where the first of those goes.
  float* scratch;
};

/// A convolution that computes a band on the calling thread. `args` has its bias and residual.
struct LineConv {
  std::function<void(const KernelArgs& args, const LineBand& band)> run;
  int64_t scratch_floats = 0;
};

/// Unless it is pointwise, it must be given its whole input.
LineConv gemm_conv_lines(const KernelRequest& request);
LineConv depthwise_lines(const KernelRequest& request);

}  // namespace opscope
