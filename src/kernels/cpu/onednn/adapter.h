// What the kernels need of oneDNN, the same for its versions 2 and 3.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "graph/ops/definitions.h"
#include "kernels/unary.h"

namespace opscope::onednn {

using Desc = dnnl::memory::desc;

const dnnl::engine& engine();

Desc describe(const Shape& shape, const Strides& strides);
Desc describe_channels_last(const Shape& shape);

/// Tells weight layouts apart.
std::string layout_key(const Desc& desc);

/// Primitives take their scratch from the plan.
dnnl::primitive_attr attributes(bool adds_to_output = false, const Unary& clip = {});

/// `weights` may leave its layout open, and `bias` may be empty.
dnnl::convolution_forward::primitive_desc convolution(const Desc& source, const Desc& weights,
                                                      const Desc& bias, const Desc& destination,
                                                      const Window& window,
                                                      const dnnl::primitive_attr& attributes);

dnnl::pooling_forward::primitive_desc pooling(dnnl::algorithm algorithm, const Desc& source,
                                              const Desc& destination, const Window& window);

/// A primitive with its arguments described once, so that a call only sets pointers.
class Call {
 public:
  Call(const dnnl::primitive_desc& description, const std::vector<int>& arguments);

  std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// One pointer for each of the constructor's arguments.
  void operator()(std::initializer_list<const void*> pointers, void* scratch) const;

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
  std::size_t scratch_bytes_;
};

}  // namespace opscope::onednn
