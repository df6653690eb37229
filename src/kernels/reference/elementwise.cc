#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/clip.h"
#include "kernels/reference/reference.h"
#include "runtime/errors.h"
#include "runtime/float8.h"

namespace opscope {
namespace {

struct Coefficients {
  double alpha;
  double beta;
};
using RealFunction = double (*)(double x, Coefficients c);

template <class T, class Function>
void map_elements(const ReferenceCall& call, const Function& function) {
  const Elements x = call.in(0);
  const Elements y = call.out();
  for (int64_t i = 0, count = y.count(); i < count; ++i) y.set<T>(i, function(x.get<T>(i)));
}

ReferenceKernel real(RealFunction function) {
  return [=](const ReferenceCall& call) {
    const Coefficients c{call.attrs().real_or("alpha", 0), call.attrs().real_or("beta", 0)};
    map_elements<double>(call, [&](double x) { return function(x, c); });
  };
}

/// For a function that is exact on integers too.
template <class Function>
ReferenceKernel unary(Function function) {
  return [=](const ReferenceCall& call) {
    with_wide_type(call.op.dtype(0), [&]<class T>(T) { map_elements<T>(call, function); });
  };
}

/// Folds `function` over the broadcast inputs from the left, rounding at each step.
template <class Function>
ReferenceKernel binary(Function function) {
  return [=](const ReferenceCall& call) {
    const Elements y = call.out();
    if (call.op.input_count() == 1) y.copy(0, call.in(0), 0, y.count());
    with_wide_type(call.op.dtype(0), [&]<class T>(T) {
      for (int input = 1; input < call.op.input_count(); ++input) {
        const Elements a = input == 1 ? call.in(0) : y;
        const Elements b = call.in(input);
        int64_t next = 0;
        StridedLoop<2>(y.shape, {a.strides_as(y.shape), b.strides_as(y.shape)})
            .for_each([&](const auto& at) {
              y.set(next++, static_cast<T>(function(a.get<T>(at[0]), b.get<T>(at[1]))));
            });
      }
    });
  };
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
T negate(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
T clip(T x, T low, T high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) throw invalid("integer division by zero; expected a divisor other than 0");
    if (is_negative(b) && negate(b) == 1) return negate(a);
  }
  return a / b;
}

template <class T>
T remainder(T a, T b, bool truncated) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = static_cast<T>(static_cast<Wrapping<T>>(a) - multiply(divide(a, b), b));
  } else {
    rest = std::fmod(a, b);
    if (rest == 0 && !truncated) return std::copysign(0.0, b);
  }
  return !truncated && rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}

/// The parity of an integer exponent decides the sign, and a double may not hold it.
double real_power(double base, const Elements& exponents, int64_t at) {
  if (is_float(exponents.dtype) || !std::signbit(base)) return std::pow(base, exponents.get(at));
  const double magnitude = std::pow(-base, exponents.get(at));
  return exponents.get<std::uint64_t>(at) % 2 == 0 ? magnitude : -magnitude;
}

void run_pow(const ReferenceCall& call) {
  const Elements base = call.in(0);
  const Elements exponent = call.in(1);
  const Elements y = call.out();
  int64_t next = 0;
  StridedLoop<2>(y.shape, {base.strides_as(y.shape), exponent.strides_as(y.shape)})
      .for_each([&](const auto& at) {
        const double real = real_power(base.get(at[0]), exponent, at[1]);
        const double times = exponent.get(at[1]);
        const bool whole = !is_float(exponent.dtype) ||
                           (times == std::floor(times) && times < 64 && std::abs(real) < 0x1p63);
        if (is_float(base.dtype) || times < 0 || !whole) return y.set(next++, real);
        std::uint64_t result = 1;
        auto square = base.get<std::uint64_t>(at[0]);
        for (auto bits = exponent.get<std::uint64_t>(at[1]); bits > 0; bits >>= 1) {
          if (bits & 1) result *= square;
          square *= square;
        }
        y.set(next++, result);
      });
}

void run_shrink(const ReferenceCall& call) {
  const double bias = call.attrs().real("bias");
  const double limit = call.attrs().real("lambd");
  const auto shrink = [&]<class T>(T) {
    const auto step = load_element<Wrapping<T>>(DType::kFloat64, &bias, 0);
    map_elements<T>(call, [&](T x) {
      const auto real = static_cast<double>(x);
      return static_cast<T>(real < -limit ? x + step : real > limit ? x - step : 0);
    });
  };
  // With a whole bias, integers stay exact.
  bias == std::floor(bias) ? with_wide_type(call.op.dtype(0), shrink) : shrink(double{});
}

