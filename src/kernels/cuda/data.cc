// Copies, gathers, scatters and padding, for any dtype.
#include "kernels/cuda/planning.h"
#include "kernels/row_layouts.h"

namespace opscope::cuda {
namespace {

int element_size(DType dtype) { return static_cast<int>(size_of(dtype)); }

/// Sixteen bytes at a time if it can.
void launch_copy(Gpu& gpu, Copy copy) {
  if (copy.count == 0) return;
  Walk<2>& walk = copy.walk;
  const int lanes = 16 / copy.transport.element_size;
  if (has_runs(walk, 0, copy.transport.from, lanes) &&
      has_runs(walk, 1, copy.transport.to, lanes) && copy.token_stride % lanes == 0) {
    copy.transport.element_size = 16;
    copy.count /= lanes;
    copy.token_stride /= lanes;
    walk.sizes[0] /= lanes;
    for (int axis = 1; axis < walk.rank; ++axis) {
      for (int64_t& stride : walk.strides[axis]) stride /= lanes;
    }
  }
  gpu.launch(copy);
}

/// Sets `count` elements to the first of `value`, which is on the device.
Copy filling(int64_t count, DType dtype, const void* value) {
  Copy body{count, {}, {element_size(dtype), value}};
  fill_walk(body.walk, {count}, {Strides{0}, Strides{1}});
  return body;
}

KernelOrReason prepare_conversion(const KernelRequest& request) {
  const Shape& shape = request.shape(0);
  Kernel kernel;
  Chain body;
  body.count = element_count(shape);
  if (!fill_walk(body.walk, shape, {request.strides(0)}, memory_order(shape, request.copy_strides)))
    return kTooManyAxes;
  kernel.run = [&gpu = gpu_of(request), body, from = request.dtype(0),
                to = request.outputs[0].dtype](const KernelArgs& args) {
    Chain bound = body;
    bound.inputs[0] = {args.inputs[0], from};
    bound.y = {args.outputs[0], to};
    if (bound.count > 0) launch_chain(gpu, bound);
  };
  return kernel;
}

/// A copy of each input to the output, one after another along `axis` if there are several. A cache
/// that grows in place has its past there already.
KernelOrReason prepare_copies(const KernelRequest& request) {
  if (request.dtype(0) != request.outputs[0].dtype) return prepare_conversion(request);
  const bool joins = request.op == "Concat";
  const CacheFill* cache = joins && request.input_count() == 2
                               ? request.cache_of(request.output_shape()[request.axis()])
                               : nullptr;
  const Strides output = cache   ? row_major(request.output_shape())
                         : joins ? concat_strides(request)
                                 : request.copy_strides;
  const DType dtype = joins ? promoted(request) : request.dtype(0);
  Kernel kernel;
  kernel.output_strides = output;
  kernel.appends = cache != nullptr;
  output_port(kernel, request, dtype);
  std::vector<std::pair<Copy, int64_t>> copies(cache ? 1 : 0);
  int64_t offset = 0;
  for (int i = cache ? 1 : 0; i < request.input_count(); ++i) {
    const Shape& shape = request.shape(i);
    Copy body{element_count(shape), {}, {element_size(dtype)}};
    const Strides strides = strides_in_order(shape, memory_order(shape, output));
    kernel.input(i) = {.strides = strides, .dtype = dtype};
    if (!fill_walk(
            body.walk, shape,
            {request.lies_as(i) == dtype ? read_as_is(kernel, request, i, shape) : strides, output},
            memory_order(shape, output)))
      return kTooManyAxes;
    if (cache) {
      body.fill = static_cast<const Fill*>(cache->on_device);
      body.token_stride = output[request.axis()];
    }
    copies.emplace_back(body, offset);
    if (joins) offset += shape[request.axis()] * output[request.axis()] * element_size(dtype);
  }
  kernel.run = [&gpu = gpu_of(request), copies](const KernelArgs& args) {
    for (std::size_t i = 0; i < copies.size(); ++i) {
      Copy body = copies[i].first;
      body.transport.from = args.inputs[i];
      body.transport.to = args.out<std::byte>() + copies[i].second;
      launch_copy(gpu, body);
    }
  };
  return kernel;
}

KernelOrReason prepare_constant_of_shape(const KernelRequest& request) {
  const DType dtype = request.outputs[0].dtype;
  const auto value =
      table_on(gpu_of(request),
               request.attrs().has("value") ? request.attrs().tensor("value") : Tensor(dtype, {}));
  Kernel kernel;
  kernel.input(0).packed = true;
  return launching(kernel, request,
                   filling(element_count(request.output_shape()), dtype, value.get()),
                   [value](Copy& copy, const KernelArgs& args) { copy.transport.to = args.out(); });
}

KernelOrReason prepare_gather(const KernelRequest& request) {
  const Shape& data = request.shape(0);
  const bool by_tuple = request.op == "GatherND";
  const int axis =
      by_tuple ? static_cast<int>(request.attrs().integer("batch_dims")) : request.axis();
  Gather body;
  Indexing& indexing = body.indexing;
  indexing.parts = by_tuple ? static_cast<int>(request.shape(1).back()) : 1;
  if (indexing.parts > kMaxRank) return kTooManyAxes;
  Kernel kernel;
  Strides in_data = read_as_is(kernel, request, 0, data);
  std::copy_n(data.begin() + axis, indexing.parts, indexing.sizes);
  std::copy_n(in_data.begin() + axis, indexing.parts, indexing.strides);

  // Both in terms of the output's axes, where the indices' own take the place of those indexed.
  Strides in_indices = row_major(request.shape(1));
  if (request.op == "GatherElements") {
    in_data[axis] = 0;
  } else {
    by_tuple ? in_indices.pop_back()
             : static_cast<void>(in_indices.insert(in_indices.begin(), axis, 0));
    in_data.erase(in_data.begin() + axis, in_data.begin() + axis + indexing.parts);
    in_data.insert(in_data.begin() + axis, in_indices.size() - axis, 0);
  }
  body.count = element_count(request.output_shape());
  if (!fill_walk(body.walk, request.output_shape(), {in_data, in_indices})) return kTooManyAxes;
  const DType dtype = input_port(kernel, request, 0).dtype;
  output_port(kernel, request, dtype);
  body.transport.element_size = element_size(dtype);
  indexing.indices.dtype = request.dtype(1);
  indexing.site = gpu_of(request).watch_indices(*request.resolved);
  return launching(kernel, request, body, [](Gather& gather, const KernelArgs& args) {
    gather.transport.from = args.inputs[0];
    gather.transport.to = args.outputs[0];
    gather.indexing.indices.data = args.inputs[1];
  });
}

/// Of several updates to one slice the last stands, as on the CPU.
KernelOrReason prepare_scatter(const KernelRequest& request) {
  if (scatter_reduction(request) != Reduction::kReplace) return decline("takes no reduction");
  const Shape& shape = request.shape(0);
  Claim claim;
  Indexing& indexing = claim.indexing;
  indexing.parts = static_cast<int>(request.shape(1).back());
  if (indexing.parts > kMaxRank) return kTooManyAxes;
  const Shape slices(shape.begin(), shape.begin() + indexing.parts);
  const int64_t length = product(shape, indexing.parts, rank_of(shape));
  claim.count = element_count(request.shape(2)) / length;
  if (claim.count > INT32_MAX) return decline("needs under 2^31 updates");
  std::ranges::copy(slices, indexing.sizes);
  std::ranges::copy(row_major(slices), indexing.strides);
  indexing.indices.dtype = request.dtype(1);
  Gpu& gpu = gpu_of(request);
  indexing.site = gpu.watch_indices(*request.resolved);
  const DType dtype = promoted(request);
  Kernel kernel;
  kernel.input(0).dtype = kernel.input(2).dtype = output_port(kernel, request, dtype).dtype;
  kernel.scratch_bytes = element_count(slices) * sizeof(int);
  const auto nobody = table_on(gpu, Tensor::from({}, {-1}));
  return launching(kernel, request, Scatter{element_count(shape), length, {element_size(dtype)}},
                   [&gpu, claim, nobody, count = element_count(slices)](Scatter& scatter,
                                                                        const KernelArgs& args) {
                     Claim bound = claim;
                     Copy clear = filling(count, DType::kInt32, nobody.get());
                     clear.transport.to = args.scratch;
                     gpu.launch(clear);
                     bound.indexing.indices.data = args.inputs[1];
                     scatter.owners = bound.owners = reinterpret_cast<int*>(args.scratch);
                     if (bound.count > 0) gpu.launch(bound);
                     scatter.transport.from = args.inputs[0];
                     scatter.transport.to = args.outputs[0];
                     scatter.updates = args.inputs[2];
                   });
}

KernelOrReason prepare_remap(const KernelRequest& request) {
  const Shape& shape = request.output_shape();
  if (rank_of(shape) > kMaxRank) return kTooManyAxes;
  const bool pads = request.op == "Pad";
  const DType dtype = promoted(request);
  const std::vector<int> order = memory_order(request.shape(0), request.strides(0));
  const Strides strides = strides_in_order(request.shape(0), order);
  Kernel kernel;
  kernel.output_strides = strides_in_order(shape, order);
  kernel.input(0) = {.strides = strides, .dtype = output_port(kernel, request, dtype).dtype};
  kernel.input(1).packed = kernel.input(3).packed = true;
  const Port filler = input_port(kernel, request, 2, dtype);
  Remap body;
  body.count = element_count(shape);
  body.transport.element_size = element_size(dtype);
  Ints sources;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis, ++body.rank) {
    body.sizes[body.rank] = shape[*axis];
    body.strides[body.rank] = strides[*axis];
    const Ints padded = pads ? pad_sources(request, *axis, shape[*axis]) : Ints{};
    for (int64_t i = 0; i < shape[*axis]; ++i)
      sources.push_back(pads ? padded[i] : i % request.shape(0)[*axis]);
  }
  Gpu& gpu = gpu_of(request);
  const auto table = table_on(gpu, Tensor::from({std::ssize(sources)}, sources));
  const auto stated =
      table_on(gpu, Tensor::from({}, {request.attrs().real_or("value", 0)}).cast(dtype));
  return launching(kernel, request, body, [=](Remap& remap, const KernelArgs& args) {
    remap.sources = static_cast<const int64_t*>(table.get());
    remap.filler = filler.index == kNone ? stated.get() : filler.of(args).data;
    remap.transport.from = args.inputs[0];
    remap.transport.to = args.outputs[0];
  });
}

}  // namespace

void add_data_kernels(KernelRegistry& registry) {
  registry.add(strf("Concat {}", fused::kCopy), "cuda.copy", prepare_copies);
  registry.add("ConstantOfShape", "cuda.copy", prepare_constant_of_shape);
  registry.add("Gather GatherElements GatherND", "cuda.gather", prepare_gather);
  registry.add("ScatterND", "cuda.scatter", prepare_scatter);
  registry.add("Pad Tile", "cuda.remap", prepare_remap);
}

}  // namespace opscope::cuda
