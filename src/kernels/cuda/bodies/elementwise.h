// Element-wise bodies. Each writes a compact output in its order in memory.
#pragma once

#include "kernels/cuda/bodies/common.h"

namespace opscope::cuda {

/// Several float32 ops in a row, each rounded as if it ran alone.
struct Chain {
  static constexpr const char* kName = "chain";
  int64_t count = 0;
  Walk<kMaxChainInputs> walk;
  const float* inputs[kMaxChainInputs] = {};
  float* y = nullptr;
  int length = 0;
  Link links[kMaxChainLinks] = {};

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    float value = inputs[0][offsets.at[0]];
    for (int n = 0; n < length; ++n) {
      const Link& link = links[n];
      if (link.operand < 0) {
        value = apply(link.unary, value);
        continue;
      }
      const float other = inputs[link.operand][offsets.at[link.operand]];
      value = link.swapped ? apply(link.binary, other, value) : apply(link.binary, value, other);
    }
    y[i] = value;
  }
};

/// Casts, comparisons, Where and integer arithmetic, on bool, int32, int64 and float32.
struct Mixed {
  static constexpr const char* kName = "mixed";
  enum Op {
    kCast,
    kNot,
    kIsNaN,
    kAnd,
    kOr,
    kXor,
    kEqual,
    kLess,
    kLessOrEqual,
    kGreater,
    kGreaterOrEqual,
    kAdd,
    kSub,
    kMul,
    kMax,
    kMin,
    kWhere
  };

  int64_t count = 0;
  Walk<3> walk;
  Op op = kCast;
  DType from = DType::kFloat32;  ///< Of a and b.
  DType to = DType::kFloat32;
  const void* a = nullptr;
  const void* b = nullptr;
  const std::uint8_t* condition = nullptr;
  void* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    if (from == DType::kFloat32) {
      finish(i, offsets.at[2], widen(from, a, offsets.at[0]),
             b ? widen(from, b, offsets.at[1]) : 0);
    } else {
      finish(i, offsets.at[2], integer(a, offsets.at[0]), b ? integer(b, offsets.at[1]) : 0);
    }
  }

 private:
  OPSCOPE_BODY int64_t integer(const void* data, int64_t at) const {
    if (from == DType::kBool) return static_cast<const std::uint8_t*>(data)[at] != 0;
    if (from == DType::kInt32) return static_cast<const std::int32_t*>(data)[at];
    return static_cast<const int64_t*>(data)[at];
  }

  // As the reference kernels convert: NaN to 0, and saturating at 64 bits.
  OPSCOPE_BODY static int64_t whole(int64_t x) { return x; }
  OPSCOPE_BODY static int64_t whole(float x) {
    return is_nan(x) ? 0 : x >= 0x1p63F ? INT64_MAX : static_cast<int64_t>(fmaxf(x, -0x1p63F));
  }

  template <class T>
  OPSCOPE_BODY void put(int64_t i, T value) const {
    if (to == DType::kBool) static_cast<std::uint8_t*>(y)[i] = value != 0;
    if (to == DType::kInt32)
      static_cast<std::int32_t*>(y)[i] = static_cast<std::int32_t>(whole(value));
    if (to == DType::kInt64) static_cast<int64_t*>(y)[i] = whole(value);
    if (to == DType::kFloat32) static_cast<float*>(y)[i] = static_cast<float>(value);
  }

  template <class T>
  OPSCOPE_BODY void finish(int64_t i, int64_t condition_at, T p, T q) const {
    const auto left = static_cast<std::uint64_t>(whole(p));  // Integer arithmetic wraps.
    const auto right = static_cast<std::uint64_t>(whole(q));
    switch (op) {
      case kCast: return put(i, p);
      case kNot: return put<int64_t>(i, p == 0);
      case kIsNaN: return put<int64_t>(i, is_nan(static_cast<float>(p)));
      case kAnd: return put<int64_t>(i, p != 0 && q != 0);
      case kOr: return put<int64_t>(i, p != 0 || q != 0);
      case kXor: return put<int64_t>(i, p != q);
      case kEqual: return put<int64_t>(i, p == q);
      case kLess: return put<int64_t>(i, p < q);
      case kLessOrEqual: return put<int64_t>(i, p <= q);
      case kGreater: return put<int64_t>(i, p > q);
      case kGreaterOrEqual: return put<int64_t>(i, p >= q);
      case kAdd: return put(i, static_cast<int64_t>(left + right));
      case kSub: return put(i, static_cast<int64_t>(left - right));
      case kMul: return put(i, static_cast<int64_t>(left * right));
      case kMax: return put(i, q > p ? q : p);
      case kMin: return put(i, q < p ? q : p);
      case kWhere: return put(i, condition[condition_at] ? p : q);
    }
  }
};

/// float32 to a 16-bit float, for a product in that precision.
struct Narrow {
  static constexpr const char* kName = "narrow";
  int64_t count = 0;
  const float* x = nullptr;
  DType to = DType::kFloat16;
  void* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const { narrow(to, y, i, x[i]); }
};

/// The part of an epilogue that a library did not take on. `x` may be `y`.
struct Finish {
  static constexpr const char* kName = "finish";
  int64_t count = 0;
  DType from = DType::kFloat32;
  const void* x = nullptr;
  Epilogue epilogue;
  float* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const { y[i] = epilogue(widen(from, x, i), i); }
};

}  // namespace opscope::cuda
