// What the GPU's kernels share as they are prepared.
//
// Our kernels compute in float32, and read each input in whichever dtype it lies. A float32 result
// may be stored in the 16 bits of the executor's precision: `narrowest` and `promoted` say when.
#pragma once

#include <array>

#include "kernels/cuda/gpu.h"
#include "runtime/strided_loop.h"

namespace opscope::cuda {

void add_elementwise_kernels(KernelRegistry& registry);
void add_data_kernels(KernelRegistry& registry);
void add_row_kernels(KernelRegistry& registry);
void add_norm_kernels(KernelRegistry& registry);
void add_ranking_kernels(KernelRegistry& registry);
void add_layer_kernels(KernelRegistry& registry);
void add_matmul_kernels(KernelRegistry& registry);
void add_window_kernels(KernelRegistry& registry);
void add_resize_kernels(KernelRegistry& registry);
void add_block_kernels(KernelRegistry& registry);
void add_attention_kernels(KernelRegistry& registry);
void add_decoder_kernels(KernelRegistry& registry);

inline Gpu& gpu_of(const KernelRequest& request) { return static_cast<Gpu&>(*request.device); }

inline constexpr const char* kTooManyAxes = "has more than 8 axes that do not merge";
inline constexpr const char* kNotInLibrary = "the library has no kernel for it";

// What `Floats` and `Integers` hold.
inline constexpr DTypeSet kDeviceFloats =
    only(DType::kFloat32) | only(DType::kFloat16) | only(DType::kBFloat16);
inline constexpr DTypeSet kDeviceIntegers = only(DType::kBool) | kQuantized | only(DType::kInt64);

/// The reason to decline unless input 0 is of such floats, no other floats are of another kind, and
/// no tensor is empty.
std::optional<std::string> not_floats(const KernelRequest& request);

/// For the result of a product or a norm: 16 bits, if the precision has them.
DType narrowest(const KernelRequest& request);

/// For other results: those 16 bits only if every computed input lies in them, and every constant
/// fits them. So masks, positions and statistics stay float32.
DType promoted(const KernelRequest& request);

/// One of a step's inputs or outputs, as a kernel has asked for it.
struct Port {
  int index = kNone;  ///< kNone for one that is omitted.
  DType dtype = DType::kFloat32;
  bool is_output = false;

  template <class Data = Floats>
  Data of(const KernelArgs& args) const {
    return {index == kNone ? nullptr : (is_output ? args.outputs : args.inputs)[index], dtype};
  }
};

/// In this dtype, or else as it lies.
Port input_port(Kernel& kernel, const KernelRequest& request, int input,
                std::optional<DType> dtype = {});
Port output_port(Kernel& kernel, const KernelRequest& request, DType dtype, int output = 0);

/// Adds to the kernel's scratch space, and returns where the new part starts.
std::size_t add_scratch(Kernel& kernel, int64_t bytes);

/// A table on the device, which plans share.
std::shared_ptr<const void> table_on(Gpu& gpu, const Tensor& table);

/// False if it has too many axes. Strides that are left empty are zeros.
template <int N>
bool fill_walk(Walk<N>& walk, const Shape& shape, std::array<Strides, std::size_t{N}> strides,
               const std::vector<int>& order = {}) {
  for (Strides& each : strides) each.resize(shape.size());
  const StridedLoop<N> loop(shape, strides, order);
  auto axes = loop.outer();
  axes.push_back(loop.row());
  if (std::ssize(axes) > kMaxRank) return false;
  for (walk.rank = 0; !axes.empty(); axes.pop_back(), ++walk.rank) {
    walk.sizes[walk.rank] = axes.back().size;
    std::copy(axes.back().strides.begin(), axes.back().strides.end(), walk.strides[walk.rank]);
  }
  return true;
}

/// Whether one of a walk's tensors can be taken in aligned runs of `lanes` along the first axis.
template <int N>
bool has_runs(const Walk<N>& walk, int k, const void* data, int lanes) {
  bool runs = walk.sizes[0] % lanes == 0 && walk.strides[0][k] == 1 &&
              reinterpret_cast<std::uintptr_t>(data) % kLibraryAlignment == 0;
  for (int axis = 1; axis < walk.rank; ++axis) runs &= walk.strides[axis][k] % lanes == 0;
  return runs;
}

/// Launches a chain whose pointers are set, in packs if it can.
void launch_chain(Gpu& gpu, Chain chain);

/// Has the kernel read an input with the strides that it has, and returns those as broadcast to
/// `shape`.
Strides read_as_is(Kernel& kernel, const KernelRequest& request, int input, const Shape& shape);

/// Makes the kernel launch `body`, once `bind(body, args)` has given a copy of it its pointers.
template <class T, class Bind>
Kernel launching(Kernel kernel, const KernelRequest& request, const T& body, const Bind& bind) {
  kernel.run = [&gpu = gpu_of(request), body, bind](const KernelArgs& args) {
    T bound = body;
    bind(bound, args);
    if constexpr (std::is_same_v<T, Chain>) {
      launch_chain(gpu, bound);
    } else {
      gpu.launch(bound);
    }
  };
  return kernel;
}

/// The same for a body that has just `x` and `y`, for input 0 and the output.
template <class T>
Kernel launching(Kernel kernel, const KernelRequest& request, const T& body, DType result) {
  const Port x = input_port(kernel, request, 0);
  const Port y = output_port(kernel, request, result);
  return launching(std::move(kernel), request, body, [x, y](T& bound, const KernelArgs& args) {
    bound.x = x.of<decltype(bound.x)>(args);
    bound.y = y.of<decltype(bound.y)>(args);
  });
}

}  // namespace opscope::cuda
