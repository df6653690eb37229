// The functions of one and two elements, and the epilogue of a product.
#pragma once

#include "kernels/cuda/bodies/elements.h"
#include "kernels/unary.h"

namespace opscope::cuda {

OPSCOPE_BODY inline bool is_nan(float x) { return x != x; }  // NOLINT(misc-redundant-expression)

OPSCOPE_BODY inline float clip(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// What the formulas in kernels/unary.h are made of.
OPSCOPE_BODY inline float splat(float x) { return x; }
OPSCOPE_BODY inline float negated(float x) { return -x; }
OPSCOPE_BODY inline float abs_of(float x) { return fabsf(x); }
OPSCOPE_BODY inline float sqrt_of(float x) { return sqrtf(x); }
OPSCOPE_BODY inline float exp_of(float x) { return expf(x); }
OPSCOPE_BODY inline float log_of(float x) { return logf(x); }
OPSCOPE_BODY inline float tanh_of(float x) { return tanhf(x); }
OPSCOPE_BODY inline float erf_of(float x) { return erff(x); }
OPSCOPE_BODY inline float floor_of(float x) { return floorf(x); }
OPSCOPE_BODY inline float round_of(float x) { return rintf(x); }
OPSCOPE_RARE inline float sin_of(float x) { return sinf(x); }
OPSCOPE_RARE inline float cos_of(float x) { return cosf(x); }
OPSCOPE_RARE inline float expm1_of(float x) { return expm1f(x); }
OPSCOPE_RARE inline float softplus_of(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }
OPSCOPE_BODY inline float mul_add(float a, float b, float c) { return a * b + c; }
OPSCOPE_BODY inline float if_negative(float x, float yes, float no) { return x < 0 ? yes : no; }
OPSCOPE_BODY inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
OPSCOPE_BODY inline float hard_swish(float x) { return x * clip(x / 6 + 0.5F, 0, 1); }
OPSCOPE_BODY inline float gelu(float x) { return 0.5F * x * erfcf(-0.707106781F * x); }
OPSCOPE_BODY inline float gelu_tanh(float x) {
  return x * sigmoid(1.59576912F * x * (1 + 0.044715F * x * x));
}

OPSCOPE_RARE inline float apply(Unary f, float x) {
  const float alpha = f.alpha;
  const float beta = f.beta;
#define OPSCOPE_CASE(kind, op, formula) \
  case Unary::kind: return formula;
  switch (f.kind) { OPSCOPE_ACTIVATIONS(OPSCOPE_CASE) }
#undef OPSCOPE_CASE
  return x;
}

OPSCOPE_BODY inline float apply(Binary f, float a, float b) {
  switch (f) {
    case Binary::kAdd: return a + b;
    case Binary::kSub: return a - b;
    case Binary::kMul: return a * b;
    case Binary::kDiv: return a / b;
    case Binary::kMax: return is_nan(b) || b > a ? b : a;
    case Binary::kMin: return is_nan(b) || b < a ? b : a;
    case Binary::kPRelu: return a < 0 ? a * b : a;
  }
  return a;
}

/// Integer arithmetic wraps. There is no division.
OPSCOPE_BODY inline int64_t apply(Binary f, int64_t a, int64_t b) {
  const auto left = static_cast<std::uint64_t>(a);
  const auto right = static_cast<std::uint64_t>(b);
  if (f == Binary::kAdd) return static_cast<int64_t>(left + right);
  if (f == Binary::kSub) return static_cast<int64_t>(left - right);
  if (f == Binary::kMul) return static_cast<int64_t>(left * right);
  return f == Binary::kMax ? greater(a, b) : lesser(a, b);
}

/// Only the functions that networks spend time in are written out for every lane.
template <int N>
OPSCOPE_BODY void apply(const Unary& f, Pack<N>& x) {
  switch (f.kind) {
    case Unary::kIdentity: return;
    case Unary::kClip: return x.fill([&](int i) { return clip(x.at[i], f.alpha, f.beta); });
    case Unary::kGelu: return x.fill([&](int i) { return gelu(x.at[i]); });
    case Unary::kSwish: return x.fill([&](int i) { return x.at[i] * sigmoid(x.at[i] * f.alpha); });
    default: return x.fill([&](int i) { return apply(f, x.at[i]); });
  }
}

template <int N>
OPSCOPE_BODY Pack<N> apply(Binary f, Pack<N> a, const Pack<N>& b) {
  switch (f) {
    case Binary::kAdd: a.add(b); break;
    case Binary::kMul: a.fill([&](int i) { return a.at[i] * b.at[i]; }); break;
    case Binary::kMax: a.fill([&](int i) { return apply(Binary::kMax, a.at[i], b.at[i]); }); break;
    default: a.fill([&](int i) { return apply(f, a.at[i], b.at[i]); });
  }
  return a;
}

/// How a product whose channels are innermost ends: y = activation(x + bias + residual).
struct Epilogue {
  Floats bias{};
  Floats residual{};
  Unary activation{};
  Floats y{};

  template <int N>
  OPSCOPE_BODY void operator()(Pack<N> x, int64_t i, int64_t channel) const {
    if (bias) x.add(bias.load<N>(channel));
    if (residual) x.add(residual.load<N>(i));
    apply(activation, x);
    y.store(i, x);
  }
};

}  // namespace opscope::cuda
