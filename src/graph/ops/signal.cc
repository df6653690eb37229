// Fourier transforms, and their windows and filters.
#include "graph/composite.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

int64_t whole(const OpContext& op, int input, int64_t least) {
  op.expect_one_element(input);
  const int64_t value = op.ints(input)[0];
  if (value >= least) return value;
  throw invalid("input '{}': expected {} or more, found {}", op.node->inputs[input], least, value);
}

Shapes dft_shapes(const OpContext& op) {
  const Fourier f = fourier(op);
  Shape shape = op.shape(0);
  shape[f.axis] = f.one_sided && !f.inverse ? f.length / 2 + 1 : f.length;
  shape.back() = f.one_sided && f.inverse ? 1 : 2;
  return {shape};
}

Parts short_time_transform(Composite& c) {
  c.op.expect_rank(0, 2, 3);
  const int64_t samples = c.op.shape(0)[1];
  // PyTorch exports a real signal without its last axis, and ONNX Runtime takes that.
  const Part signal =
      c.op.rank(0) == 2 ? c.reshape(c.in(0), {c.op.shape(0)[0], samples, 1}) : c.in(0);
  if (c.op.has(2)) c.op.expect_rank(2, 1, 1);
  const int64_t step = whole(c.op, 1, 1);
  const int64_t length = c.op.has(3) ? whole(c.op, 3, 1) : c.op.has(2) ? c.op.shape(2)[0] : samples;
  if (length > samples)
    throw invalid("expected a frame of at most {} samples, found {}", samples, length);
  const int64_t count = (samples - length) / step + 1;
  const Part starts = c("Mul", {c.range(count, {count, 1}), c.ints({step})});
  const Part frames =
      c("Gather", {signal, c("Add", {starts, c.range(length, {length})})}, {{"axis", 1}});
  return {c("DFT", {c.maybe("Mul", frames, c.along(c.in(2), 2, 4))},
            {{"onesided", c.attrs().integer("onesided")}})};
}

DTypes output_datatype(const TypeContext& op) { return {op.attrs.dtype("output_datatype")}; }

}  // namespace

Fourier fourier(const OpContext& op) {
  op.expect_rank(0, 2);
  if (op.shape(0).back() != 1 && op.shape(0).back() != 2)
    throw invalid("expected a last size of 1 (real) or 2 (complex), found {}", op.shape(0).back());
  Fourier f{.inverse = op.attrs().flag("inverse"), .one_sided = op.attrs().flag("onesided")};
  // With opset 20 the axis became an input, which is -2 if omitted.
  const bool by_attribute = op.opset < 20 || op.attrs().has("axis");
  f.axis = op.has(2)      ? normalize_axis(whole(op, 2, -op.rank(0)), op.rank(0))
           : by_attribute ? op.axis()
                          : normalize_axis(-2, op.rank(0));
  if (f.axis == op.rank(0) - 1) throw invalid("expected an axis before the last, found {}", f.axis);
  const int64_t size = op.shape(0)[f.axis];
  f.length = op.has(1) ? whole(op, 1, 1) : f.inverse && f.one_sided ? 2 * (size - 1) : size;
  return f;
}

void define_signal_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats);
  add("DFT", "input:T dft_length?!:index axis?!:int64 -> output:T",
      "axis:int=1 inverse:int=0 onesided:int=0", dft_shapes);
  add("STFT", "signal:T frame_step!:index window?:T frame_length?!:index -> output:T",
      "onesided:int=1", short_time_transform);
  for (const std::string name : {"Hann", "Hamming", "Blackman"}) {
    add(name + "Window", "size!:index -> output:any",
        std::string("output_datatype:dtype=float32 periodic:int=1") +
            (name == "Hamming" ? " alpha:float=0.54 beta:float=0.46" : ""),
        [](const OpContext& op) { return Shapes{{whole(op, 0, 0)}}; })
        .dtypes = output_datatype;
  }
  add("MelWeightMatrix",
      "num_mel_bins!:index dft_length!:index sample_rate!:index lower_edge_hertz:T "
      "upper_edge_hertz:T -> output:any",
      "output_datatype:dtype=float32",
      [](const OpContext& op) {
        whole(op, 2, 1);
        for (const int input : {3, 4}) op.expect_one_element(input);
        return Shapes{{whole(op, 1, 0) / 2 + 1, whole(op, 0, 0)}};
      })
      .dtypes = output_datatype;
}

}  // namespace opscope
