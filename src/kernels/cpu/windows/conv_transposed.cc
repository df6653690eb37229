// ConvTranspose, channels-last. One matrix product gives what each input pixel sends through each
// tap, and each output pixel then sums what reaches it.
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/conv.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// For each output position along an axis, the offsets among the products of what reaches it.
std::vector<Ints> arrivals(const PlaneWindow::Axis& undone, int64_t pixel_step, int64_t tap_step) {
  std::vector<Ints> lists(undone.input);
  for (int64_t from = 0; from < undone.output; ++from) {
    for (int64_t tap = 0; tap < undone.kernel; ++tap) {
      const int64_t to = undone.origin(from) + tap * undone.dilation;
      if (undone.holds(to)) lists[to].push_back(from * pixel_step + tap * tap_step);
    }
  }
  return lists;
}

/// As a matrix with a row for each channel, and columns by tap and then by filter.
std::shared_ptr<const PackedWeights> pack_transposed(const Constant& filters) {
  return cached_weights(
      strf("transposed filters in panels of {}", gemm_kernels().panel_width), {filters}, [&] {
        const Memory by_tap =
            store_as(*filters, channels_last(filters->shape), nullptr, filters->dtype);
        const int64_t columns = element_count(filters->shape) / filters->shape[0];
        return pack_weights({by_tap.get(), filters->shape[0], columns, columns, 1, filters->dtype},
                            1);
      });
}

KernelOrReason prepare_transposed(const KernelRequest& request) {
  if (auto reason = not_plane_window(request)) return *reason;
  if (request.attrs().integer("group") != 1) return decline("needs one group");
  const PlaneWindow w(request, transposed_window(request));
  const int64_t columns = w.taps() * w.filters;
  const int64_t image_floats = w.y.output * w.x.output * columns;
  const PackedProduct product(w.y.output * w.x.output, w.channels, columns, request.threads);
  Kernel kernel = window_kernel(request);
  kernel.scratch_bytes = (image_floats + product.scratch_floats()) * sizeof(float);
  kernel.run = [=, panels = pack_transposed(request.inputs[1].constant), has_bias = request.has(2),
                down = arrivals(w.y, w.x.output * columns, w.x.kernel * w.filters),
                across = arrivals(w.x, columns, w.filters),
                binary = row_kernels().binary](const KernelArgs& args) {
    auto* sent = reinterpret_cast<float*>(args.scratch);
    const int64_t pixels = w.y.input * w.x.input;
    for (int64_t image = 0; image < w.batch; ++image) {
      product(args.in(0) + image * w.y.output * w.x.output * w.channels, {*panels, sent, columns},
              sent + image_floats);
      parallel_for(pixels, ceil_div(kElementsPerThread, w.filters),
                   [&](int64_t begin, int64_t end) {
                     const float zero = 0;
                     for (int64_t pixel = begin; pixel < end; ++pixel) {
                       float* y = args.out() + (image * pixels + pixel) * w.filters;
                       const float* sum = has_bias ? args.in(2) : &zero;
                       for (const int64_t row : down[pixel / w.x.input]) {
                         for (const int64_t column : across[pixel % w.x.input]) {
                           binary(Binary::kAdd, sum, sum == &zero ? 0 : 1, sent + row + column, 1,
                                  y, w.filters);
                           sum = y;
                         }
                       }
                       if (sum != y)
                         binary(Binary::kAdd, sum, has_bias ? 1 : 0, &zero, 0, y, w.filters);
                     }
                   });
    }
  };
  return kernel;
}

}  // namespace

void add_transposed_conv_kernels(KernelRegistry& registry) {
  registry.add("ConvTranspose", "highway.conv_transposed", prepare_transposed);
}

}  // namespace opscope
