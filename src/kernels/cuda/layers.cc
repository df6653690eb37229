// Several products of one input with constant weights, as one.
#include "kernels/cuda/products.h"
#include "kernels/weight_cache.h"

namespace opscope::cuda {
namespace {

/// Layers on one input as one product, each starting at a multiple of kLanes columns.
class JoinedLayers {
 public:
  JoinedLayers(const KernelRequest& request, std::span<const KernelRequest> layers, DType result)
      : depth_(request.shape(0).back()),
        rows_(element_count(request.shape(0)) / depth_),
        factors_(gpu_of(request).product_dtype(request.dtype(0))) {
    std::vector<Constant> weights;
    std::vector<Constant> biases;
    for (const KernelRequest& layer : layers) {
      starts_.push_back(std::exchange(width_, width_ + round_up(layer.shape(1)[1], kLanes)));
      weights.push_back(layer.inputs[1].constant);
      biases.push_back(layer.has(fused::kBias) ? layer.inputs[fused::kBias].constant : nullptr);
    }
    Gpu& gpu = gpu_of(request);
    const bool has_bias = std::ranges::count(biases, nullptr) < std::ssize(biases);
    const WeightLayout layout(width_, depth_, factors_);
    call_ = gpu.prepare(BlasProblem{
        width_, rows_, depth_, 1, layout.matrix, {false, depth_}, 1, factors_, result, {has_bias}});
    if (!call_.has_value()) return;
    const auto joined = [&](const std::vector<Constant>& sources, int64_t depth,
                            const Strides& strides, DType dtype) {
      const auto stored = cached_weights(
          strf("{} layers at {} of {} on {}", dtype, starts_, width_, gpu.name()), sources, [&] {
            const Tensor all(request.dtype(0), {width_, depth});
            for (std::size_t i = 0; i < sources.size(); ++i) {
              if (!sources[i]) continue;
              const Strided& part = *sources[i];
              const auto size = static_cast<int64_t>(size_of(part.dtype));
              const Strides to = part.shape.size() == 2 ? Strides{1, depth} : Strides{1};
              StridedCopy(size, part.shape, part.strides, to)(
                  part.data, static_cast<char*>(all.raw_data()) + starts_[i] * depth * size);
            }
            return store_as(Strided::of(all), strides, &gpu, dtype);
          });
      return std::shared_ptr<const void>(stored, stored->get());
    };
    weights_ = joined(weights, depth_, layout.strides, factors_);
    if (has_bias) bias_ = joined(biases, 1, {1, 1}, result);
  }

  int64_t rows() const { return rows_; }
  int64_t width() const { return width_; }
  int64_t start(std::size_t layer) const { return starts_[layer]; }

  /// Has the kernel take its inputs, and returns what multiplies them into `y`. Null if the library
  /// declines.
  std::function<void(const KernelArgs&, void* y)> attach(Kernel& kernel,
                                                         const KernelRequest& request) const {
    if (!call_.has_value()) return nullptr;
    kernel.input(0).dtype = kernel.multiplies = factors_;
    for (int i = 1; i < request.input_count(); ++i) kernel.input(i).packed = true;
    return [run = call_->run, weights = weights_, bias = bias_,
            workspace = add_scratch(kernel, static_cast<int64_t>(call_->workspace_bytes))](
               const KernelArgs& args, void* y) {
      run({args.inputs[0], weights.get(), bias.get(), nullptr, y, args.scratch + workspace});
    };
  }

 private:
  int64_t depth_;
  int64_t rows_;
  DType factors_;
  int64_t width_ = 0;
  Ints starts_;
  std::optional<LibraryCall> call_;
  std::shared_ptr<const void> weights_;
  std::shared_ptr<const void> bias_;
};

/// Q, K and V, whose results are columns of one matrix. One layer alone gains by that too if its
/// rows would be misaligned, as a vocabulary's often are, since tensor cores are then much slower.
KernelOrReason prepare_siblings(const KernelRequest& request) {
  constexpr int64_t kFewestRagged = 512;
  const bool is_alone = request.parts.empty();
  const auto layers = is_alone ? std::span(&request, 1) : std::span(request.parts);
  const DType factors = gpu_of(request).product_dtype(request.dtype(0));
  if (is_alone && (!is_half(factors) || request.resolved->op->name != "MatMul" ||
                   request.rank(1) != 2 || !request.inputs[1].constant ||
                   request.shape(1)[1] % kLanes == 0 || request.shape(1)[1] < kFewestRagged ||
                   request.has(fused::kResidual) || request.activation.kind != Unary::kIdentity))
    return kNotItsKind;
  if (auto reason = not_floats(request)) return *reason;
  for (const KernelRequest& layer : layers) {
    if (layer.activation.kind != Unary::kIdentity) return decline("takes no activation");
  }
  const JoinedLayers joined(request, layers, factors);
  Kernel kernel;
  kernel.joint_elements = joined.rows() * joined.width();
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Shape& shape = request.outputs[i].shape;
    const std::optional<Strides> strides =
        reshape_strides({joined.rows(), layers[i].shape(1)[1]}, {joined.width(), 1}, shape);
    if (!strides) return decline("needs results whose rows stay apart");
    kernel.joint.push_back({shape, *strides, joined.start(i)});
    output_port(kernel, request, factors, static_cast<int>(i));
  }
  const auto multiply = joined.attach(kernel, request);
  if (!multiply) return kNotInLibrary;
  kernel.run = [multiply](const KernelArgs& args) { multiply(args, args.outputs[0]); };
  return kernel;
}

KernelOrReason prepare_gated(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  const std::span layers(request.parts.data(), 2);
  const int gate = layers[0].activation.kind == Unary::kIdentity ? 1 : 0;
  if (layers[1 - gate].activation.kind != Unary::kIdentity)
    return decline("takes one activation, got two");
  const DType factors = gpu_of(request).product_dtype(request.dtype(0));
  const JoinedLayers joined(request, layers, factors);
  Kernel kernel;
  const auto multiply = joined.attach(kernel, request);
  if (!multiply) return kNotInLibrary;
  const auto size = static_cast<int64_t>(size_of(factors));
  const std::size_t both = add_scratch(kernel, joined.rows() * joined.width() * size);
  Chain body;
  body.count = element_count(request.output_shape());
  const Strides strides{joined.width(), 1};
  fill_walk(body.walk, {joined.rows(), layers[0].shape(1)[1]}, {strides, strides});
  body.links[body.length++] = {.unary = layers[gate].activation};
  body.links[body.length++] = {.binary = Binary::kMul, .operand = 1};
  const Port y = output_port(kernel, request, narrowest(request));
  const std::array starts{joined.start(gate) * size, joined.start(1 - gate) * size};
  return launching(kernel, request, body, [=](Chain& chain, const KernelArgs& args) {
    multiply(args, args.scratch + both);
    for (const int i : {0, 1}) chain.inputs[i] = {args.scratch + both + starts[i], factors};
    chain.y = y.of(args);
  });
}

}  // namespace

void add_layer_kernels(KernelRegistry& registry) {
  registry.add(strf("MatMul {} {}", fused::kMatMul, fused::kSiblings), "cublaslt.layers",
               prepare_siblings);
  registry.add(fused::kGated, "cublaslt.layers", prepare_gated);
}

}  // namespace opscope::cuda
