// Convolution and pooling, channels-last.
#include "graph/ops/definitions.h"
#include "kernels/batch_norm.h"
#include "kernels/cuda/planning.h"
#include "kernels/weight_cache.h"

namespace opscope::cuda {
namespace {

/// What every kernel here starts from.
struct Setup {
  Kernel kernel;
  Window3 window;
  std::optional<std::string> refusal;

  Setup(const KernelRequest& request, const Window& w) : refusal(not_plain_float(request)) {
    if (w.rank() > 3) refusal = "needs at most 3 spatial axes";
    if (request.outputs.size() > 1) refusal = "gives no indices";
    for (const Shape* shape : {&request.shape(0), &request.output_shape()}) {
      if (element_count(*shape) > INT32_MAX / 2) refusal = "needs tensors of under 2^30 elements";
    }
    if (refusal) return;
    kernel.input(0).strides = channels_last(request.shape(0));
    kernel.input(fused::kResidual).strides = kernel.output_strides =
        channels_last(request.output_shape());
    window.batch = static_cast<int>(request.shape(0)[0]);
    window.channels = static_cast<int>(request.shape(0)[1]);
    const auto fill = [](int (&to)[3], const Ints& from) {
      std::copy_backward(from.begin(), from.end(), to + 3);
    };
    fill(window.input, w.input);
    fill(window.output, w.output);
    fill(window.kernel, w.kernel);
    fill(window.strides, w.strides);
    fill(window.dilations, w.dilations);
    fill(window.pads_begin, w.pads_begin);
    fill(window.pads_end, w.pads_end);
  }

