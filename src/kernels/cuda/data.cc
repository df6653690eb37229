#include "kernels/cuda/planning.h"
#include "kernels/row_layouts.h"

namespace opscope::cuda {
namespace {

/// A copy of each input to the output, one after another along `axis` if there are several.
KernelOrReason prepare_copies(const KernelRequest& request) {
  const bool joins = request.op == "Concat";
  const Strides output = joins ? concat_strides(request) : request.copy_strides;
  const auto size = static_cast<int>(size_of(request.dtype(0)));
  Kernel kernel;
  kernel.output_strides = output;
  std::vector<std::pair<Copy, int64_t>> copies;
  int64_t offset = 0;
  for (int i = 0; i < request.input_count(); ++i) {
    const Shape& shape = request.shape(i);
    Copy body{element_count(shape), {}, {size}};
    if (!fill_walk(body.walk, shape, {read_as_is(kernel, request, i, shape), output},
                   memory_order(shape, output))) {
      return kTooManyAxes;
    }
    copies.emplace_back(body, offset);
    if (joins) offset += shape[request.axis()] * output[request.axis()] * size;
  }
  kernel.run = [&gpu = gpu_of(request), copies](const KernelArgs& args) {
    for (std::size_t i = 0; i < copies.size(); ++i) {
      Copy body = copies[i].first;
      body.transport.from = args.inputs[i];
      body.transport.to = args.out<std::byte>() + copies[i].second;
      if (body.count > 0) gpu.launch(body);
    }
  };
  return kernel;
}

KernelOrReason prepare_gather(const KernelRequest& request) {
  const Shape& data = request.shape(0);
  const bool by_tuple = request.op == "GatherND";
  const int axis =
      by_tuple ? static_cast<int>(request.attrs().integer("batch_dims")) : request.axis();
  Gather body;
  body.parts = by_tuple ? static_cast<int>(request.shape(1).back()) : 1;
  if (body.parts > kMaxRank) return kTooManyAxes;
  Kernel kernel;
  Strides in_data = read_as_is(kernel, request, 0, data);
  std::copy_n(data.begin() + axis, body.parts, body.sizes);
  std::copy_n(in_data.begin() + axis, body.parts, body.strides);

  // Both in terms of the output's axes, where the indices' own take the place of those indexed.
  Strides in_indices = row_major(request.shape(1));
  if (request.op == "GatherElements") {
    in_data[axis] = 0;
  } else {
    by_tuple ? in_indices.pop_back()
             : static_cast<void>(in_indices.insert(in_indices.begin(), axis, 0));
    in_data.erase(in_data.begin() + axis, in_data.begin() + axis + body.parts);
    in_data.insert(in_data.begin() + axis, in_indices.size() - axis, 0);
  }
  body.count = element_count(request.output_shape());
  if (!fill_walk(body.walk, request.output_shape(), {in_data, in_indices})) return kTooManyAxes;
  body.transport.element_size = static_cast<int>(size_of(request.dtype(0)));
  body.wide_indices = request.dtype(1) == DType::kInt64;
  gpu_of(request).watch_indices(body, *request.resolved);
  return launching(kernel, request, body, [](Gather& gather, const KernelArgs& args) {
    gather.transport.from = args.inputs[0];
    gather.transport.to = args.outputs[0];
    gather.indices = args.inputs[1];
  });
}

}  // namespace

void add_data_kernels(KernelRegistry& registry) {
  registry.add(strf("Concat {}", fused::kCopy), "cuda.copy", prepare_copies);
  registry.add("Gather GatherElements GatherND", "cuda.gather", prepare_gather);
}

}  // namespace opscope::cuda
