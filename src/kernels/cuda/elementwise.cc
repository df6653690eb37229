#include <map>

#include "graph/ops/quantized.h"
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

/// Whether a chain's result may be far larger than what it reads.
bool outgrows(const std::vector<Link>& links) {
  if (links.empty() || links.back().operand >= 0) return false;
  const Unary::Kind last = links.back().unary.kind;
  return last == Unary::kSquare || last == Unary::kCube || last == Unary::kExp ||
         last == Unary::kExpm1 || last == Unary::kReciprocal;
}

KernelOrReason prepare_chain(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  std::vector<Link> links = request.chain;
  int inputs = request.input_count();
  if (const std::optional<Binary> binary = binary_of(request.op)) {
    if (inputs > kMaxChainInputs) return decline("takes at most {} inputs", kMaxChainInputs);
    for (int i = 1; i < inputs; ++i) links.push_back({.binary = *binary, .operand = i});
  } else if (request.op == "Clip" && request.has(1) && request.has(2) && !unary_of(request)) {
    links = {{.binary = Binary::kMax, .operand = 1}, {.binary = Binary::kMin, .operand = 2}};
  } else if (request.op != fused::kChain) {
    const std::optional<Unary> unary = unary_of(request);
    if (!unary) return request.op == "Pow" ? kNotItsKind : "needs both bounds, or constant ones";
    links.push_back({.unary = *unary});
    inputs = 1;
  }

  const std::vector<int> order = elementwise_order(request);
  Kernel kernel = writing_in(request, order);
  std::array<Strides, kMaxChainInputs> strides;
  std::array<Port, kMaxChainInputs> ports;
  for (int i = 0; i < request.input_count(); ++i) {
    kernel.input(i) = {.packed = i >= inputs, .in_place = true};
    if (i >= inputs) continue;
    strides[i] = read_as_is(kernel, request, i, request.output_shape());
    ports[i] = input_port(kernel, request, i);
  }
  Chain body;
  body.count = element_count(request.output_shape());
  if (!fill_walk(body.walk, request.output_shape(), strides, order)) return kTooManyAxes;
  for (const Link& link : links) body.links[body.length++] = link;
  const Port y =
      output_port(kernel, request, outgrows(links) ? request.outputs[0].dtype : promoted(request));
  return launching(kernel, request, body, [ports, y](Chain& chain, const KernelArgs& args) {
    for (int i = 0; i < kMaxChainInputs; ++i) chain.inputs[i] = ports[i].of(args);
    chain.y = y.of(args);
  });
}

KernelOrReason prepare_batch_norm(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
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
  body.links[body.length++] = {.unary = request.activation};
  const auto scale = weights_as(affine->scale, {1}, request.device);
  const auto shift = weights_as(affine->shift, {1}, request.device);
  const Port input = input_port(kernel, request, 0);
  const Port y = output_port(kernel, request, narrowest(request));
  return launching(kernel, request, body, [=](Chain& chain, const KernelArgs& args) {
    chain.inputs[0] = input.of(args);
    chain.inputs[1] = {scale.get()};
    chain.inputs[2] = {shift.get()};
    chain.y = y.of(args);
  });
}

const std::map<std::string, Mixed::Op>& mixed_ops() {
#define OPSCOPE_ENTRY(op, function) {#op, Mixed::k##op},
  static const std::map<std::string, Mixed::Op> ops{{"Cast", Mixed::kCast},
                                                    {"CastLike", Mixed::kCast},
                                                    {"BitwiseAnd", Mixed::kBitwiseAnd},
                                                    {"BitwiseOr", Mixed::kBitwiseOr},
                                                    {"BitwiseXor", Mixed::kBitwiseXor},
                                                    {"BitwiseNot", Mixed::kBitwiseNot},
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
                                                    {"Add", Mixed::kBinary},
                                                    {"Sub", Mixed::kBinary},
                                                    {"Mul", Mixed::kBinary},
                                                    {"Max", Mixed::kBinary},
                                                    {"Min", Mixed::kBinary},
                                                    {"Abs", Mixed::kAbs},
                                                    {"Neg", Mixed::kNeg},
                                                    {"Pow", Mixed::kPow},
                                                    {"Where", Mixed::kWhere},
                                                    OPSCOPE_RARE_FUNCTIONS(OPSCOPE_ENTRY)};
#undef OPSCOPE_ENTRY
  return ops;
}