  /// cuDNN pads both ends of an axis alike, and must arrive at the same output size by that.
  void expect_suits_cudnn(const KernelRequest& request) {
    if (request.rank(0) > 4) refusal = "needs at most 2 spatial axes";
    for (int axis = 1; axis < 3 && !refusal; ++axis) {
      const int64_t room = window.input[axis] + 2 * int64_t{window.pads_begin[axis]} -
                           int64_t{window.kernel[axis] - 1} * window.dilations[axis] - 1;
      if (window.pads_begin[axis] != window.pads_end[axis] || room < 0 ||
          room / window.strides[axis] + 1 != window.output[axis]) {
        refusal = "needs equal padding at both ends";
      }
    }
  }
};

int groups_of(const KernelRequest& request) {
  return static_cast<int>(request.attrs().integer("group"));
}

/// Has the kernel take its filters with these strides, already scaled and rounded if constant.
KernelOrReason finish_conv(Kernel kernel, const KernelRequest& request, LibraryProduct product,
                           const Strides& strides) {
  Gpu& gpu = gpu_of(request);
  kernel.input(1).strides = strides;
  if (request.inputs[1].constant) {
    const auto stored = cached_weights(
        strf("{} filters {} on {}", gpu.product_dtype(), strides, gpu.name()),
        filter_sources(request), [&] {
          return store_as(Strided::of(scaled_filters(request)), strides, &gpu, gpu.product_dtype());
        });
    product.weights = {stored, stored->get()};
  }
  return finish_product(std::move(kernel), request, product);
}

/// [tap, channel in its group, filter].
Strides filters_last(const Shape& shape) {
  std::vector<int> order;
  for (int axis = 2; axis < rank_of(shape); ++axis) order.push_back(axis);
  order.insert(order.end(), {1, 0});
  return strides_in_order(shape, order);
}

// Without tensor cores, cuDNN transposes channels-last tensors and filters on every call, and never
// splits a long sum among blocks. cuBLASLt on unfolded windows does better.
KernelOrReason prepare_product_conv(const KernelRequest& request) {
  constexpr int64_t kMostUnfolded = 64 << 20;
  Gpu& gpu = gpu_of(request);
  if (gpu.precision() != Precision::kFp32 || groups_of(request) != 1) return kNotItsKind;
  const Setup setup(request, conv_window(request));
  if (setup.refusal) return *setup.refusal;
  if (request.rank(0) > 4) return decline("needs at most 2 spatial axes");
  const Window3& w = setup.window;
  const int64_t filters = request.shape(1)[0];
  const int64_t pixels = element_count(request.output_shape()) / filters;
  const int64_t depth = element_count(request.shape(1)) / filters;
  bool as_it_lies = depth == w.channels;
  for (const int axis : {1, 2}) {
    as_it_lies &= w.strides[axis] == 1 && w.pads_begin[axis] == 0 && w.pads_end[axis] == 0;
  }
  const Unfold unfold{as_it_lies ? 0 : pixels * depth, w};
  if (unfold.count > kMostUnfolded) return decline("would need over 256 MiB for the windows");
  const auto prepare = [&gpu, unfold, filters, pixels, depth](const Extras& extras) {
    std::optional<LibraryCall> call = gpu.prepare(
        BlasProblem{filters, pixels, depth, 1, {false, filters}, {false, depth}, 1, extras});
    if (!call || unfold.count == 0) return call;
    const int64_t offset = round_up(static_cast<int64_t>(call->workspace_bytes), kDeviceAlignment);
    call->workspace_bytes = offset + unfold.count * sizeof(float);
    call->run = [&gpu, unfold, offset, multiply = call->run](Operands operands) {
      auto* rows = reinterpret_cast<float*>(static_cast<std::byte*>(operands.workspace) + offset);
      gpu.launch(Unfold{unfold.count, unfold.window, static_cast<const float*>(operands.x), rows});
      operands.x = rows;
      multiply(operands);
    };
    return call;
  };
  return finish_conv(setup.kernel, request, {prepare, filters}, filters_last(request.shape(1)));
}

KernelOrReason prepare_library_conv(const KernelRequest& request) {
  Setup setup(request, conv_window(request));
  setup.expect_suits_cudnn(request);
  if (setup.refusal) return *setup.refusal;
  if (request.shape(1)[1] == 1 && groups_of(request) > 1)
    return decline("leaves depthwise filters to the direct kernel");
  Gpu& gpu = gpu_of(request);
  const ConvProblem bare{
      setup.window, static_cast<int>(request.shape(1)[0]), groups_of(request), {}};
  const LibraryProduct product{
      [&gpu, bare](const Extras& extras) {
        return gpu.prepare(ConvProblem{bare.window, bare.filters, bare.groups, extras});
      },
      bare.filters, gpu.product_dtype()};
  return finish_conv(setup.kernel, request, product, channels_last(request.shape(1)));
}

KernelOrReason prepare_direct_conv(const KernelRequest& request) {
  Setup setup(request, conv_window(request));
  if (setup.refusal) return *setup.refusal;
  setup.kernel.input(1).strides = filters_last(request.shape(1));
  DirectConv body;
  body.count = element_count(request.output_shape());
  body.window = setup.window;
  body.filters = static_cast<int>(request.shape(1)[0]);
  body.groups = groups_of(request);
  return launching(setup.kernel, request, body,
                   [rest = EpiloguePlan(request, body.filters),
                    scaled = request.has(fused::kScale)](DirectConv& conv, const KernelArgs& args) {
                     conv.x = args.in(0);
                     conv.weights = args.in(1);
                     conv.scale = scaled ? args.in(fused::kScale) : nullptr;
                     conv.epilogue = rest.with(args);
                     conv.y = args.out();
                   });
}

Pool::Mode mode_of(const KernelRequest& request) {
  if (request.op == "MaxPool") return Pool::kMax;
  return request.attrs().flag("count_include_pad") ? Pool::kAverageWithPadding : Pool::kAverage;
}

KernelOrReason prepare_library_pool(const KernelRequest& request) {
  Setup setup(request, pool_window(request));
  setup.expect_suits_cudnn(request);
  if (setup.refusal) return *setup.refusal;
  const Window3& w = setup.window;
  if (w.dilations[1] != 1 || w.dilations[2] != 1 || w.pads_begin[1] >= w.kernel[1] ||
      w.pads_begin[2] >= w.kernel[2]) {
    return decline("needs no dilation, and padding narrower than the window");
  }
  const std::optional<LibraryCall> call = gpu_of(request).prepare(PoolProblem{w, mode_of(request)});
  if (!call) return decline("the library has no kernel for it");
  setup.kernel.run = [run = call->run](const KernelArgs& args) {
    run({.x = args.inputs[0], .y = args.outputs[0]});
  };
  return setup.kernel;
}

KernelOrReason prepare_direct_pool(const KernelRequest& request) {
  const Setup setup(request, pool_window(request));
  if (setup.refusal) return *setup.refusal;
  return launching(setup.kernel, request,
                   Pool{element_count(request.output_shape()), setup.window, mode_of(request)},
                   [](Pool& pool, const KernelArgs& args) {
                     pool.x = args.in(0);
                     pool.y = args.out();
                   });
}

}  // namespace

void add_window_kernels(KernelRegistry& registry) {
  registry.add(kConvOps, "cublaslt.conv", prepare_product_conv);
  registry.add(kConvOps, "cudnn.conv", prepare_library_conv);
  registry.add(kConvOps, "cuda.conv", prepare_direct_conv);
  registry.add("MaxPool AveragePool", "cudnn.pool", prepare_library_pool);
  registry.add("MaxPool AveragePool", "cuda.pool", prepare_direct_pool);
}

}  // namespace opscope::cuda
