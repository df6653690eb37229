// The Fourier transform of audio models. A complex64 is held as the uint64 of its bits.
#include "graph/ops/tflite/parts.h"

namespace opscope::tflite {
namespace {

Part as_type(Composite& c, const Part& x, DType to) {
  return c("tflite.bits", {x}, {{"to", onnx_code(to)}});
}

Parts real_transform(Composite& c) {
  c.op.expect_rank(0, 2);
  c.op.expect_shape(1, {2});
  const Ints lengths = c.op.ints(1);
  const int rank = c.op.rank(0);
  const auto along = [&](const Part& x, int axis, int one_sided) {
    const auto whole = [&](int64_t value) { return c.constant(Tensor::from({}, {value})); };
    return c("DFT", {x, whole(lengths[axis]), whole(rank - 2 + axis)}, {{"onesided", one_sided}});
  };
  return {as_type(c, along(along(c("Unsqueeze", {c.in(0), c.ints({-1})}), 1, 1), 0, 0),
                  DType::kUInt64)};
}

}  // namespace

void define_spectra(const Definer& define) {
  define("RFFT2D", "x lengths!", real_transform);
  define("COMPLEX_ABS", "x", [](Composite& c) -> Parts {
    return {c.reduce("ReduceL2", as_type(c, c.in(0), DType::kFloat32), {-1}, false)};
  });
  define("REAL IMAG", "x", [](Composite& c) -> Parts {
    const Part which = c.scalar(is_op(c, "REAL") ? 0 : 1, DType::kInt64);
    return {c("Gather", {as_type(c, c.in(0), DType::kFloat32), which}, {{"axis", -1}})};
  });
  define("BITCAST", "x",
         [](Composite& c) -> Parts { return {as_type(c, c.in(0), c.attrs().dtype("to"))}; });
}

}  // namespace opscope::tflite
