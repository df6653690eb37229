#include <map>

#include "kernels/batch_norm.h"
#include "kernels/cuda/planning.h"
#include "kernels/elementwise.h"
#include "kernels/weight_cache.h"

namespace opscope::cuda {
namespace {

/// A kernel whose output is compact in `order`.
Kernel writing_in(const KernelRequest& request, const std::vector<int>& order) {
  Kernel kernel;
  kernel.output_strides = strides_in_order(request.output_shape(), order);
  return kernel;
}

KernelOrReason prepare_chain(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  std::vector<Link> links = request.chain;
  int inputs = request.input_count();
  if (const std::optional<Binary> binary = binary_of(request.op)) {
    if (inputs > kMaxChainInputs) return decline("takes at most {} inputs", kMaxChainInputs);
    for (int i = 1; i < inputs; ++i) links.push_back({.binary = *binary, .operand = i});
  } else if (request.op != fused::kChain) {
    const std::optional<Unary> unary = unary_of(request);
    if (!unary) return decline("needs constant bounds, or an exponent of 2 or 3");
    links.push_back({.unary = *unary});
    inputs = 1;
  }

  const std::vector<int> order = elementwise_order(request);
  Kernel kernel = writing_in(request, order);
  std::array<Strides, kMaxChainInputs> strides;
  for (int i = 0; i < request.input_count(); ++i) {
    kernel.input(i) = {.packed = i >= inputs, .in_place = true};
    if (i < inputs) strides[i] = read_as_is(kernel, request, i, request.output_shape());
  }
  Chain body;
  body.count = element_count(request.output_shape());
  if (!fill_walk(body.walk, request.output_shape(), strides, order)) return kTooManyAxes;
  for (const Link& link : links) body.links[body.length++] = link;
  return launching(kernel, request, body, [inputs](Chain& chain, const KernelArgs& args) {
    for (int i = 0; i < inputs; ++i) chain.inputs[i] = args.in(i);
    chain.y = args.out();
  });
}

KernelOrReason prepare_batch_norm(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const std::optional<ChannelAffine> affine = batch_norm_affine(request, nullptr);
  if (!affine) return decline("needs constant statistics");
  const std::vector<int> order = elementwise_order(request);
  Kernel kernel = writing_in(request, order);
  for (int i = 0; i < request.input_count(); ++i)
    kernel.input(i) = {.packed = i > 0, .in_place = true};
  const Strides x = read_as_is(kernel, request, 0, request.shape(0));
  const Strides by_channel{0, 1};
  Chain body;
  body.count = element_count(request.shape(0));
  if (!fill_walk(body.walk, request.shape(0), {x, by_channel, by_channel}, order))
    return kTooManyAxes;
  body.links[body.length++] = {.binary = Binary::kMul, .operand = 1};
  body.links[body.length++] = {.binary = Binary::kAdd, .operand = 2};
  const auto scale = weights_as(affine->scale, {1}, request.device);
  const auto shift = weights_as(affine->shift, {1}, request.device);
  return launching(kernel, request, body, [scale, shift](Chain& chain, const KernelArgs& args) {
    chain.inputs[0] = args.in(0);
    chain.inputs[1] = static_cast<const float*>(scale.get());
    chain.inputs[2] = static_cast<const float*>(shift.get());
    chain.y = args.out();
  });
}

const std::map<std::string, Mixed::Op>& mixed_ops() {
  static const std::map<std::string, Mixed::Op> ops{{"Cast", Mixed::kCast},
                                                    {"Not", Mixed::kNot},
                                                    {"IsNaN", Mixed::kIsNaN},
                                                    {"And", Mixed::kAnd},
                                                    {"Or", Mixed::kOr},
                                                    {"Xor", Mixed::kXor},
                                                    {"Equal", Mixed::kEqual},
                                                    {"Less", Mixed::kLess},
                                                    {"LessOrEqual", Mixed::kLessOrEqual},
                                                    {"Greater", Mixed::kGreater},
                                                    {"GreaterOrEqual", Mixed::kGreaterOrEqual},
                                                    {"Add", Mixed::kAdd},
                                                    {"Sub", Mixed::kSub},
                                                    {"Mul", Mixed::kMul},
                                                    {"Max", Mixed::kMax},
                                                    {"Min", Mixed::kMin},
                                                    {"Where", Mixed::kWhere}};
  return ops;
}

KernelOrReason prepare_mixed(const KernelRequest& request) {
  Mixed body;
  body.op = mixed_ops().at(request.op);
  const int first = body.op == Mixed::kWhere ? 1 : 0;
  body.from = request.dtype(first);
  body.to = request.outputs[0].dtype;
  constexpr DTypeSet kKnown = kIndices | only(DType::kBool) | only(DType::kFloat32);
  if (const DTypeSet others = (only(body.from) | only(body.to)) & ~kKnown) {
    return decline("needs {}, got {}", describe_dtypes(kKnown), describe_dtypes(others));
  }
  if (binary_of(request.op) && (is_float(body.from) || request.input_count() != 2)) {
    return decline("needs two integer inputs");
  }
  const Shape& shape = request.output_shape();
  const std::vector<int> order = elementwise_order(request);
  Kernel kernel = writing_in(request, order);
  std::array<Strides, 3> strides;  // Of a, b and the condition.
  for (int i = 0; i < request.input_count(); ++i)
    strides[(i + 3 - first) % 3] = read_as_is(kernel, request, i, shape);
  body.count = element_count(shape);
  if (!fill_walk(body.walk, shape, strides, order)) return kTooManyAxes;
  return launching(kernel, request, body,
                   [first, two = request.has(1)](Mixed& mixed, const KernelArgs& args) {
                     mixed.a = args.inputs[first];
                     mixed.b = two ? args.inputs[first + 1] : nullptr;
                     mixed.condition = args.in<std::uint8_t>(0);
                     mixed.y = args.outputs[0];
                   });
}

}  // namespace

void add_elementwise_kernels(KernelRegistry& registry) {
  registry.add(strf("{} {} {}", unary_ops(), kBinaryOps, fused::kChain), "cuda.chain",
               prepare_chain);
  registry.add("BatchNormalization", "cuda.chain", prepare_batch_norm);
  registry.add(join(keys_of(mixed_ops()), " "), "cuda.mixed", prepare_mixed);
}

}  // namespace opscope::cuda
