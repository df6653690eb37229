// Layer, RMS, group and instance normalisation.
#include "kernels/cuda/planning.h"
#include "kernels/row_layouts.h"

namespace opscope::cuda {
namespace {

/// Which input is what.
struct NormInputs {
  int scale = 1;
  int shift = kNone;
  int skip = kNone;
  int offset = kNone;
};

Kernel normalizing(Kernel kernel, const KernelRequest& request, const Norm& body,
                   const NormInputs& inputs, bool gives_sum = false) {
  const std::array ports{input_port(kernel, request, 0),
                         input_port(kernel, request, inputs.scale),
                         input_port(kernel, request, inputs.shift),
                         input_port(kernel, request, inputs.skip),
                         input_port(kernel, request, inputs.offset),
                         output_port(kernel, request, narrowest(request)),
                         gives_sum ? output_port(kernel, request, promoted(request), 3) : Port{}};
  return launching(kernel, request, body, [ports](Norm& norm, const KernelArgs& args) {
    const std::array tensors{&norm.x,      &norm.scale, &norm.shift, &norm.skip,
                             &norm.offset, &norm.y,     &norm.sum};
    for (std::size_t i = 0; i < ports.size(); ++i) *tensors[i] = ports[i].of(args);
  });
}

/// Or RMSNormalization, under either name.
KernelOrReason prepare_layer_norm(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  if (auto reason = not_plain_layer_norm(request)) return *reason;
  Kernel kernel;
  const Lines lines = lay_out_layer_norm(request, kernel);
  if (lines.size > INT32_MAX) return decline("needs rows of under 2^31 elements");
  const bool centres = request.op == "LayerNormalization" || request.op == fused::kLayerNorm;
  return normalizing(kernel, request, {{lines.outer, lines.size}, centres, lines.epsilon},
                     {.shift = 2});
}

KernelOrReason prepare_skip_norm(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  const bool centres = request.op == "com.microsoft.SkipLayerNormalization";
  const Shape& shape = request.shape(0);
  for (int i = 1; i < request.input_count(); ++i) {
    if (request.has(i) && request.shape(i) != (i == 1 ? shape : Shape{shape.back()}))
      return decline("needs a skip of the input's shape, and other inputs of one row");
  }
  const auto wants = [&](int output) {
    return output < request.output_count && !request.node->outputs[output].empty();
  };
  if (wants(1) || wants(2)) return decline("gives no statistics");
  const Norm body{{element_count(shape) / shape.back(), shape.back()},
                  centres,
                  request.attrs().real("epsilon"),
                  request.dtype(0)};
  return normalizing({}, request, body, {2, centres ? 3 : kNone, 1, centres ? 4 : 3}, wants(3));
}

/// In whatever order the input lies, so that it needs no copy between convolutions.
KernelOrReason prepare_group_norm(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  const Shape& shape = request.shape(0);
  const int64_t groups = request.attrs().integer_or("num_groups", shape[1]);
  const std::vector<int> order = memory_order(shape, request.strides(0));
  const Strides strides = strides_in_order(shape, order);
  Kernel kernel;
  kernel.output_strides = strides;
  kernel.input(0) = {.strides = strides, .in_place = true};

  Shape group(shape.begin() + 1, shape.end());
  group[0] /= groups;
  const Strides in_group(strides.begin() + 1, strides.end());
  Moments moments;
  moments.size = element_count(group);
  moments.blocks = shape[0] * groups * ceil_div(moments.size, Moments::kChunk);
  fill_walk(moments.groups, {shape[0], groups}, {Strides{strides[0], strides[1] * group[0]}});
  const GroupTerms terms{shape[0] * shape[1],
                         moments.size,
                         shape[1],
                         group[0],
                         shape[1] / request.shape(1)[0],
                         request.attrs().real("epsilon")};
  Chain body;
  body.count = element_count(shape);
  const Strides each{shape[1], 1};
  if (!fill_walk(moments.within, group, {in_group}, memory_order(group, in_group)) ||
      !fill_walk(body.walk, shape, {strides, each, each, each, each}, order))
    return kTooManyAxes;
  for (const Binary binary : {Binary::kSub, Binary::kSub, Binary::kMul, Binary::kAdd}) {
    body.links[body.length] = {.binary = binary, .operand = body.length + 1};
    ++body.length;
  }
  const std::size_t moments_at = add_scratch(kernel, 12 * moments.blocks);
  const std::size_t terms_at = add_scratch(kernel, 16 * terms.count);
  const std::array ports{input_port(kernel, request, 0), input_port(kernel, request, 1),
                         input_port(kernel, request, 2),
                         output_port(kernel, request, narrowest(request))};
  return launching(
      kernel, request, body, [=, &gpu = gpu_of(request)](Chain& chain, const KernelArgs& args) {
        Moments first = moments;
        GroupTerms second = terms;
        chain.inputs[0] = first.x = ports[0].of(args);
        second.moments = first.moments = reinterpret_cast<float*>(args.scratch + moments_at);
        second.scale = ports[1].of(args);
        second.bias = ports[2].of(args);
        second.terms = reinterpret_cast<float*>(args.scratch + terms_at);
        gpu.launch(first);
        gpu.launch(second);
        for (int i = 0; i < 4; ++i) chain.inputs[i + 1] = {second.terms + i * second.count};
        chain.y = ports[3].of(args);
      });
}

}  // namespace

void add_norm_kernels(KernelRegistry& registry) {
  registry.add(strf("LayerNormalization {}", fused::kLayerNorm), "cuda.layer_norm",
               prepare_layer_norm);
  registry.add("com.microsoft.SkipLayerNormalization", "cuda.layer_norm", prepare_skip_norm);
  registry.add("RMSNormalization SimplifiedLayerNormalization", "cuda.rms_norm",
               prepare_layer_norm);
  registry.add("com.microsoft.SkipSimplifiedLayerNormalization", "cuda.rms_norm",
               prepare_skip_norm);
  registry.add("GroupNormalization InstanceNormalization", "cuda.group_norm", prepare_group_norm);
}

}  // namespace opscope::cuda
