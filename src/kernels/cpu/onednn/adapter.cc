#include "kernels/cpu/onednn/adapter.h"

#include <cmath>

#include "runtime/text.h"

namespace opscope::onednn {
namespace {

constexpr auto kInference = dnnl::prop_kind::forward_inference;

/// oneDNN counts the gaps in a window, so that 0 means no dilation.
Ints gaps(const Window& window) {
  Ints result = window.dilations;
  for (int64_t& dilation : result) --dilation;
  return result;
}

void append_activation(dnnl::post_ops& ops, dnnl::algorithm algorithm, float alpha, float beta) {
#if DNNL_VERSION_MAJOR >= 3
  ops.append_eltwise(algorithm, alpha, beta);
#else
  ops.append_eltwise(1, algorithm, alpha, beta);
#endif
}

}  // namespace

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Desc describe(const Shape& shape, const Strides& strides) {
  return {shape, dnnl::memory::data_type::f32, strides};
}

Desc describe_channels_last(const Shape& shape) { return describe(shape, channels_last(shape)); }

std::string layout_key(const Desc& desc) {
#if DNNL_VERSION_MAJOR >= 3
  return strf("{} {} {} {}", desc.get_padded_dims(), desc.get_strides(), desc.get_inner_blks(),
              desc.get_inner_idxs());
#else
  const dnnl_blocking_desc_t& blocks = desc.data.format_desc.blocking;
  const auto list = [](const dnnl_dim_t* values, int count) {
    return Ints(values, values + count);
  };
  return strf("{} {} {} {}", list(desc.data.padded_dims, desc.data.ndims),
              list(blocks.strides, desc.data.ndims), list(blocks.inner_blks, blocks.inner_nblks),
              list(blocks.inner_idxs, blocks.inner_nblks));
#endif
}

dnnl::primitive_attr attributes(bool adds_to_output, const Unary& clip) {
  dnnl::post_ops ops;
  if (adds_to_output) ops.append_sum();
  if (clip.kind == Unary::kClip && clip.alpha == 0 && clip.beta == INFINITY) {
    append_activation(ops, dnnl::algorithm::eltwise_relu, 0, 0);
  } else if (clip.kind == Unary::kClip) {
    append_activation(ops, dnnl::algorithm::eltwise_clip, clip.alpha, clip.beta);
  }
  dnnl::primitive_attr result;
  result.set_post_ops(ops);
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

dnnl::convolution_forward::primitive_desc convolution(const Desc& source, const Desc& weights,
                                                      const Desc& bias, const Desc& destination,
                                                      const Window& window,
                                                      const dnnl::primitive_attr& attributes) {
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
#if DNNL_VERSION_MAJOR >= 3
  return {engine(),        kInference,
          kDirect,         source,
          weights,         bias,
          destination,     window.strides,
          gaps(window),    window.pads_begin,
          window.pads_end, attributes};
#else
  const dnnl::convolution_forward::desc desc(kInference, kDirect, source, weights, bias,
                                             destination, window.strides, gaps(window),
                                             window.pads_begin, window.pads_end);
  return {desc, attributes, engine()};
#endif
}

dnnl::pooling_forward::primitive_desc pooling(dnnl::algorithm algorithm, const Desc& source,
                                              const Desc& destination, const Window& window) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine(),          kInference,      algorithm,     source,
          destination,       window.strides,  window.kernel, gaps(window),
          window.pads_begin, window.pads_end, attributes()};
#else
  const dnnl::pooling_forward::desc desc(kInference, algorithm, source, destination, window.strides,
                                         window.kernel, window.pads_begin, window.pads_end);
  return {desc, attributes(), engine()};
#endif
}

Call::Call(const dnnl::primitive_desc& description, const std::vector<int>& arguments)
    : primitive_(description),
      stream_(engine()),
      scratch_bytes_(description.scratchpad_desc().get_size()) {
  const auto add = [&](int argument) {
    const Desc desc = description.query_md(dnnl::query::exec_arg_md, argument);
    memories_.emplace_back(desc, engine(), nullptr);
    if (desc.get_size() > 0) arguments_.push_back({argument, memories_.back().get()});
  };
  for (const int argument : arguments) add(argument);
  add(DNNL_ARG_SCRATCHPAD);
}

void Call::operator()(std::initializer_list<const void*> pointers, void* scratch) const {
  auto memory = memories_.begin();
  for (const void* pointer : pointers) (memory++)->set_data_handle(const_cast<void*>(pointer));
  memory->set_data_handle(scratch);
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()),
                             arguments_.data()),
      "oneDNN could not run a primitive");
}

}  // namespace opscope::onednn
