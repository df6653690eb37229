// Convolution and pooling, channels-last.
#include "graph/ops/definitions.h"
#include "kernels/batch_norm.h"
#include "kernels/cuda/products.h"
#include "kernels/weight_cache.h"

namespace opscope::cuda {
namespace {

/// What every kernel here starts from.
struct Setup {
  Kernel kernel;
  Window3 window;
  std::optional<std::string> refusal;

  Setup(const KernelRequest& request, const Window& w) : refusal(not_floats(request)) {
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

/// Constant filters on the device: scaled, arranged by `arrange` and rounded to `dtype`.
template <class Arrange>
std::shared_ptr<const void> stored_filters(const KernelRequest& request, const std::string& form,
                                           DType dtype, const Arrange& arrange) {
  Gpu& gpu = gpu_of(request);
  const auto stored = cached_weights(
      strf("{} filters {} on {}", dtype, form, gpu.name()), filter_sources(request), [&] {
        KernelRequest wide = request;
        wide.inputs[1].dtype = DType::kFloat32;
        const auto [filters, strides] = arrange(scaled_filters(wide));
        return store_as(Strided::of(filters), strides, &gpu, dtype);
      });
  return {stored, stored->get()};
}

std::shared_ptr<const void> filters_with(const KernelRequest& request, const Strides& strides,
                                         DType dtype) {
  return stored_filters(request, to_string(strides), dtype,
                        [&](const Tensor& filters) { return std::pair(filters, strides); });
}

/// The taps, and then the first two axes in this order.
Strides taps_first(const Shape& shape, int outer, int inner) {
  std::vector<int> order;
  for (int axis = 2; axis < rank_of(shape); ++axis) order.push_back(axis);
  order.insert(order.end(), {outer, inner});
  return strides_in_order(shape, order);
}

constexpr int64_t kMostUnfolded = 64 << 20;

// Without tensor cores, cuDNN transposes channels-last tensors and filters on every call, and never
// splits a long sum among blocks. With them, it pads an image's three channels on every call.
// cuBLASLt on unfolded windows does better at both.
KernelOrReason prepare_product_conv(const KernelRequest& request) {
  if (groups_of(request) != 1 || !request.inputs[1].constant) return kNotItsKind;
  Setup setup(request, conv_window(request));
  if (setup.refusal) return *setup.refusal;
  if (request.rank(0) > 4) return decline("needs at most 2 spatial axes");
  Gpu& gpu = gpu_of(request);
  const DType factors = gpu.product_dtype(request.dtype(0));
  const Window3& w = setup.window;
  const Shape& shape = request.shape(1);
  const int64_t filters = shape[0];
  const int64_t pixels = element_count(request.output_shape()) / filters;
  const int64_t depth = element_count(shape) / filters;
  bool as_it_lies = depth == w.channels;
  for (const int axis : {1, 2})
    as_it_lies &= w.strides[axis] == 1 && w.pads_begin[axis] == 0 && w.pads_end[axis] == 0;
  const bool by_planes = !as_it_lies && w.channels % kLanes != 0;
  const bool on_tensor_cores = is_half(factors) || gpu.precision() == Precision::kTf32;
  if (on_tensor_cores && !as_it_lies && w.channels >= kLanes && !request.chosen) return kNotItsKind;
  const int64_t width = as_it_lies ? depth : round_up(depth, kLanes);
  if (!as_it_lies && pixels * width * static_cast<int64_t>(size_of(factors)) > 4 * kMostUnfolded)
    return decline("would need over 256 MiB for the windows");

  const WeightLayout layout(filters, width, factors);
  const DType result = narrowest(request);
  LibraryProduct product{
      blas_call(gpu,
                {filters, pixels, width, 1, layout.matrix, {false, width}, 1, factors, result}),
      filters, factors, result};
  product.weights = stored_filters(
      request, strf("as rows {} {}", width, by_planes), factors, [&](const Tensor& from) {
        const Tensor rows(DType::kFloat32, {filters, width});
        Strides to = by_planes ? row_major(shape) : channels_last(shape);
        to[0] = width;
        StridedCopy(sizeof(float), shape, row_major(shape), to)(from.raw_data(), rows.raw_data());
        return std::pair(rows, layout.strides);
      });
  Kernel& kernel = setup.kernel;
  const Port x = input_port(kernel, request, 0, as_it_lies ? std::optional(factors) : std::nullopt);
  if (!as_it_lies) {
    const Shape& input = request.shape(0);
    if (by_planes)
      kernel.input(0).strides = strides_in_order(input, memory_order(input, request.strides(0)));
    Strides strides = kernel.input(0).strides.value_or(Strides{});
    if (strides.size() == 3) strides.insert(strides.begin() + 2, 0);
    Unfold unfold{pixels * width / kLanes, w, static_cast<int>(width), by_planes};
    std::copy(strides.begin(), strides.end(), unfold.strides);
    const std::size_t rows =
        add_scratch(kernel, pixels * width * static_cast<int64_t>(size_of(factors)));
    product.before = [=, &gpu](const KernelArgs& args, Operands& operands) {
      Unfold bound = unfold;
      bound.x = x.of(args);
      bound.y = {operands.x = args.scratch + rows, factors};
      gpu.launch(bound);
    };
  }
  return finish_product(kernel, request, product);
}

KernelOrReason prepare_depthwise(const KernelRequest& request) {
  const int64_t channels = request.shape(0)[1];
  if (groups_of(request) != channels || request.shape(1)[0] != channels || channels == 1)
    return kNotItsKind;
  Setup setup(request, conv_window(request));
  if (setup.refusal) return *setup.refusal;
  if (request.rank(0) > 4 || channels % kLanes != 0 || !request.inputs[1].constant)
    return decline("needs constant filters, at most 2 spatial axes and a multiple of 8 channels");
  Kernel& kernel = setup.kernel;
  const DType factors = gpu_of(request).product_dtype(request.dtype(0));
  const Port x = input_port(kernel, request, 0, factors);
  const auto weights = filters_with(request, taps_first(request.shape(1), 1, 0), factors);
  kernel.input(1).packed = kernel.input(fused::kScale).packed = true;
  const EpiloguePlan epilogue(kernel, request, narrowest(request), {});
  return launching(kernel, request,
                   Depthwise{element_count(request.output_shape()) / kLanes, setup.window},
                   [=](Depthwise& conv, const KernelArgs& args) {
                     conv.x = x.of(args);
                     conv.weights = weights.get();
                     conv.epilogue = epilogue.with(args);
                   });
}

KernelOrReason prepare_library_conv(const KernelRequest& request) {
  Setup setup(request, conv_window(request));
  setup.expect_suits_cudnn(request);
  if (setup.refusal) return *setup.refusal;
  if (request.shape(1)[1] == 1 && groups_of(request) > 1)
    return decline("leaves depthwise filters to the direct kernel");
  Gpu& gpu = gpu_of(request);
  const ConvProblem bare{setup.window, static_cast<int>(request.shape(1)[0]), groups_of(request),
                         gpu.product_dtype(request.dtype(0))};
  LibraryProduct product{[&gpu, bare](const Extras& extras) {
                           ConvProblem asked = bare;
                           asked.extras = extras;
                           return gpu.prepare(asked);
                         },
                         bare.filters, bare.dtype, bare.dtype};
  const Strides strides = channels_last(request.shape(1));
  setup.kernel.input(0).dtype = bare.dtype;
  setup.kernel.input(1) = {.strides = strides, .dtype = bare.dtype};
  if (request.inputs[1].constant) product.weights = filters_with(request, strides, bare.dtype);
  return finish_product(setup.kernel, request, product);
}

/// A product gives each input pixel's part in every tap, and those are then summed.
KernelOrReason prepare_product_transposed(const KernelRequest& request) {
  Setup setup(request, transposed_window(request));
  if (setup.refusal) return *setup.refusal;
  if (groups_of(request) != 1) return decline("needs one group");
  const Shape& shape = request.shape(1);
  const int64_t pixels = element_count(request.shape(0)) / shape[0];
  const int64_t width = element_count(shape) / shape[0];
  if (pixels * width > kMostUnfolded) return decline("would need over 256 MiB for the windows");
  Gpu& gpu = gpu_of(request);
  const DType factors = gpu.product_dtype(request.dtype(0));
  const std::optional<LibraryCall> call = gpu.prepare(
      BlasProblem{width, pixels, shape[0], 1, {false, width}, {false, shape[0]}, 1, factors});
  if (!call) return kNotInLibrary;
  Kernel& kernel = setup.kernel;
  kernel.input(0).dtype = kernel.multiplies = factors;
  kernel.input(1) = {.strides = channels_last(shape), .dtype = factors};
  const std::size_t workspace = add_scratch(kernel, static_cast<int64_t>(call->workspace_bytes));
  const std::size_t columns = add_scratch(kernel, 4 * pixels * width);
  const EpiloguePlan epilogue(kernel, request, narrowest(request), {});
  return launching(
      kernel, request,
      Fold{element_count(request.output_shape()), setup.window, static_cast<int>(shape[1])},
      [=, multiply = call->run](Fold& fold, const KernelArgs& args) {
        multiply({args.inputs[0], args.inputs[1], nullptr, nullptr, args.scratch + columns,
                  args.scratch + workspace});
        fold.columns = reinterpret_cast<const float*>(args.scratch + columns);
        fold.epilogue = epilogue.with(args);
      });
}

KernelOrReason prepare_direct_conv(const KernelRequest& request) {
  const bool transposed = request.op == "ConvTranspose";
  Setup setup(request, transposed ? transposed_window(request) : conv_window(request));
  if (setup.refusal) return *setup.refusal;
  Kernel& kernel = setup.kernel;
  kernel.input(1).strides = taps_first(request.shape(1), transposed ? 0 : 1, transposed ? 1 : 0);
  const std::array ports{input_port(kernel, request, 0), input_port(kernel, request, 1),
                         input_port(kernel, request, fused::kScale)};
  const EpiloguePlan epilogue(kernel, request, narrowest(request), {});
  const Shape& shape = request.output_shape();
  return launching(kernel, request,
                   DirectConv{element_count(shape), setup.window, static_cast<int>(shape[1]),
                              groups_of(request), transposed},
                   [=](DirectConv& conv, const KernelArgs& args) {
                     conv.x = ports[0].of(args);
                     conv.weights = ports[1].of(args);
                     conv.scale = ports[2].of(args);
                     conv.epilogue = epilogue.with(args);
                   });
}

KernelOrReason prepare_pool(const KernelRequest& request) {
  const Setup setup(request, pool_window(request));
  if (setup.refusal) return *setup.refusal;
  const Pool::Mode mode = request.op == "MaxPool"                     ? Pool::kMax
                          : request.attrs().flag("count_include_pad") ? Pool::kAverageWithPadding
                                                                      : Pool::kAverage;
  const bool packs = setup.window.channels % kLanes == 0;
  const int64_t count = element_count(request.output_shape()) / (packs ? kLanes : 1);
  return launching(setup.kernel, request, Pool{count, packs, setup.window, mode},
                   promoted(request));
}

}  // namespace

void add_window_kernels(KernelRegistry& registry) {
  registry.add(kConvOps, "cublaslt.conv", prepare_product_conv);
  registry.add(kConvOps, "cuda.depthwise", prepare_depthwise);
  registry.add(kConvOps, "cudnn.conv", prepare_library_conv);
  registry.add("ConvTranspose", "cublaslt.conv", prepare_product_transposed);
  registry.add(strf("{} ConvTranspose", kConvOps), "cuda.conv", prepare_direct_conv);
  registry.add("MaxPool AveragePool", "cuda.pool", prepare_pool);
}

}  // namespace opscope::cuda
