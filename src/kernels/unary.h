#pragma once

#include <cstdint>

namespace opscope {

/// A float function of one element that fast kernels know, alone or fused into another kernel.
struct Unary {
  enum Kind : std::uint8_t {
    kIdentity,
    kClip,  ///< To [alpha, beta]. Relu is one.
    kLeakyRelu,
    kHardSigmoid,
    kHardSwish,
    kSigmoid,
    kSwish,
    kTanh,
    kGelu,
    kGeluTanh,
    kErf,
    kExp,
    kLog,
    kSqrt,
    kReciprocal,
    kNeg,
    kAbs,
    kSquare,
    kCube,
  };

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
