// Reference kernels: slow, obvious, for every dtype, and on row-major tensors. Floats are worked in
// float64 and rounded once.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/kernel.h"
#include "runtime/elements.h"

namespace opscope {

/// A row-major tensor that belongs to someone else.
struct Elements {
  DType dtype;
  const Shape& shape;
  void* data;

  int64_t count() const { return element_count(shape); }

  template <class T = double>
  T get(int64_t index) const {
    return load_element<T>(dtype, data, index);
  }
  template <class T>
  void set(int64_t index, T value) const {
    store_element(dtype, data, index, value);
  }

  /// Copies `length` elements of the same dtype.
  void copy(int64_t to, const Elements& source, int64_t from, int64_t length = 1) const;

  template <class T = double>
  std::vector<T> all() const {
    std::vector<T> values(count());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = get<T>(i);
    return values;
  }

  /// The strides that read it as if broadcast to `target`.
  Strides strides_as(const Shape& target) const {
    return broadcast_strides(shape, row_major(shape), target);
  }

  Tensor borrowed() const { return Tensor::borrow(dtype, shape, data); }
};

/// One call of a reference kernel.
struct ReferenceCall {
  const KernelRequest& op;
  const KernelArgs& args;

  AttributeReader attrs() const { return op.attrs(); }
  Elements in(int index) const { return {op.dtype(index), op.shape(index), args.inputs[index]}; }
  Elements out(int index = 0) const {
    return {op.outputs[index].dtype, op.outputs[index].shape, args.outputs[index]};
  }
};

using ReferenceKernel = std::function<void(const ReferenceCall&)>;
using ReferenceKernels = std::map<std::string, ReferenceKernel>;

void add_elementwise_references(ReferenceKernels& kernels);
void add_data_references(ReferenceKernels& kernels);
void add_linear_references(ReferenceKernels& kernels);
void add_window_references(ReferenceKernels& kernels);
void add_reduction_references(ReferenceKernels& kernels);
void add_control_flow_references(ReferenceKernels& kernels);
void add_checkpoint_references(ReferenceKernels& kernels);
void add_indexing_references(ReferenceKernels& kernels);
void add_sampling_references(ReferenceKernels& kernels);
void add_signal_references(ReferenceKernels& kernels);
void add_recurrent_references(ReferenceKernels& kernels);
void add_microsoft_references(ReferenceKernels& kernels);
void add_decoder_references(ReferenceKernels& kernels);
void add_quantized_references(ReferenceKernels& kernels);
void add_fixed_point_references(ReferenceKernels& kernels);
void add_tflite_references(ReferenceKernels& kernels);
void add_random_references(ReferenceKernels& kernels);
void add_packed_references(ReferenceKernels& kernels);

void run_custom_op(const ReferenceCall& call);

/// Runs any single node that is not a view.
void run_reference(const ReferenceCall& call);

/// For such a node, or for a copy.
Kernel prepare_reference(KernelRequest request);

/// Steps a position to the next in row-major order.
inline void advance(Ints& position, const Shape& shape) {
  for (int axis = rank_of(shape) - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) {
    position[axis] = 0;
  }
}

/// Integer arithmetic wraps, as on every device, and is not undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

/// Holds the sum of any tensor's integers.
__extension__ using WideSum = __int128;

/// What `register_op` adds.
OpDef definition_of(CustomOp op);

}  // namespace opscope
