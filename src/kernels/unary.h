#pragma once

#include <cstdint>

// The activations, and the other float functions of one element that fast kernels know. A row is
// ROW(kind, op, formula), and gives that op a fast kernel and a place in fusions, on the CPU and on
// a GPU. `alpha` and `beta` are the op's attributes of those names, or Selu's `gamma`. A row with
// no op is chosen by `unary_of`. A formula is compiled for vectors and for floats, so it may use
// only + - * / and the functions that cpu/simd/math-inl.h and cuda/bodies/common.h both have.
#define OPSCOPE_ACTIVATIONS(ROW)                                                      \
  ROW(kIdentity, "", x)                                                               \
  ROW(kClip, "", clip(x, alpha, beta))                                                \
  ROW(kLeakyRelu, "LeakyRelu", if_negative(x, (x * alpha), x))                        \
  ROW(kHardSigmoid, "HardSigmoid", clip(mul_add(x, alpha, beta), splat(0), splat(1))) \
  ROW(kHardSwish, "HardSwish", hard_swish(x))                                         \
  ROW(kSigmoid, "Sigmoid", sigmoid(x))                                                \
  ROW(kSwish, "Swish", (x * sigmoid(x * alpha)))                                      \
  ROW(kTanh, "Tanh", tanh_of(x))                                                      \
  ROW(kGelu, "Gelu", gelu(x))                                                         \
  ROW(kGeluTanh, "", gelu_tanh(x))                                                    \
  ROW(kErf, "Erf", erf_of(x))                                                         \
  ROW(kExp, "Exp", exp_of(x))                                                         \
  ROW(kLog, "Log", log_of(x))                                                         \
  ROW(kSqrt, "Sqrt", sqrt_of(x))                                                      \
  ROW(kReciprocal, "Reciprocal", splat(1) / x)                                        \
  ROW(kNeg, "Neg", negated(x))                                                        \
  ROW(kAbs, "Abs", abs_of(x))                                                         \
  ROW(kSin, "Sin", sin_of(x))                                                         \
  ROW(kCos, "Cos", cos_of(x))                                                         \
  ROW(kExpm1, "Expm1", expm1_of(x))                                                   \
  ROW(kElu, "Elu", if_negative(x, (alpha * expm1_of(x)), x))                          \
  ROW(kCelu, "Celu", if_negative(x, (alpha * expm1_of(x / alpha)), x))                \
  ROW(kSelu, "Selu", (beta * if_negative(x, (alpha * expm1_of(x)), x)))               \
  ROW(kSoftplus, "Softplus", softplus_of(x))                                          \
  ROW(kMish, "Mish", (x * tanh_of(softplus_of(x))))                                   \
  ROW(kSoftsign, "Softsign", x / (splat(1) + abs_of(x)))                              \
  ROW(kThreshold, "ThresholdedRelu", if_negative(alpha - x, x, splat(0)))             \
  ROW(kSign, "Sign", if_negative(x, splat(-1), if_negative(negated(x), splat(1), x))) \
  ROW(kFloor, "Floor", floor_of(x))                                                   \
  ROW(kCeil, "Ceil", negated(floor_of(negated(x))))                                   \
  ROW(kRound, "Round", round_of(x))                                                   \
  ROW(kSquare, "", (x * x))                                                           \
  ROW(kCube, "", (x * x * x))

namespace opscope {

/// A row of that table, alone or fused into another kernel. Relu is a kClip.
struct Unary {
#define OPSCOPE_KIND(kind, op, formula) kind,
  enum Kind : std::uint8_t { OPSCOPE_ACTIVATIONS(OPSCOPE_KIND) };
#undef OPSCOPE_KIND

  Kind kind = kIdentity;
  float alpha = 0;
  float beta = 0;
};

/// A float function of two elements that fast kernels know.
enum class Binary : std::uint8_t { kAdd, kSub, kMul, kDiv, kMax, kMin, kPRelu };

/// One op in a chain of element-wise ones: `unary`, or `binary` with another input.
struct Link {
  Unary unary{};
  Binary binary = Binary::kAdd;
  int operand = -1;      ///< That input, if there is one.
  bool swapped = false;  ///< It is the left-hand one.
};

inline constexpr int kMaxChainLinks = 8;
inline constexpr int kMaxChainInputs = 5;

}  // namespace opscope
