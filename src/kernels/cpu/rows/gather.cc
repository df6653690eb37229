// Gather and Pad, for any dtype.
#include <cstring>

#include "graph/ops/definitions.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/indices.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// kBytes is each slice's size, or 0 for one that only `bytes` tells.
template <class Index, int64_t kBytes>
void gather(const KernelArgs& args, const AxisSplit& data, int64_t count, int64_t bytes) {
  const Index* indices = args.in<Index>(1);
  for (int64_t i = 0; i < count; ++i) checked_index(indices[i], data.size);
  parallel_for(data.outer * count, ceil_div(8 * kElementsPerThread, bytes + 16),
               [&](int64_t begin, int64_t end) {
                 const int64_t size = kBytes > 0 ? kBytes : bytes;
                 const char* from = args.in<char>(0) + begin / count * data.size * size;
                 char* to = args.out<char>() + begin * size;
                 for (int64_t i = begin % count; begin < end; ++begin, to += size) {
                   std::memcpy(to,
                               from + (indices[i] < 0 ? indices[i] + data.size : indices[i]) * size,
                               size);
                   if (++i < count) continue;
                   i = 0;
                   from += data.size * size;
                 }
               });
}

template <class Index>
auto gather_for(int64_t bytes) {
  return bytes == 4 ? gather<Index, 4> : bytes == 8 ? gather<Index, 8> : gather<Index, 0>;
}

/// One index, as takes Q, K or V from a transposed whole. The elements keep their order in memory.
Kernel one_slice(const KernelRequest& request) {
  const int axis = request.axis();
  const Shape& shape = request.output_shape();
  Strides from = request.strides(0);
  const auto step = from[axis] * static_cast<int64_t>(size_of(request.dtype(0)));
  from.erase(from.begin() + axis);
  const Strides to = strides_in_order(shape, memory_order(shape, from));
  Kernel kernel;
  kernel.input(0) = {.strides = request.strides(0), .any_alignment = true};
  kernel.output_strides = to;
  kernel.run = [step, size = request.shape(0)[axis], is_wide = request.dtype(1) == DType::kInt64,
                copy = make_copy(request.dtype(0), shape, from, to)](const KernelArgs& args) {
    const int64_t index = is_wide ? *args.in<int64_t>(1) : *args.in<std::int32_t>(1);
    copy(args.in<char>(0) + checked_index(index, size) * step, args.outputs[0]);
  };
  return kernel;
}

KernelOrReason prepare_gather(const KernelRequest& request) {
  if (std::optional<Kernel> kernel = gather_from_table(request)) return std::move(*kernel);
  if (request.rank(1) == 0) return one_slice(request);
  const AxisSplit data = split_at(request.shape(0), request.axis());
  const auto bytes = static_cast<int64_t>(data.inner * size_of(request.dtype(0)));
  Kernel kernel;
  kernel.input(0).any_alignment =
      true;  // So that an embedding table is read where the file has it.
  kernel.run = [data, bytes, count = element_count(request.shape(1)),
                run = request.dtype(1) == DType::kInt32 ? gather_for<std::int32_t>(bytes)
                                                        : gather_for<int64_t>(bytes)](
                   const KernelArgs& args) { run(args, data, count, bytes); };
  return kernel;
}

/// Fills the padding along one axis from the rest of the same tensor, a slab at a time. The corners
/// come right once every axis has had its turn.
struct Extension {
  StridedCopy slab;
  std::vector<std::array<int64_t, 2>> moves;  ///< From and to, in bytes.
};

Extension extension_of(const std::string& mode, Shape shape, const Strides& strides, int axis,
                       int64_t before, int64_t kept, int64_t size) {
  const int64_t length = std::exchange(shape[axis], 1);
  Extension extension{StridedCopy(size, shape, strides, strides), {}};
  const int64_t period = std::max<int64_t>(2 * (kept - 1), 1);
  for (int64_t i = 0; i < length - kept; ++i) {
    const int64_t at = i - before + (i < before ? 0 : kept);
    const int64_t turned = std::abs(at) % period;
    const int64_t source = mode == "edge"   ? std::clamp<int64_t>(at, 0, kept - 1)
                           : mode == "wrap" ? (at % kept + kept) % kept
                                            : std::min(turned, period - turned);
    extension.moves.push_back(
        {(before + source) * strides[axis] * size, (before + at) * strides[axis] * size});
  }
  return extension;
}

KernelOrReason prepare_pad(const KernelRequest& request) {
  const std::string mode = request.attrs().text("mode");
  const Ints pads = pad_amounts(request);
  const Shape& shape = request.output_shape();
  const auto size = static_cast<int64_t>(size_of(request.dtype(0)));
  const Strides strides =
      strides_in_order(shape, memory_order(request.shape(0), request.strides(0)));
  Shape kept = shape;
  int64_t from = 0;
  int64_t to = 0;
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    kept[axis] -=
        std::max<int64_t>(pads[axis], 0) + std::max<int64_t>(pads[axis + rank_of(shape)], 0);
    if (kept[axis] <= 0) return decline("needs some of the input to be left");
    from += std::max<int64_t>(-pads[axis], 0) * request.strides(0)[axis] * size;
    to += std::max<int64_t>(pads[axis], 0) * strides[axis] * size;
  }
  std::vector<Extension> extensions;
  for (int axis = 0; mode != "constant" && axis < rank_of(shape); ++axis) {
    extensions.push_back(extension_of(mode, shape, strides, axis, std::max<int64_t>(pads[axis], 0),
                                      kept[axis], size));
  }
  Kernel kernel;
  kernel.input(0).strides = request.strides(0);
  kernel.output_strides = strides;
  kernel.run = [=, bytes = mode == "constant" && kept != shape ? element_count(shape) * size : 0,
                given = request.has(2),
                stated = Tensor::from({}, {request.attrs().real("value")}).cast(request.dtype(0)),
                copy = make_copy(request.dtype(0), kept, request.strides(0), strides)](
                   const KernelArgs& args) {
    char* y = args.out<char>();
    std::memcpy(y, given ? args.inputs[2] : stated.raw_data(), size);
    for (int64_t done = size; done < bytes; done += std::min<int64_t>(done, 4096))
      std::memcpy(y + done, y, std::min<int64_t>({done, 4096, bytes - done}));
    copy(args.in<char>(0) + from, y + to);
    for (const Extension& extension : extensions) {
      for (const auto& [source, place] : extension.moves) extension.slab(y + source, y + place);
    }
  };
  return kernel;
}

}  // namespace

void add_gather_kernels(KernelRegistry& registry) {
  registry.add("Gather", "strided.gather", prepare_gather);
  registry.add("Pad", "strided.pad", prepare_pad);
}

}  // namespace opscope
