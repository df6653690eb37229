// Element-wise float ops. The output keeps its inputs' order in memory, whatever that is.
#include "kernels/elementwise.h"
#include "kernels/batch_norm.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/rows/long_rows.h"
#include "kernels/cpu/simd/simd.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

KernelOrReason prepare_unary(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const std::optional<Unary> known = unary_of(request);
  if (!known) return decline("needs constant bounds, or an exponent of 2 or 3");
  Kernel kernel = following_input(request);
  kernel.run = [function = *known, count = element_count(request.shape(0)),
                unary = row_kernels().unary](const KernelArgs& args) {
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      unary(function, args.in(0) + begin, args.out() + begin, end - begin);
    });
  };
  return kernel;
}

/// Add, Sub and Mul of positions, lengths and the sums of quantized ops. T is unsigned, to wrap.
template <class T>
Kernel integer_arithmetic(const KernelRequest& request) {
  Kernel kernel;
  kernel.run = [multiplies = request.op == "Mul", sign = request.op == "Sub" ? ~T{} : T{1},
                loop = lay_out_binary(request, {0, 1}, kernel)](const KernelArgs& args) {
    loop.for_each([=, a = args.in<T>(0), b = args.in<T>(1), y = args.out<T>()](const auto& at) {
      y[at[2]] = multiplies ? a[at[0]] * b[at[1]] : a[at[0]] + sign * b[at[1]];
    });
  };
  return kernel;
}

KernelOrReason prepare_binary(const KernelRequest& request) {
  if (request.op == "Add" || request.op == "Sub" || request.op == "Mul") {
    if (request.dtype(0) == DType::kInt32) return integer_arithmetic<std::uint32_t>(request);
    if (request.dtype(0) == DType::kInt64) return integer_arithmetic<std::uint64_t>(request);
  }
  if (auto reason = not_plain_float(request)) return *reason;
  const std::optional<Binary> known = binary_of(request.op);
  if (!known || request.input_count() != 2) return decline("needs two inputs");
  Kernel kernel;
  kernel.run = [function = *known, loop = lay_out_binary(request, {0, 1}, kernel),
                binary = row_kernels().binary](const KernelArgs& args) {
    const auto& steps = loop.row().strides;
    for_long_rows(loop, args.in(0), args.in(1),
                  [&](const float* a, const float* b, int64_t at, int64_t length) {
                    binary(function, a, steps[0], b, steps[1], args.out() + at, length);
                  });
  };
  return kernel;
}

KernelOrReason prepare_batch_norm(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const std::optional<ChannelAffine> known = batch_norm_affine(request, nullptr);
  if (!known) return decline("needs constant statistics for each channel");
  Kernel kernel = following_input(request);
  for (int i = 1; i < request.input_count(); ++i) kernel.input(i).packed = true;
  const Shape& shape = request.shape(0);
  const std::vector<int> order = elementwise_order(request);
  Strides by_channel(shape.size());
  by_channel[1] = 1;
  kernel.run = [terms = *known, activation = request.activation, unary = row_kernels().unary,
                affine = row_kernels().affine,
                loop = StridedLoop<2>(shape, {strides_in_order(shape, order), by_channel}, order)](
                   const KernelArgs& args) {
    const auto* scale = reinterpret_cast<const float*>(terms.scale->data);
    const auto* shift = reinterpret_cast<const float*>(terms.shift->data);
    parallel_for(loop.count(), kElementsPerThread, [&](int64_t begin, int64_t end) {
      loop.for_rows(begin, end, [&](const auto& at, int64_t length) {
        affine(args.in(0) + at[0], scale + at[1], shift + at[1], loop.row().strides[1],
               args.out() + at[0], length);
        if (activation.kind != Unary::kIdentity)
          unary(activation, args.out() + at[0], args.out() + at[0], length);
      });
    });
  };
  return kernel;
}

}  // namespace

StridedLoop<3> lay_out_binary(const KernelRequest& request, std::array<int, 2> inputs,
                              Kernel& kernel) {
  const Shape& shape = request.output_shape();
  const std::vector<int> order = elementwise_order(request);
  const Strides output = strides_in_order(shape, order);
  kernel.variant = simd_target();
  kernel.output_strides = output;
  std::array<Strides, 3> strides{Strides{}, Strides{}, output};
  for (const int i : {0, 1}) {
    const Shape& own = request.shape(inputs[i]);
    Strides wanted = request.strides(inputs[i]);
    strides[i] = broadcast_strides(own, wanted, shape);
    const int64_t step = StridedLoop<1>(shape, {strides[i]}, order).row().strides[0];
    if (step != 0 && step != 1) {  // Ask for it in the output's order.
      Shape padded = own;
      padded.insert(padded.begin(), shape.size() - own.size(), 1);
      wanted = strides_in_order(padded, order);
      wanted.erase(wanted.begin(), wanted.end() - rank_of(own));
      strides[i] = broadcast_strides(own, wanted, shape);
    }
    kernel.input(inputs[i]) = {.strides = wanted, .in_place = true};
  }
  return {shape, strides, order};
}

Kernel following_input(const KernelRequest& request) {
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.output_strides = strides_in_order(request.shape(0), elementwise_order(request));
  kernel.input(0) = {.strides = kernel.output_strides, .in_place = true};
  return kernel;
}

void add_elementwise_kernels(KernelRegistry& registry) {
  registry.add(unary_ops(), "highway.unary", prepare_unary);
  registry.add(kBinaryOps, "highway.binary", prepare_binary);
  registry.add(strf("BatchNormalization {}", fused::kBatchNorm), "highway.affine",
               prepare_batch_norm);
}

}  // namespace opscope
