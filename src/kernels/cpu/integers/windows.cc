// Convolution and pooling of 8-bit tensors, channels-last.
#include "kernels/cpu/integers/windows.h"

#include <cstring>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/window_lines.h"
#include "runtime/elements.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Byte = std::uint8_t;

/// Sums each channel's window, with weights or without, a few pixels at a time.
class ChannelSums {
 public:
  ChannelSums(const KernelRequest& request, const PlaneWindow& w, WindowRow::Mode mode)
      : w_(w),
        lines_(w, mode),
        workers_(workers_for(request, w)),
        pixels_(round_up(ceil_div(4096, w.channels), 8)) {}

  int64_t weight_step() const { return round_up(w_.channels, 64); }
  std::size_t scratch_bytes() const { return workers_ * worker_bytes(); }

  /// Calls `finish(sums, pixels, taps inside the input, taps inside its padding too)`.
  template <class Finish>
  void run(const Byte* x, ByteCode code, const float* weights, std::byte* scratch,
           const Finish& finish) const {
    parallel_parts(workers_, [&](int worker) {
      auto* sums = reinterpret_cast<std::int32_t*>(scratch + worker * worker_bytes());
      lines_.for_rows(piece(w_.batch * w_.y.output, 1, worker, workers_), x, 0, weights,
                      weight_step(), [&](WindowRow& row, int64_t pixel, int64_t padded) {
                        row.code = &code;
                        for (int64_t done = 0, all = row.pixels; done < all; done += row.pixels) {
                          row.pixels = std::min(pixels_, all - done);
                          slide_(row, {reinterpret_cast<float*>(sums), w_.channels});
                          row.origin += row.pixels * row.pixel_step;
                          finish(sums, Range{pixel + done, pixel + done + row.pixels},
                                 row.rows * row.columns, padded);
                        }
                      });
    });
  }

 private:
  std::size_t worker_bytes() const { return 4 * round_up(pixels_ * w_.channels + 16, 16); }

  PlaneWindow w_;
  WindowLines lines_;
  int workers_;
  int64_t pixels_;
  SlideWindow slide_ = window_slider();
};

/// In floats, for a CPU with no dot product.
void plan_depthwise(const KernelRequest& request, const PlaneWindow& w, const IntegerProduct& roles,
                    Kernel& kernel) {
  const IntegerEpilogue epilogue(request, w.filters);
  const ChannelSums sums(request, w, WindowRow::kWeigh);
  const int64_t stride = sums.weight_step();
  const auto weights =
      IntegerFilters(request, roles).packed("depthwise levels", [&](const ByteMatrix& matrix) {
        std::vector<float> levels(matrix.depth * stride);
        const DType dtype = request.dtype(roles.w);
        for (int64_t i = 0; i < matrix.depth * matrix.columns; ++i) {
          const int64_t channel = i / matrix.depth;
          const double zero =
              matrix.zeros ? load_element<double>(dtype, matrix.zeros, channel * matrix.zero_step)
                           : 0;
          levels[i % matrix.depth * stride + channel] =
              static_cast<float>(load_element<double>(dtype, matrix.data, i) - zero);
        }
        return levels;
      });
  kernel.scratch_bytes = epilogue.terms_bytes() + sums.scratch_bytes();
  kernel.run = [=, coding = ByteCoding(request, request.dtype(0), kNone, roles.x_zero)](
                   const KernelArgs& args) {
    epilogue.prepare(args);
    sums.run(args.in<Byte>(0), coding(args), weights->data(), args.scratch + epilogue.terms_bytes(),
             [&](std::int32_t* values, Range pixels, int64_t, int64_t) {
               epilogue.finish(args, values, w.channels, pixels, {0, w.channels});
             });
  };
}

Kernel channels_last_kernel(const KernelRequest& request) {
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.input(0).strides = channels_last(request.shape(0));
  kernel.output_strides = channels_last(request.output_shape());
  return kernel;
}

/// `plan(request, window, roles, kernel)` completes the kernel, or gives its reason to decline.
template <class Plan>
KernelOrReason prepare_conv(const KernelRequest& request, const Plan& plan) {
  const IntegerProduct roles = IntegerProduct::of(request);
  if (auto reason = not_plain_integer_product(request, request.output_shape()[1])) return *reason;
  if (request.rank(0) > 4) return decline("needs at most 2 spatial axes");
  const IntegerFilters filters(request, roles);
  if (!filters.values || (roles.w_zero != kNone && !filters.zeros))
    return decline("needs constant filters");
  Kernel kernel = channels_last_kernel(request);
  kernel.input(roles.w).packed = true;
  if (roles.residual != kNone) kernel.input(roles.residual).strides = kernel.output_strides;
  const PlaneWindow w(request, conv_window(request, roles.w));
  if (const std::optional<std::string> reason = plan(request, w, roles, kernel)) return *reason;
  return kernel;
}

std::optional<std::string> plan_direct(const KernelRequest& request, const PlaneWindow& w,
                                       const IntegerProduct& roles, Kernel& kernel) {
  const int64_t groups = request.attrs().integer("group");
  if (groups == 1 || groups != w.channels || groups != w.filters || w.taps() > kMostIntegerTaps)
    return plan_integer_dense(request, w, roles, kernel);
  if (plan_quad_depthwise(request, w, roles, kernel)) plan_depthwise(request, w, roles, kernel);
  return std::nullopt;
}

