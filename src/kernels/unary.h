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

}  // namespace opscope
