#include "kernels/cuda/products.h"

namespace opscope::cuda {
namespace {

/// What to ask of the library, from the most to the least. An activation must come last of all.
std::vector<Extras> offers(const EpiloguePlan& plan) {
  const Unary& f = plan.activation;
  const bool bias = plan.bias.index != kNone;
  const bool residual = plan.residual.index != kNone;
  const bool relu = f.kind == Unary::kClip && f.alpha == 0 && f.beta == INFINITY;
  std::vector<Extras> list;
  if (relu || f.kind == Unary::kGeluTanh)
    list.push_back({bias, residual, relu ? Extras::kRelu : Extras::kGeluTanh});
  if (bias || residual) list.push_back({bias, residual});
  list.emplace_back();
  return list;
}

/// A batch that is too large, as some calls of `kPiece` matrices and one of the rest.
std::optional<LibraryCall> in_pieces(Gpu& gpu, const BlasProblem& whole) {
  constexpr int64_t kPiece = kMostBlasBatch / kLanes * kLanes;  // So that each stays aligned.
  const int64_t full = (whole.batch - 1) / kPiece;
  BlasProblem piece = whole;
  piece.batch = kPiece;
  const std::optional<LibraryCall> each = gpu.prepare(piece);
  piece.batch = whole.batch - full * kPiece;
  const std::optional<LibraryCall> last = gpu.prepare(piece);
  if (!each || !last) return std::nullopt;
  const auto run = [whole, full, each = each->run, last = last->run](Operands o) {
    const auto after = [](const void* data, int64_t stride, DType dtype) {
      return data ? static_cast<char*>(const_cast<void*>(data)) + kPiece * stride * size_of(dtype)
                  : nullptr;
    };
    for (int64_t i = 0; i < full; ++i) {
      each(o);
      o.x = after(o.x, whole.x.batch_stride, whole.factors);
      o.w = after(o.w, whole.w.batch_stride, whole.factors);
      o.residual = after(o.residual, whole.m * whole.n, whole.result);
      o.y = after(o.y, whole.m * whole.n, whole.result);
    }
    last(o);
  };
  return LibraryCall{run, std::max(each->workspace_bytes, last->workspace_bytes)};
}

}  // namespace

EpiloguePlan::EpiloguePlan(Kernel& kernel, const KernelRequest& request, DType result,
                           Inputs inputs, bool alike)
    : bias(input_port(kernel, request, inputs.bias, alike ? std::optional(result) : std::nullopt)),
      residual(input_port(kernel, request, inputs.residual,
                          alike ? std::optional(result) : std::nullopt)),
      activation(request.activation),
      y(output_port(kernel, request, result)) {}

std::function<std::optional<LibraryCall>(const Extras&)> blas_call(Gpu& gpu,
                                                                   const BlasProblem& problem) {
  return [&gpu, problem](const Extras& extras) {
    BlasProblem asked = problem;
    asked.extras = extras;
    return asked.batch > kMostBlasBatch ? in_pieces(gpu, asked) : gpu.prepare(asked);
  };
}

KernelOrReason finish_product(Kernel kernel, const KernelRequest& request,
                              const LibraryProduct& product) {
  const EpiloguePlan whole(kernel, request, product.result, product.inputs, true);
  std::optional<LibraryCall> found;
  Extras taken;
  for (const Extras& offer : offers(whole)) {
    taken = offer;
    found = product.prepare(offer);
    if (found) break;
  }
  if (!found) return kNotInLibrary;
  EpiloguePlan rest = whole;
  if (taken.bias) rest.bias = {};
  if (taken.residual) rest.residual = {};
  if (taken.activation != Extras::kNone) rest.activation = {};
  const bool finishes = rest.bias.index != kNone || rest.residual.index != kNone ||
                        rest.activation.kind != Unary::kIdentity;
  const bool packs = product.channels % kLanes == 0;
  const int64_t count = element_count(request.output_shape()) / (packs ? kLanes : 1);

  kernel.multiplies = product.factors;
  const std::size_t workspace = add_scratch(kernel, static_cast<int64_t>(found->workspace_bytes));
  if (product.weights) kernel.input(1).packed = kernel.input(fused::kScale).packed = true;
  kernel.run = [=, &gpu = gpu_of(request), call = found->run, weights = product.weights,
                before = product.before, channels = product.channels](const KernelArgs& args) {
    const Epilogue all = whole.with(args);
    Operands operands{args.inputs[0],
                      weights ? weights.get() : args.inputs[1],
                      taken.bias ? all.bias.data : nullptr,
                      taken.residual ? all.residual.data : nullptr,
                      args.outputs[0],
                      args.scratch + workspace};
    if (before) before(args, operands);
    call(operands);
    if (finishes) gpu.launch(Finish{count, packs, channels, all.y, rest.with(args)});
  };
  return kernel;
}

}  // namespace opscope::cuda