void run_clip(const ReferenceCall& call) {
  with_wide_type(call.op.dtype(0), [&]<class T>(T) {
    const auto bound = [&](int input, const char* attribute, double unbounded) {
      if (call.op.has(input)) return call.in(input).get<T>(0);
      if (std::is_unsigned_v<T> && unbounded < 0) unbounded = 0;
      const double given = call.attrs().has(attribute) ? call.attrs().real(attribute) : unbounded;
      return load_element<T>(DType::kFloat64, &given, 0);
    };
    const double most = omitted_clip_bound(call.op.dtype(0));
    const T low = bound(1, "min", -most);
    const T high = bound(2, "max", most);
    map_elements<T>(call, [&](T x) { return clip(x, low, high); });
  });
}

void run_where(const ReferenceCall& call) {
  const Elements y = call.out();
  int64_t next = 0;
  StridedLoop<3>(y.shape, {call.in(0).strides_as(y.shape), call.in(1).strides_as(y.shape),
                           call.in(2).strides_as(y.shape)})
      .for_each([&](const auto& at) {
        const int chosen = call.in(0).get(at[0]) != 0 ? 1 : 2;
        y.copy(next++, call.in(chosen), at[chosen]);
      });
}

void run_cast(const ReferenceCall& call) {
  const Elements y = call.out();
  if (!is_float8(y.dtype) || call.attrs().flag("saturate"))
    return convert_elements(call.op.dtype(0), call.in(0).data, y.dtype, y.data, y.count());
  for (int64_t i = 0; i < y.count(); ++i)
    static_cast<std::uint8_t*>(y.data)[i] = to_float8(y.dtype, call.in(0).get(i), false);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)); }

void run_gelu(const ReferenceCall& call) {
  const bool approximate = call.attrs().text("approximate") == "tanh";
  map_elements<double>(call, [&](double x) {
    if (!approximate) return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  });
}

