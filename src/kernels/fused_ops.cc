// FusedConv and FusedGemm are our own fusions under other names, and their inputs come in the same
// order. They run on the same kernels, and so keep channels-last from one step to the next.
#include "graph/ops/microsoft.h"
#include "kernels/elementwise.h"

namespace opscope {
namespace {

void lend_kernels(KernelRegistry& registry, const char* from, const char* to) {
  for (const KernelRegistry::Entry& entry : registry.find(from)) {
    registry.add(to, entry.name, [from, prepare = entry.prepare](const KernelRequest& given) {
      const Node activation = fused_activation(given.attrs());
      const std::optional<Unary> function =
          activation.op == "Identity"
              ? Unary{}
              : unary_of(activation.op, {&activation, kPartsOpset, 1, {given.inputs[0]}});
      if (!function) return decline("has no fast form of {}", activation.op);
      KernelRequest request = given;
      request.op = from;
      request.activation = *function;
      return prepare(request);
    });
  }
}

}  // namespace

void add_fused_op_kernels(KernelRegistry& registry) {
  lend_kernels(registry, fused::kConv, "com.microsoft.FusedConv");
  lend_kernels(registry, fused::kMatMul, "com.microsoft.FusedGemm");
}

}  // namespace opscope
