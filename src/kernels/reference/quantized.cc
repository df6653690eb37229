#include "graph/ops/quantized.h"

#include <cmath>

#include "graph/ops/definitions.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

// The quotient is rounded to the scale's dtype first, as ONNX says: that decides ties.
void run_quantize(const ReferenceCall& call) {
  const QuantizedAxis axis = quantized_axis(call.op);
  const Elements y = call.out();
  const auto [low, high] = integer_range(y.dtype);
  DType precision =
      call.attrs().integer("precision") == 0 ? call.op.dtype(1) : call.attrs().dtype("precision");
  if (!is_float(precision)) precision = DType::kFloat64;
  for (int64_t i = 0, count = y.count(); i < count; ++i) {
    const int64_t which = axis.scale_index(i);
    double quotient = 0;
    store_element(precision, &quotient, 0, call.in(0).get(i) / call.in(1).get(which));
    const double level = std::nearbyint(load_element<double>(precision, &quotient, 0)) +
                         (call.op.has(2) ? call.in(2).get(which) : 0);
    y.set(i, std::fmin(std::fmax(level, low), high));
  }
}

void run_dequantize(const ReferenceCall& call) {
  const QuantizedAxis axis = quantized_axis(call.op);
  const Elements y = call.out();
  for (int64_t i = 0, count = y.count(); i < count; ++i) {
    const int64_t which = axis.scale_index(i);
    y.set(i, (call.in(0).get(i) - (call.op.has(2) ? call.in(2).get(which) : 0)) *
                 call.in(1).get(which));
  }
}

}  // namespace

void add_quantized_references(ReferenceKernels& kernels) {
  kernels["QuantizeLinear"] = kernels["com.microsoft.QuantizeLinear"] = run_quantize;
  kernels["DequantizeLinear"] = kernels["com.microsoft.DequantizeLinear"] = run_dequantize;
}

}  // namespace opscope