KernelOrReason prepare_mixed(const KernelRequest& request) {
  Mixed body;
  body.op = mixed_ops().at(request.op);
  const int first = body.op == Mixed::kWhere ? 1 : 0;
  const DType to = request.outputs[0].dtype;
  DTypeSet others = only(to);
  for (const Operand& input : request.inputs) others |= only(input.dtype);
  others &= ~(kDeviceFloats | kDeviceIntegers);
  if (others) return decline("has no form for {}", describe_dtypes(others));
  if (body.op == Mixed::kPow && !is_float(to)) return decline("needs a float base");
  if (const std::optional<Binary> binary = binary_of(request.op)) {
    if (is_float(to) || request.input_count() != 2) return decline("needs two integer inputs");
    body.binary = *binary;
  }
  const Shape& shape = request.output_shape();
  const std::vector<int> order = elementwise_order(request);
  Kernel kernel = writing_in(request, order);
  std::array<Strides, 3> strides;  // Of a, b and the condition.
  const int inputs = body.op == Mixed::kCast ? 1 : request.input_count();
  for (int i = 0; i < inputs; ++i)
    strides[(i + 3 - first) % 3] = read_as_is(kernel, request, i, shape);
  body.count = element_count(shape);
  if (!fill_walk(body.walk, shape, strides, order)) return kTooManyAxes;
  const Port a = input_port(kernel, request, first);
  const Port b = input_port(kernel, request, inputs > 1 ? first + 1 : kNone);
  const Port y = output_port(kernel, request, body.op == Mixed::kWhere ? promoted(request) : to);
  return launching(kernel, request, body, [=](Mixed& mixed, const KernelArgs& args) {
    mixed.a = a.of<Numbers>(args);
    mixed.b = b.of<Numbers>(args);
    mixed.condition = args.in<std::uint8_t>(0);
    mixed.y = y.of<Numbers>(args);
  });
}

/// Whether no level can stand for more than float16 holds, as those of a quantized mask do.
bool has_small_scales(const KernelRequest& request) {
  const Constant& scales = request.inputs[1].constant;
  if (!scales) return false;
  const auto [low, high] = integer_range(request.dtype(0));
  const TensorStats stats = TensorStats::of(scales->dense());
  return std::max(-stats.min, stats.max) * (high - low) <= 65504;
}

KernelOrReason prepare_quantize(const KernelRequest& request) {
  Quantize body;
  body.reverses = request.op.ends_with("DequantizeLinear");
  const DType result = request.outputs[0].dtype;
  const DType levels = body.reverses ? request.dtype(0) : result;
  const DTypeSet floats = only(body.reverses ? result : request.dtype(0)) | only(request.dtype(1));
  if (is_float(levels) || (floats & ~kDeviceFloats))
    return decline("needs integer levels, and floats of 16 or 32 bits");
  if (!body.reverses) {
    if (request.attrs().integer("precision") != 0) return decline("takes no stated precision");
    body.quotient = division_dtype(request);
    const auto [low, high] = integer_range(levels);
    body.low = static_cast<float>(low);
    body.high = static_cast<float>(high);
    if (body.high != high) return decline("needs levels of at most 16 bits");
  }
  const QuantizedAxis axis = quantized_axis(request);
  body.count = element_count(request.output_shape());
  body.size = axis.size;
  body.inner = axis.inner;
  body.block = axis.block;
  Kernel kernel;
  if (axis.size == 1 && axis.block == 0) {
    kernel = writing_in(request, elementwise_order(request));
    kernel.input(0).strides = kernel.output_strides;
  }
  const std::array ports{
      input_port(kernel, request, 0), input_port(kernel, request, 1),
      input_port(kernel, request, 2),
      output_port(kernel, request,
                  body.reverses && has_small_scales(request) ? narrowest(request) : result)};
  return launching(kernel, request, body, [ports](Quantize& bound, const KernelArgs& args) {
    bound.floats = ports[bound.reverses ? 3 : 0].of(args);
    bound.levels = ports[bound.reverses ? 0 : 3].of<Integers>(args);
    bound.scales = ports[1].of(args);
    bound.zeros = ports[2].of<Integers>(args);
  });
}

}  // namespace

void add_elementwise_kernels(KernelRegistry& registry) {
  registry.add(strf("{} {} {}", unary_ops(), kBinaryOps, fused::kChain), "cuda.chain",
               prepare_chain);
  registry.add(strf("BatchNormalization {}", fused::kBatchNorm), "cuda.chain", prepare_batch_norm);
  registry.add(join(keys_of(mixed_ops()), " "), "cuda.mixed", prepare_mixed);
  registry.add(
      "QuantizeLinear DequantizeLinear com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear",
      "cuda.quantize", prepare_quantize);
}

}  // namespace opscope::cuda
