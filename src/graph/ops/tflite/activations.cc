// Functions of one tensor. Of integers, each is a table that LiteRT's own arithmetic fills in.
#include <numbers>

#include "graph/ops/tflite/parts.h"

namespace opscope::tflite {
namespace {

using OfLevel = std::function<int64_t(int64_t)>;
using OfReal = std::function<float(float)>;

/// The two tensors' codings.
struct Ends {
  explicit Ends(const OpContext& context)
      : op(context),
        x(Quantized::input(op)),
        y(Quantized::output(op)),
        clamp(Rescale::to_output(op)) {}

  Multiplier ratio() const { return Multiplier::nearest(double{x.scale} / y.scale); }

  const OpContext& op;
  Quantized x;
  Quantized y;
  Rescale clamp;
};

/// NaN gives `low`.
int64_t whole(float value, float low, float high) {
  return static_cast<int64_t>(std::fmin(std::fmax(std::round(value), low), high));
}

/// For 16 bits: 512 straight pieces, each moved by half of its error in the middle.
OfLevel interpolated(const Ends& it, const OfReal& function) {
  const auto real = [](const Quantized& tensor, int level) {
    return tensor.scale * static_cast<float>(level - tensor.zero);
  };
  const float first = real(it.x, INT16_MIN);
  const float step = (real(it.x, INT16_MAX) - first) / 512;
  const float inverse = 65536 / (real(it.y, INT16_MAX) - real(it.y, INT16_MIN));
  std::vector<int64_t> table(
      513, whole(function(real(it.x, INT16_MAX)) * inverse, INT16_MIN, INT16_MAX));
  for (int i = 0; i < 512; ++i) {
    const float at = first + static_cast<float>(i) * step;
    const float here = std::round(function(at) * inverse);
    const float straight =
        std::round((function(first + static_cast<float>(i + 1) * step) * inverse + here) / 2);
    const float error = straight - std::round(function(at + step / 2) * inverse);
    table[i] = whole(here - std::round(error / 2), INT16_MIN, INT16_MAX);
  }
  return [table](int64_t level) {
    const int64_t index = 256 + (level >> 7);
    const auto slope = static_cast<std::int16_t>(table[index + 1] - table[index]);
    return static_cast<std::int16_t>(table[index] + ((slope * (level & 127) + 64) >> 7));
  };
}

OfLevel through_reals(const Ends& it, const OfReal& function) {
  if (it.x.dtype == DType::kInt16) return interpolated(it, function);
  return [it, function](int64_t level) {
    const float real = function(it.x.scale * static_cast<float>(level - it.x.zero));
    return it.clamp.finish(whole(real * (1 / it.y.scale), -1e9, 1e9));
  };
}

OfLevel sigmoid_of(const Ends& it, bool as_tanh) {
  if (it.x.dtype != DType::kInt16) {
    return through_reals(it,
                         [=](float x) { return as_tanh ? std::tanh(x) : 1 / (1 + std::exp(-x)); });
  }
  double multiplier = std::min(it.x.scale * 4096.0 * 3, 1e9);
  int shift = 0;
  for (; multiplier <= 32767.0 / 2 && shift <= 30; ++shift) multiplier *= 2;
  return [=, factor = static_cast<int64_t>(multiplier)](int64_t level) {
    return tabled_sigmoid((level * factor + (int64_t{1} << shift) / 2) >> shift, as_tanh);
  };
}

OfLevel clamped(Ends it, float low, float high) {
  const auto level = [&](float real) {
    return it.clamp.finish(whole(real / it.y.scale, -1e9, 1e9));
  };
  std::tie(it.clamp.low, it.clamp.high) = std::pair(level(low), level(high));
  return [it, ratio = it.ratio()](int64_t x) {
    return it.clamp.finish(ratio.saturating_times(x - it.x.zero));
  };
}

OfLevel leaky(const Ends& it) {
  const float alpha = it.op.attrs().real("alpha");
  return [it, alpha, ratio = it.ratio(),
          below = Multiplier::nearest(std::abs(double{it.x.scale} * alpha / it.y.scale))](
             int64_t level) {
    const int64_t x = level - it.x.zero;
    return it.clamp.finish(x >= 0 ? ratio.saturating_times(x)
                                  : (alpha < 0 ? -1 : 1) * below.saturating_times(x));
  };
}

/// In 16-bit steps: x at the output's scale, times a gate that goes from 0 at -3 to 1 at 3.
OfLevel hard_swish(const Ends& it) {
  if (size_of(it.x.dtype) > 1) throw unsupported("expected floats or 8 bits, found {}", it.x.dtype);
  const float fine = it.x.scale / 128;
  return [it, to_output = Multiplier::nearest(fine / it.y.scale),
          to_gate = Multiplier::nearest(fine / (3.F / 32768))](int64_t level) {
    const auto times = [](int64_t x, const Multiplier& m) {
      return (x * std::min<int64_t>((m.value + (1 << 15)) >> 16, INT16_MAX) + (1 << 14)) >> 15;
    };
    const auto shifted = [](int64_t x, int64_t by) {
      const double exact = std::round(std::ldexp(static_cast<double>(x), static_cast<int>(by)));
      return static_cast<int64_t>(std::clamp<double>(exact, INT16_MIN, INT16_MAX));
    };
    const int64_t x = (level - it.x.zero) * 128;
    const int64_t early = std::max<int64_t>(to_gate.shift - 1, 0);
    const int64_t gate =
        (shifted(times(shifted(x, early), to_gate), to_gate.shift - early) + 32768) >> 1;
    return it.clamp.finish(shifted(gate * times(x, to_output) / 32768, to_output.shift));
  };
}

OfLevel inverse_root(const Ends& it) {
  if (it.x.dtype == DType::kInt16)
    return interpolated(
        it, [&](float x) { return x <= 0 ? INT16_MAX * it.y.scale : 1 / std::sqrt(x); });
  constexpr int kSpareBits = 20;
  Multiplier ratio = Multiplier::nearest(1. / (std::sqrt(it.x.scale) * it.y.scale));
  ratio.shift -= kSpareBits;
  return [it, ratio](int64_t level) {
    if (level <= it.x.zero) return it.clamp.high;
    Multiplier root = Multiplier::inverse_root(level - it.x.zero);
    root.shift += kSpareBits;
    return it.clamp.finish(ratio.saturating_times(root.saturating_times(1)));
  };
}

OfLevel gelu(const Ends& it) {
  if (!it.op.attrs().flag("approximate"))
    return through_reals(it, [](float x) {
      return 0.5F * x * std::erfc(x * static_cast<float>(-std::numbers::sqrt2 / 2));
    });
  const auto slope = static_cast<float>(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return through_reals(
      it, [=](float x) { return 0.5F * x * (1 + std::tanh(slope * (x + 0.044715F * x * x * x))); });
}

OfLevel logarithm(const Ends& it) {
  const float lowest = static_cast<float>(it.clamp.low - it.y.zero) * it.y.scale;
  return through_reals(it, [=](float x) { return x <= 0 ? lowest : std::log(x); });
}

using InFloats = std::function<Part(Composite&, const Part&)>;

InFloats onnx(const char* op) {
  return [op](Composite& c, const Part& x) { return c(op, {x}); };
}

}  // namespace

void define_activations(const Definer& define) {
  const auto add = [&](const char* name, const InFloats& in_floats,
                       const std::function<OfLevel(const Ends&)>& in_levels) {
    define.unary(name, [=](Composite& c) -> Parts {
      if (!Quantized::input(c.op)) return {in_floats(c, c.in(0))};
      const Ends ends(c.op);
      return {tabulated(c, c.in(0), ends.y.dtype, in_levels(ends))};
    });
  };
  const auto plain = [&](const char* name, const InFloats& in_floats, float (*function)(float)) {
    add(name, in_floats, [=](const Ends& it) { return through_reals(it, function); });
  };
  const auto clip = [&](const char* name, float low, float high) {
    const InFloats bounded = [=](Composite& c, const Part& x) {
      return c("Clip", {x, c.scalar(low, x.dtype), c.scalar(high, x.dtype)});
    };
    add(name, std::isinf(high) ? onnx("Relu") : bounded,
        [=](const Ends& it) { return clamped(it, low, high); });
  };
  clip("RELU", 0, INFINITY);
  clip("RELU6", 0, 6);
  clip("RELU_N1_TO_1", -1, 1);
  clip("RELU_0_TO_1", 0, 1);
  add("LOGISTIC", onnx("Sigmoid"), [](const Ends& it) { return sigmoid_of(it, false); });
  add("TANH", onnx("Tanh"), [](const Ends& it) { return sigmoid_of(it, true); });
  add("HARD_SWISH", onnx("HardSwish"), hard_swish);
  add("LOG", onnx("Log"), logarithm);
  add(
      "LEAKY_RELU",
      [](Composite& c, const Part& x) {
        return c("LeakyRelu", {x}, {{"alpha", c.attrs().real("alpha")}});
      },
      leaky);
  add(
      "GELU",
      [](Composite& c, const Part& x) {
        return c("Gelu", {x}, {{"approximate", c.attrs().flag("approximate") ? "tanh" : "none"}});
      },
      gelu);
  add(
      "RSQRT", [](Composite& c, const Part& x) { return c("Reciprocal", {c("Sqrt", {x})}); },
      inverse_root);
  add("ABS", onnx("Abs"), [](const Ends& it) -> OfLevel {
    return [it, ratio = it.ratio()](int64_t x) {
      return it.clamp.finish(ratio.saturating_times(std::abs(x - it.x.zero)));
    };
  });
  plain("ELU", onnx("Elu"), [](float x) { return x < 0 ? std::expm1(x) : x; });
  plain("EXP", onnx("Exp"), [](float x) { return std::exp(x); });
  add("SQRT", onnx("Sqrt"), [](const Ends& it) -> OfLevel {
    return [it](int64_t x) {
      const float root = std::sqrt(it.x.scale * static_cast<float>(x - it.x.zero));
      return it.clamp.finish(whole(std::trunc(root / it.y.scale), 0, 1e9));
    };
  });
  plain(
      "SQUARE", [](Composite& c, const Part& x) { return c("Mul", {x, x}); },
      [](float x) { return x * x; });
  for (const char* op : {"Neg", "Sin", "Cos", "Floor", "Ceil", "Round", "Sign"}) {
    std::string name = op;
    for (char& letter : name) letter = static_cast<char>(letter & ~0x20);
    define.unary(
        name, [op](Composite& c) -> Parts { return {quantized(c, c(op, {dequantized(c, 0)}))}; });
  }
  define.unary("LOGICAL_NOT", [](Composite& c) -> Parts { return {c("Not", {c.in(0)})}; });
  define.unary("CAST DENSIFY", [](Composite& c) -> Parts { return {c.in(0)}; });
  define.unary("DEQUANTIZE", [](Composite& c) -> Parts { return {dequantized(c, 0)}; });
  define.unary("QUANTIZE", [](Composite& c) -> Parts {
    const Part x = c.in(0);
    if (is_float(x.dtype)) return {quantized(c, x)};
    const Ends it(c.op);
    const Rescale rescale = it.clamp.by({double{it.x.scale} / it.y.scale});
    if (size_of(x.dtype) > 1)
      return {rescale(c, c.with("Sub", c.cast(x, DType::kInt32), static_cast<double>(it.x.zero)))};
    return {tabulated(c, x, it.y.dtype, [&](int64_t level) {
      return rescale.finish(rescale.multipliers[0].saturating_times(level - it.x.zero));
    })};
  });
}

}  // namespace opscope::tflite
