// Resize, an axis at a time, in whatever order the input lies in memory.
#include "graph/ops/definitions.h"
#include "graph/ops/sampling.h"
#include "kernels/cuda/planning.h"

namespace opscope::cuda {
namespace {

struct ResizePass {
  Blend body;
  std::array<std::shared_ptr<const void>, 3> tables;
  std::size_t result = 0;  ///< In the scratch space, unless it is the last.
};

ResizePass resize_pass(Gpu& gpu, const ResizeAxis& axis, const AxisSplit& input) {
  Ints starts{0};
  Ints sources;
  std::vector<float> weights;
  for (const auto& taps : axis.taps) {
    for (const auto& [at, weight] : taps) {
      sources.push_back(at);
      weights.push_back(static_cast<float>(weight));
    }
    starts.push_back(std::ssize(sources));
  }
  const auto table = [&](const auto& values) {
    return table_on(gpu, Tensor::from({std::ssize(values)}, values));
  };
  const int64_t size = std::ssize(axis.taps);
  ResizePass pass{{input.outer * size * input.inner, input.size, size, input.inner},
                  {table(starts), table(sources), table(weights)}};
  pass.body.starts = static_cast<const int64_t*>(pass.tables[0].get());
  pass.body.sources = static_cast<const int64_t*>(pass.tables[1].get());
  pass.body.weights = static_cast<const float*>(pass.tables[2].get());
  return pass;
}

KernelOrReason prepare_resize(const KernelRequest& request) {
  if (!(only(request.dtype(0)) & kDeviceFloats))
    return decline("needs {}, got {}", describe_dtypes(kDeviceFloats), request.dtype(0));
  const std::vector<int> order = memory_order(request.shape(0), request.strides(0));
  Shape stored;
  for (const int axis : order) stored.push_back(request.shape(0)[axis]);
  Gpu& gpu = gpu_of(request);
  Kernel kernel;
  std::vector<ResizePass> passes;
  for (const ResizeAxis& each : resize_axes(request)) {
    if (std::ranges::any_of(each.taps, [](const auto& taps) { return taps.empty(); }))
      return decline("does not extrapolate");
    if (!passes.empty()) passes.back().result = add_scratch(kernel, 4 * passes.back().body.count);
    const auto place = static_cast<int>(std::ranges::find(order, each.axis) - order.begin());
    passes.push_back(resize_pass(gpu, each, split_at(stored, place)));
    stored[place] = std::ssize(each.taps);
  }
  if (passes.empty())
    passes.push_back(resize_pass(gpu, {0, {{{0, 1}}}}, {1, 1, element_count(stored)}));
  for (int i = 1; i < request.input_count(); ++i) kernel.input(i).packed = true;
  kernel.input(0).strides = strides_in_order(request.shape(0), order);
  kernel.output_strides = strides_in_order(request.output_shape(), order);
  const Port x = input_port(kernel, request, 0);
  const Port y = output_port(kernel, request, promoted(request));
  kernel.run = [=, &gpu](const KernelArgs& args) {
    Floats from = x.of(args);
    for (const ResizePass& pass : passes) {
      Blend body = pass.body;
      body.y = &pass == &passes.back() ? y.of(args) : Floats{args.scratch + pass.result};
      body.x = std::exchange(from, body.y);
      gpu.launch(body);
    }
  };
  return kernel;
}

}  // namespace

void add_resize_kernels(KernelRegistry& registry) {
  registry.add("Resize Upsample", "cuda.resize", prepare_resize);
}

}  // namespace opscope::cuda
