// Convolution and pooling through oneDNN, channels-last.
#include <cstring>

#include "kernels/batch_norm.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/onednn/adapter.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using onednn::Desc;

/// Reorders weights from one layout into another.
void reorder(const Desc& from, const void* source, const Desc& to, void* destination) {
  dnnl::memory input(from, onednn::engine(), const_cast<void*>(source));
  dnnl::memory output(to, onednn::engine(), destination);
  const dnnl::stream stream(onednn::engine());
  dnnl::reorder(input, output).execute(stream, input, output);
}

Kernel channels_last_kernel(const KernelRequest& request, const dnnl::primitive_desc& description) {
  Kernel kernel;
  kernel.variant = description.impl_info_str();
  kernel.input(0).strides = channels_last(request.shape(0));
  kernel.output_strides = channels_last(request.output_shape());
  return kernel;
}

Kernel make_conv(const KernelRequest& request) {
  Shape grouped = request.shape(1);
  if (const int64_t groups = request.attrs().integer("group"); groups > 1) {
    grouped[0] /= groups;
    grouped.insert(grouped.begin(), groups);
  }
  const bool has_bias = request.has(fused::kBias);
  const bool has_residual = request.has(fused::kResidual);
  const Unary activation = request.activation;
  const bool clips = activation.kind == Unary::kClip && activation.alpha <= activation.beta;
  const auto description = onednn::convolution(
      onednn::describe_channels_last(request.shape(0)),
      {grouped, dnnl::memory::data_type::f32, dnnl::memory::format_tag::any},
      has_bias ? onednn::describe(request.shape(fused::kBias), {1}) : Desc(),
      onednn::describe_channels_last(request.output_shape()), conv_window(request),
      onednn::attributes(has_residual, clips ? activation : Unary{}));
  const onednn::Call call(description,
                          {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST});

  const Desc plain = onednn::describe(grouped, row_major(grouped));
  const Desc blocked = description.weights_desc();
  std::shared_ptr<const Memory> packed;
  if (request.inputs[1].constant) {
    packed = cached_weights("onednn " + onednn::layout_key(blocked), filter_sources(request), [&] {
      Memory memory = allocate(blocked.get_size());
      reorder(plain, scaled_filters(request).raw_data(), blocked, memory.get());
      return memory;
    });
  }

  Kernel kernel = channels_last_kernel(request, description);
  kernel.input(1).packed = kernel.input(fused::kScale).packed = packed != nullptr;
  kernel.input(fused::kResidual) = {.strides = kernel.output_strides, .in_place = true};
  const std::size_t weights_at =
      round_up(static_cast<int64_t>(call.scratch_bytes()), kHostAlignment);
  kernel.scratch_bytes = weights_at + (packed ? 0 : blocked.get_size());
  kernel.run = [=, count = element_count(request.output_shape())](const KernelArgs& args) {
    if (!packed) reorder(plain, args.inputs[1], blocked, args.scratch + weights_at);
    if (has_residual && args.in(fused::kResidual) != args.out()) {
      std::memcpy(args.out(), args.in(fused::kResidual), count * sizeof(float));
    }
    call({args.inputs[0], packed ? packed->get() : args.scratch + weights_at,
          has_bias ? args.inputs[fused::kBias] : nullptr, args.outputs[0]},
         args.scratch);
    if (clips || activation.kind == Unary::kIdentity) return;
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      row_kernels().unary(activation, args.out() + begin, args.out() + begin, end - begin);
    });
  };
  return kernel;
}

KernelOrReason make_pool(const KernelRequest& request) {
  if (request.outputs.size() > 1) return decline("gives no indices");
  Window window = pool_window(request);
  const bool counts_padding = request.attrs().is_set("count_include_pad");
  for (int axis = 0; axis < window.rank(); ++axis) {
    // With ceil_mode, the last window may reach past the stated padding.
    const int64_t reach = (window.output[axis] - 1) * window.strides[axis] + window.kernel[axis] -
                          window.pads_begin[axis] - window.input[axis];
    if (window.dilations[axis] != 1) return decline("needs a window without dilation");
    if (reach > window.pads_end[axis] && counts_padding) {
      return decline("cannot count the padding with ceil_mode");
    }
    window.pads_end[axis] = std::max(window.pads_end[axis], reach);
    if (std::max(window.pads_begin[axis], reach) >= window.kernel[axis]) {
      return decline("needs padding narrower than the window");
    }
  }
  const auto description =
      onednn::pooling(request.op == "MaxPool" ? dnnl::algorithm::pooling_max
                      : counts_padding        ? dnnl::algorithm::pooling_avg_include_padding
                                              : dnnl::algorithm::pooling_avg_exclude_padding,
                      onednn::describe_channels_last(request.shape(0)),
                      onednn::describe_channels_last(request.output_shape()), window);
  const onednn::Call call(description, {DNNL_ARG_SRC, DNNL_ARG_DST});
  Kernel kernel = channels_last_kernel(request, description);
  kernel.scratch_bytes = call.scratch_bytes();
  kernel.run = [call](const KernelArgs& args) {
    call({args.inputs[0], args.outputs[0]}, args.scratch);
  };
  return kernel;
}

template <auto kMake>
KernelOrReason prepare(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  if (request.rank(0) > 5) return decline("needs at most 3 spatial axes");
  try {
    return kMake(request);
  } catch (const dnnl::error& error) {
    return decline("{}", std::string(error.what()));
  }
}

}  // namespace

void add_onednn_kernels(KernelRegistry& registry) {
  registry.add(kConvOps, "onednn.conv", prepare<make_conv>);
  registry.add("MaxPool AveragePool", "onednn.pool", prepare<make_pool>);
}

}  // namespace opscope
