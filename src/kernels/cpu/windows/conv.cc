#include "kernels/cpu/windows/conv.h"

#include "kernels/batch_norm.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"

namespace opscope {

PlaneWindow::PlaneWindow(const KernelRequest& request, const Window& w)
    : batch(request.shape(0)[0]),
      channels(request.shape(0)[1]),
      filters(request.output_shape()[1]) {
  const auto axis = [&](int i) {
    return Axis{w.input[i],     w.output[i],     w.kernel[i],  w.strides[i],
                w.dilations[i], w.pads_begin[i], w.pads_end[i]};
  };
  if (w.rank() == 2) y = axis(0);
  x = axis(w.rank() - 1);
}

std::optional<std::string> not_plane_window(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return reason;
  if (request.rank(0) > 4) return "needs at most 2 spatial axes";
  if (request.outputs.size() > 1) return "gives no indices";
  if (request.has(1) && !request.inputs[1].constant) return "needs constant filters";
  return std::nullopt;
}

Kernel window_kernel(const KernelRequest& request) {
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.input(0).strides = channels_last(request.shape(0));
  kernel.output_strides = channels_last(request.output_shape());
  kernel.input(1).packed = kernel.input(fused::kScale).packed = true;
  kernel.input(fused::kResidual) = {.strides = kernel.output_strides, .in_place = true};
  return kernel;
}

std::shared_ptr<const Memory> pack_filters(
    const KernelRequest& request, const std::string& format, int64_t floats,
    const std::function<void(const float*, int64_t, float*)>& place) {
  const int64_t width = gemm_kernels().panel_width;
  const std::vector<Constant> sources = filter_sources(request);
  return cached_weights(strf("{} in panels of {}", format, width), sources, [&] {
    Strided stored = *sources[0];
    if (!is_row_major(stored.shape, stored.strides)) stored = Strided::of(stored.copy());
    const int64_t filters = stored.shape[0];
    const int64_t depth = element_count(stored.shape) / filters;
    const MatrixView all{stored.data, depth, filters, 1, depth, stored.dtype};
    Memory packed = allocate(floats * sizeof(float));
    const int64_t panels = ceil_div(filters, width);
    const auto workers = static_cast<int>(std::min<int64_t>(thread_count(), panels));
    std::vector<float> buffers(workers * depth * width);
    parallel_parts(workers, [&](int worker) {
      float* panel = buffers.data() + worker * depth * width;
      for (int64_t i = panels * worker / workers; i < panels * (worker + 1) / workers; ++i) {
        const Range columns{i * width, std::min((i + 1) * width, filters)};
        pack_panels(all.part({0, depth}, columns), 1, panel);
        for (int64_t k = 0; sources[1] && k < depth; ++k) {
          const float* scale = reinterpret_cast<const float*>(sources[1]->data) + columns.begin;
          row_kernels().binary(Binary::kMul, panel + k * width, 1, scale, 1, panel + k * width,
                               columns.size());
        }
        place(panel, columns.begin, reinterpret_cast<float*>(packed.get()));
      }
    });
    return packed;
  });
}

bool is_depthwise(const KernelRequest& request) {
  const int64_t channels = request.shape(0)[1];
  return channels > 1 && request.shape(1)[1] == 1 && request.shape(1)[0] == channels;
}

bool reads_planes(const KernelRequest& request) {
  return request.shape(0)[1] <= 4 && !request.strides(0).empty() &&
         is_row_major(request.shape(0), request.strides(0)) &&
         conv_window(request).dilations.back() == 1;
}

}  // namespace opscope