KernelOrReason prepare_integer_pool(const KernelRequest& request) {
  if (!(only(request.dtype(0)) & kBytes)) return kNotItsKind;
  if (request.rank(0) > 4 || request.outputs.size() > 1)
    return decline("needs at most 2 spatial axes, and gives no indices");
  const PlaneWindow w(request, pool_window(request));
  if (w.taps() > kMostIntegerTaps)
    return decline("needs a window of at most {} elements", kMostIntegerTaps);
  const int flip = request.dtype(0) == DType::kInt8 ? 0x80 : 0;
  Kernel kernel = channels_last_kernel(request);
  kernel.run = [w, flip, workers = workers_for(request, w),
                lowest = std::vector<Byte>(w.channels, flip),
                largest = integer_kernels().largest_of_taps](const KernelArgs& args) {
    parallel_parts(workers, [&](int worker) {
      const Range pixels = piece(w.pixels(), 1, worker, workers);
      Byte* y = args.out<Byte>() + pixels.begin * w.channels;
      for_each_window(w, args.in<Byte>(0), pixels, lowest.data(), [&](const Byte* const* taps) {
        largest(taps, w.taps(), flip, std::exchange(y, y + w.channels), w.channels);
      });
    });
  };
  return kernel;
}

/// Each thread sums its share of an image's pixels.
Kernel global_average(const KernelRequest& request) {
  const int64_t channels = request.shape(0)[1];
  const int64_t pixels = product(request.shape(0), 2, request.rank(0));
  const auto parts = static_cast<int>(
      std::clamp<int64_t>(pixels * channels / (2 * kElementsPerThread), 1, request.threads));
  const int64_t stride = round_up(channels, 16);  // So that no two threads share a cache line.
  Kernel kernel = channels_last_kernel(request);
  kernel.scratch_bytes = parts * stride * sizeof(float);
  kernel.run = [=, batch = request.shape(0)[0], from = ByteCoding(request, request.dtype(0), 1, 2),
                to = ByteCoding(request, request.outputs[0].dtype, 3, 4),
                &kernels = integer_kernels(), &rows = row_kernels()](const KernelArgs& args) {
    auto* sums = reinterpret_cast<float*>(args.scratch);
    const float factor = from(args).scale / static_cast<float>(pixels);
    for (int64_t image = 0; image < batch; ++image) {
      parallel_parts(parts, [&](int part) {
        const Range own = piece(pixels, 1, part, parts);
        kernels.sum_levels(args.in<Byte>(0) + (image * pixels + own.begin) * channels, own.size(),
                           from(args), sums + part * stride, channels);
      });
      for (int part = 1; part < parts; ++part)
        rows.binary(Binary::kAdd, sums, 1, sums + part * stride, 1, sums, channels);
      rows.binary(Binary::kMul, sums, 1, &factor, 0, sums, channels);
      kernels.quantize(sums, to(args), args.out<Byte>() + image * channels, channels);
    }
  };
  return kernel;
}

KernelOrReason prepare_integer_average(const KernelRequest& request) {
  if (request.resolved->op->name == "GlobalAveragePool") return global_average(request);
  const PlaneWindow w(request, pool_window(request));
  const ChannelSums sums(request, w, WindowRow::kSum);
  Kernel kernel = channels_last_kernel(request);
  kernel.scratch_bytes = sums.scratch_bytes();
  kernel.run = [=, counts_padding = request.attrs().is_set("count_include_pad"),
                from = ByteCoding(request, request.dtype(0), 1, 2),
                to = ByteCoding(request, request.outputs[0].dtype, 3, 4),
                quantize = integer_kernels().quantize](const KernelArgs& args) {
    sums.run(args.in<Byte>(0), from(args), nullptr, args.scratch,
             [&](std::int32_t* values, Range pixels, int64_t inside, int64_t padded) {
               const int64_t count = pixels.size() * w.channels;
               auto* means = reinterpret_cast<float*>(values);
               const float factor =
                   from(args).scale / static_cast<float>(counts_padding ? padded : inside);
               for (int64_t i = 0; i < count; ++i) {
                 const float mean = static_cast<float>(values[i]) * factor;
                 std::memcpy(means + i, &mean, sizeof(mean));
               }
               quantize(means, to(args), args.out<Byte>() + pixels.begin * w.channels, count);
             });
  };
  return kernel;
}

}  // namespace

Memory filters_by_tap(const Strided& filters) {
  Memory memory = allocate(element_count(filters.shape));
  make_copy(filters.dtype, filters.shape, filters.strides, channels_last(filters.shape))(
      filters.data, memory.get());
  return memory;
}

void add_integer_window_kernels(KernelRegistry& registry) {
  const std::string ops =
      strf("ConvInteger QLinearConv tflite.rescaled_conv {}", fused::kIntegerConv);
  registry.add(ops, "highway.int8_winograd", [](const KernelRequest& request) {
    return prepare_conv(request, plan_integer_winograd);
  });
  registry.add(ops, "highway.int8_conv",
               [](const KernelRequest& request) { return prepare_conv(request, plan_direct); });
  registry.add("MaxPool", "highway.int8_pool", prepare_integer_pool);
  registry.add(fused::kIntegerAverage, "highway.int8_pool", prepare_integer_average);
}

}  // namespace opscope
