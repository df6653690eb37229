#include "graph/ops/quantized.h"

#include <cmath>

#include "graph/ops/definitions.h"
#include "kernels/reference/reference.h"
#include "runtime/float8.h"

namespace opscope {
namespace {

double rounded_to_dtype(DType dtype, double value) {
  double stored = 0;
  store_element(dtype, &stored, 0, value);
  return load_element<double>(dtype, &stored, 0);
}

void run_quantize(const ReferenceCall& call) {
  const QuantizedAxis axis = quantized_axis(call.op);
  const Elements y = call.out();
  const auto [low, high] = integer_range(y.dtype);
  const DType precision = division_dtype(call.op);
  const bool saturates = call.attrs().flag("saturate");
  // As in onnx.reference, only a stated precision applies to the operands too.
  const DType operands = call.attrs().integer("precision") == 0 ? DType::kFloat64 : precision;
  for (int64_t i = 0, count = y.count(); i < count; ++i) {
    const int64_t which = axis.scale_index(i);
    const double quotient = rounded_to_dtype(operands, call.in(0).get(i)) /
                            rounded_to_dtype(operands, call.in(1).get(which));
    const double level = rounded_to_dtype(precision, quotient);
    const double zero = call.op.has(2) ? call.in(2).get(which) : 0;
    if (is_float8(y.dtype)) {
      static_cast<std::uint8_t*>(y.data)[i] = to_float8(y.dtype, level + zero, saturates);
    } else {
      y.set(i, std::fmin(std::fmax(std::nearbyint(level) + zero, low), high));
    }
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
