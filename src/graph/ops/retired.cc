// Ops that ONNX dropped with opset 10, and that old converters wrote and ONNX Runtime still runs.
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// `x` times the attribute of this name.
Part times_attribute(Composite& c, const Part& x, const char* name) {
  return c.with("Mul", x, c.attrs().real(name));
}

/// alpha * function(beta * x).
Parts stretched(Composite& c, const char* function) {
  return {times_attribute(c, c(function, {times_attribute(c, c.in(0), "beta")}), "alpha")};
}

Parts image_scaler(Composite& c) {
  c.op.expect_rank(0, 4, 4);
  const Part scaled = times_attribute(c, c.in(0), "scale");
  const std::vector<double> bias = c.attrs().reals("bias");
  if (bias.empty()) return {scaled};
  if (std::ssize(bias) != scaled.size(1)) {
    throw invalid("attribute 'bias': expected a value for each of {} channels, found {}",
                  scaled.size(1), bias.size());
  }
  return {c("Add",
            {scaled, c.constant(Tensor::from({scaled.size(1), 1, 1}, bias).cast(scaled.dtype))})};
}

/// `border` is left, top, right and bottom. `scale` is a height and width, in place of the last
/// two.
Parts crop_image(Composite& c) {
  c.op.expect_rank(0, 4, 4);
  const Ints border = c.attrs().integers("border");
  const Ints sizes = c.attrs().integers("scale");
  if (border.size() != 4 || (!sizes.empty() && sizes.size() != 2))
    throw invalid("expected 4 values in border and any 2 in scale, found {} and {}", border, sizes);
  Part y = c.in(0);
  for (const int axis : {2, 3}) {
    const int64_t size = y.size(axis);
    const int64_t before = border[3 - axis];
    const int64_t other = sizes.empty() ? border[5 - axis] : sizes[axis - 2];
    if (before < 0 || other < 0 || other > size - before)
      throw invalid("expected a crop within the image, found border {} and scale {}", border,
                    sizes);
    y = c.slice(y, axis, before, sizes.empty() ? size - other : before + other);
  }
  return {y};
}

}  // namespace

void define_retired_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats);
  const char* unary = "X:T -> Y:T";
  add("Affine", unary, "alpha:float=1 beta:float=0", [](Composite& c) {
    return Parts{c.with("Add", times_attribute(c, c.in(0), "alpha"), c.attrs().real("beta"))};
  });
  add("Scale", unary, "scale:float=1",
      [](Composite& c) { return Parts{times_attribute(c, c.in(0), "scale")}; });
  add("ScaledTanh", unary, "alpha:float beta:float",
      [](Composite& c) { return stretched(c, "Tanh"); });
  add("ParametricSoftplus", unary, "alpha:float beta:float",
      [](Composite& c) { return stretched(c, "Softplus"); });
  add("ImageScaler", unary, "scale:float=1 bias?:floats", image_scaler);
  add("Crop", unary, "border:ints scale?:ints", crop_image);
}

}  // namespace opscope
