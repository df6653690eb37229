// Convolution and max pooling of 8-bit tensors, channels-last.
#include "kernels/cpu/integers/windows.h"

#include "kernels/cpu/cpu_kernels.h"
#include "runtime/elements.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Byte = std::uint8_t;

/// A row for each pixel: its taps, each with the `channels` that start at `input`.
void gather(const PlaneWindow& w, const Byte* input, int64_t channels, ByteCode code, Range pixels,
            std::int16_t* row, int64_t stride) {
  const auto widen = integer_kernels().widen;
  const bool adjacent = w.x.dilation == 1 && channels == w.channels;
  for_each_pixel(w, pixels, [&](int64_t origin, int64_t y, int64_t x) {
    const int64_t together = adjacent && w.x.covers(x) ? w.x.kernel : 1;
    const int64_t length = together * channels;
    std::int16_t* to = row;
    for (int64_t i = 0, dy = 0; i < w.y.kernel; ++i, dy += w.y.dilation) {
      for (int64_t j = 0; j < w.x.kernel; j += together, to += length) {
        if (w.y.holds(y + dy) && w.x.holds(x + j * w.x.dilation)) {
          widen(input + (origin + (dy * w.x.input + j * w.x.dilation) * w.channels), code, to,
                length);
        } else {
          std::fill_n(to, length, 0);
        }
      }
    }
    row += stride;
  });
}

/// A matrix product for each group.
void plan_dense(const KernelRequest& request, const PlaneWindow& w, const IntegerProduct& roles,
                Kernel& kernel) {
  const int64_t groups = request.attrs().integer("group");
  const int64_t channels = w.channels / groups;
  const int64_t filters = w.filters / groups;
  const IntegerEpilogue epilogue(request, w.filters);
  const IntegerGemm gemm(w.pixels(), channels * w.taps(), filters, request.threads);
  const std::size_t group_bytes =
      ByteMatrix{.depth = channels * w.taps(), .columns = filters}.packed_bytes();
  const auto panels =
      IntegerFilters(request, roles)
          .packed(strf("pairs by tap in {} groups", groups), [&](ByteMatrix matrix) {
            Memory memory = allocate(groups * group_bytes);
            matrix.columns = filters;
            for (int64_t group = 0; group < groups; ++group) {
              matrix.pack(reinterpret_cast<std::int16_t*>(memory.get() + group * group_bytes));
              matrix.data += filters * matrix.column_stride;
              matrix.zeros += filters * matrix.zero_step;
            }
            return memory;
          });
  kernel.scratch_bytes = epilogue.terms_bytes() + gemm.parts() * gemm.part_bytes();
  kernel.run = [=, coding = ByteCoding(request, request.dtype(0), kNone, roles.x_zero)](
                   const KernelArgs& args) {
    epilogue.prepare(args);
    parallel_parts(gemm.parts(), [&](int part) {
      for (int64_t group = 0; group < groups; ++group) {
        const auto fetch = [&](Range rows, std::int16_t* to, int64_t stride) {
          gather(w, args.in<Byte>(0) + group * channels, channels, coding(args), rows, to, stride);
        };
        gemm.run(args, part, args.scratch + epilogue.terms_bytes() + part * gemm.part_bytes(),
                 std::cref(fetch),
                 reinterpret_cast<const std::int16_t*>(panels->get() + group * group_bytes),
                 epilogue, 0, group * filters);
      }
    });
  };
}

int workers_for(const KernelRequest& request, const PlaneWindow& w) {
  return static_cast<int>(std::clamp<int64_t>(
      w.pixels() * w.channels * w.taps() / (2 * kElementsPerThread), 1, request.threads));
}

void plan_depthwise(const KernelRequest& request, const PlaneWindow& w, const IntegerProduct& roles,
                    Kernel& kernel) {
  constexpr int64_t kPixels = 16;  // At a time.
  const IntegerEpilogue epilogue(request, w.filters);
  const int64_t stride = round_up(w.channels, 64);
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
  const int workers = workers_for(request, w);
  kernel.scratch_bytes = epilogue.terms_bytes() + stride * (1 + workers * kPixels * 4);
  kernel.run = [=, coding = ByteCoding(request, request.dtype(0), kNone, roles.x_zero),
                weigh = integer_kernels().weigh_taps](const KernelArgs& args) {
    epilogue.prepare(args);
    const ByteCode code = coding(args);
    auto* padding = reinterpret_cast<Byte*>(args.scratch + epilogue.terms_bytes());
    std::fill_n(padding, stride, code.zero_byte());
    parallel_parts(workers, [&](int worker) {
      std::int32_t* sums =
          reinterpret_cast<std::int32_t*>(padding + stride) + worker * kPixels * stride;
      const Range all = piece(w.pixels(), kPixels, worker, workers);
      for (int64_t first = all.begin; first < all.end; first += kPixels) {
        const Range pixels{first, std::min(first + kPixels, all.end)};
        std::int32_t* next = sums;
        for_each_window(w, args.in<Byte>(0), pixels, padding, [&](const Byte* const* taps) {
          weigh(taps, w.taps(), code, weights->data(), stride, std::exchange(next, next + stride),
                w.channels);
        });
        epilogue.finish(args, sums, stride, pixels, {0, w.channels});
      }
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
  if (groups > 1 && groups == w.channels && groups == w.filters && w.taps() <= kMostIntegerTaps) {
    plan_depthwise(request, w, roles, kernel);
  } else {
    plan_dense(request, w, roles, kernel);
  }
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

}  // namespace

void add_integer_window_kernels(KernelRegistry& registry) {
  const std::string ops = strf("ConvInteger QLinearConv {}", fused::kIntegerConv);
  registry.add(ops, "highway.int8_winograd", [](const KernelRequest& request) {
    return prepare_conv(request, plan_integer_winograd);
  });
  registry.add(ops, "highway.int8_conv",
               [](const KernelRequest& request) { return prepare_conv(request, plan_direct); });
  registry.add("MaxPool", "highway.int8_pool", prepare_integer_pool);
}

}  // namespace opscope