void add_real_functions(ReferenceKernels& kernels) {
  using C = Coefficients;
  kernels["Exp"] = real([](double x, C) { return std::exp(x); });
  kernels["Log"] = real([](double x, C) { return std::log(x); });
  kernels["Sqrt"] = real([](double x, C) { return std::sqrt(x); });
  kernels["Reciprocal"] = real([](double x, C) { return 1 / x; });
  kernels["Sin"] = real([](double x, C) { return std::sin(x); });
  kernels["Cos"] = real([](double x, C) { return std::cos(x); });
  kernels["Tan"] = real([](double x, C) { return std::tan(x); });
  kernels["Sinh"] = real([](double x, C) { return std::sinh(x); });
  kernels["Cosh"] = real([](double x, C) { return std::cosh(x); });
  kernels["Asin"] = real([](double x, C) { return std::asin(x); });
  kernels["Acos"] = real([](double x, C) { return std::acos(x); });
  kernels["Atan"] = real([](double x, C) { return std::atan(x); });
  kernels["Asinh"] = real([](double x, C) { return std::asinh(x); });
  kernels["Acosh"] = real([](double x, C) { return std::acosh(x); });
  kernels["Atanh"] = real([](double x, C) { return std::atanh(x); });
  kernels["Expm1"] = real([](double x, C) { return std::expm1(x); });
  kernels["Log1p"] = real([](double x, C) { return std::log1p(x); });
  kernels["Tanh"] = real([](double x, C) { return std::tanh(x); });
  kernels["Erf"] = real([](double x, C) { return std::erf(x); });
  kernels["Floor"] = real([](double x, C) { return std::floor(x); });
  kernels["Ceil"] = real([](double x, C) { return std::ceil(x); });
  kernels["Round"] = real([](double x, C) { return std::nearbyint(x); });
  kernels["IsNaN"] = real([](double x, C) { return std::isnan(x) ? 1.0 : 0.0; });
  kernels["Sigmoid"] = real([](double x, C) { return sigmoid(x); });
  kernels["Softplus"] = real([](double x, C) { return softplus(x); });
  kernels["Softsign"] = real([](double x, C) { return x / (1 + std::abs(x)); });
  kernels["Mish"] = real([](double x, C) { return x * std::tanh(softplus(x)); });
  kernels["HardSwish"] = real([](double x, C) { return x * clip(x / 6 + 0.5, 0.0, 1.0); });
  kernels["HardSigmoid"] = real([](double x, C c) { return clip(c.alpha * x + c.beta, 0.0, 1.0); });
  kernels["LeakyRelu"] = real([](double x, C c) { return x < 0 ? c.alpha * x : x; });
  kernels["Elu"] = real([](double x, C c) { return x < 0 ? c.alpha * std::expm1(x) : x; });
  kernels["Swish"] = real([](double x, C c) { return x * sigmoid(c.alpha * x); });
  kernels["Celu"] =
      real([](double x, C c) { return x < 0 ? c.alpha * std::expm1(x / c.alpha) : x; });
  kernels["ThresholdedRelu"] = real([](double x, C c) { return x > c.alpha ? x : 0; });
  kernels["Gelu"] = run_gelu;
  kernels["Selu"] = [](const ReferenceCall& call) {
    const double alpha = call.attrs().real("alpha");
    const double gamma = call.attrs().real("gamma");
    map_elements<double>(call,
                         [&](double x) { return gamma * (x < 0 ? alpha * std::expm1(x) : x); });
  };
  kernels["Shrink"] = run_shrink;
  kernels["IsInf"] = [](const ReferenceCall& call) {
    const bool negative = call.attrs().flag("detect_negative");
    const bool positive = call.attrs().flag("detect_positive");
    map_elements<double>(call,
                         [&](double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
  };
}

/// `function` sees its inputs with their signs extended to 64 bits.
template <class Function>
ReferenceKernel bitwise(Function function) {
  return binary([=]<class T>(T a, T b) -> T {
    if constexpr (std::is_integral_v<T>) return function(a, b);
    return 0;
  });
}

void run_bit_shift(const ReferenceCall& call) {
  const bool left = call.attrs().choice("direction", {"LEFT", "RIGHT"}) == 0;
  bitwise([left]<class T>(T x, T by) -> T {
    if (is_negative(by) || by >= 64) return !left && is_negative(x) ? -1 : 0;
    return left ? static_cast<T>(Wrapping<T>(x) << by) : x >> by;
  })(call);
}

void add_bit_functions(ReferenceKernels& kernels) {
  kernels["BitwiseAnd"] = bitwise(std::bit_and<>());
  kernels["BitwiseOr"] = bitwise(std::bit_or<>());
  kernels["BitwiseXor"] = bitwise(std::bit_xor<>());
  kernels["BitwiseNot"] = [](const ReferenceCall& call) {
    map_elements<std::uint64_t>(call, std::bit_not<>());
  };
  kernels["BitShift"] = run_bit_shift;
  kernels["BitCast"] = [](const ReferenceCall& call) {
    call.out().copy(0, call.in(0), 0, call.out().count());
  };
}

}  // namespace

void add_elementwise_references(ReferenceKernels& kernels) {
  add_real_functions(kernels);
  add_bit_functions(kernels);
  kernels["Neg"] = unary([](auto x) { return negate(x); });
  kernels["Abs"] = unary([](auto x) { return x > 0 ? x : x == 0 ? 0 : negate(x); });
  kernels["Sign"] = unary([]<class T>(T x) { return x > 0 ? 1 : is_negative(x) ? T(-1) : x; });
  kernels["Relu"] = unary([](auto x) { return is_negative(x) ? 0 : x; });
  kernels["Not"] = unary([](auto x) { return x == 0; });
  kernels["Clip"] = run_clip;

  kernels["Add"] = kernels["Sum"] = binary([]<class T>(T a, T b) { return Wrapping<T>(a) + b; });
  kernels["Sub"] = binary([]<class T>(T a, T b) { return Wrapping<T>(a) - b; });
  kernels["Mul"] = binary([](auto a, auto b) { return multiply(a, b); });
  kernels["Div"] = binary([](auto a, auto b) { return divide(a, b); });
  kernels["Mod"] = [](const ReferenceCall& call) {
    const bool truncated = call.attrs().flag("fmod");
    binary([=](auto a, auto b) { return remainder(a, b, truncated); })(call);
  };
  kernels["Pow"] = run_pow;
  kernels["Max"] = binary([](auto a, auto b) { return std::isnan(b) || b > a ? b : a; });
  kernels["Min"] = binary([](auto a, auto b) { return std::isnan(b) || b < a ? b : a; });
  kernels["PRelu"] =
      binary([](auto x, auto slope) { return is_negative(x) ? multiply(x, slope) : x; });
  kernels["And"] = binary([](auto a, auto b) { return a != 0 && b != 0; });
  kernels["Or"] = binary([](auto a, auto b) { return a != 0 || b != 0; });
  kernels["Xor"] = binary(std::not_equal_to<>());
  kernels["Equal"] = binary(std::equal_to<>());
  kernels["Less"] = binary(std::less<>());
  kernels["LessOrEqual"] = binary(std::less_equal<>());
  kernels["Greater"] = binary(std::greater<>());
  kernels["GreaterOrEqual"] = binary(std::greater_equal<>());

  kernels["Where"] = run_where;
  kernels["Cast"] = kernels["CastLike"] = run_cast;
}

}  // namespace opscope
