// Element-wise bodies. Each writes a compact output in its order in memory.
#pragma once

#include "kernels/cuda/bodies/functions.h"

namespace opscope::cuda {

/// Several float ops in a row, in float32. With none, it only changes the layout and the dtype.
struct Chain {
  static constexpr const char* kName = "chain";
  int64_t count = 0;
  Walk<kMaxChainInputs> walk{};
  bool packs = false;  ///< Each index is kLanes elements, and so is a step along the first axis.
  Floats inputs[kMaxChainInputs] = {};
  Floats y{};
  int length = 0;
  Link links[kMaxChainLinks] = {};

  OPSCOPE_BODY void operator()(int64_t i) const { packs ? run<kLanes>(i) : run<1>(i); }

 private:
  template <int N>
  OPSCOPE_BODY void run(int64_t i) const {
    const auto read = [&](int input) {
      const int64_t at = walk.offset(input, i);
      return N > 1 && walk.strides[0][input] == 0 ? pack_of<N>(inputs[input][at])
                                                  : inputs[input].load<N>(at);
    };
    Pack<N> value = read(0);
    for (int n = 0; n < length; ++n) {
      const Link& link = links[n];
      if (link.operand < 0) {
        apply(link.unary, value);
        continue;
      }
      const Pack<N> other = read(link.operand);
      value = link.swapped ? apply(link.binary, other, value) : apply(link.binary, value, other);
    }
    y.store(i * N, value);
  }
};

/// A tensor of Floats or of Integers.
struct Numbers {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;

  OPSCOPE_BODY bool are_floats() const {
    return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
  }

  OPSCOPE_BODY float real(int64_t i) const {
    return are_floats() ? Floats{data, dtype}[i] : static_cast<float>(whole(i));
  }
  OPSCOPE_BODY int64_t whole(int64_t i) const { return Integers{data, dtype}[i]; }

  OPSCOPE_BODY void set(int64_t i, int64_t value) const {
    are_floats() ? Floats{data, dtype}.set(i, static_cast<float>(value))
                 : Integers{data, dtype}.set(i, value);
  }

  // As the reference kernels convert: NaN to 0, and saturating at 64 bits.
  OPSCOPE_BODY void set(int64_t i, float x) const {
    if (are_floats()) return Floats{data, dtype}.set(i, x);
    Integers{data, dtype}.set(i, dtype == DType::kBool ? x != 0
                                 : is_nan(x)           ? 0
                                 : x >= 0x1p63F        ? INT64_MAX
                                                       : static_cast<int64_t>(fmaxf(x, -0x1p63F)));
  }
};

// The float functions that only `Mixed` has, as ROW(op, function).
#define OPSCOPE_RARE_FUNCTIONS(ROW) \
  ROW(Tan, tanf)                    \
  ROW(Sinh, sinhf)                  \
  ROW(Cosh, coshf)                  \
  ROW(Asin, asinf)                  \
  ROW(Acos, acosf)                  \
  ROW(Atan, atanf)                  \
  ROW(Asinh, asinhf)                \
  ROW(Acosh, acoshf)                \
  ROW(Atanh, atanhf)                \
  ROW(Log1p, log1pf)

/// Casts, comparisons, Where, those functions, powers and integer arithmetic.
struct Mixed {
  static constexpr const char* kName = "mixed";
  enum Op {
#define OPSCOPE_KIND(op, function) k##op,
    OPSCOPE_RARE_FUNCTIONS(OPSCOPE_KIND)
#undef OPSCOPE_KIND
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
    kAbs,
    kNeg,
    kPow,
    kBinary,
    kBitwiseAnd,
    kBitwiseOr,
    kBitwiseXor,
    kBitwiseNot,
    kWhere
  };

  int64_t count = 0;
  Walk<3> walk{};
  Op op = kCast;
  Binary binary = Binary::kAdd;
  Numbers a{};
  Numbers b{};
  const std::uint8_t* condition = nullptr;
  Numbers y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    if (a.are_floats()) {
      finish(i, offsets.at[2], a.real(offsets.at[0]), b.data ? b.real(offsets.at[1]) : 0);
    } else {
      finish(i, offsets.at[2], a.whole(offsets.at[0]), b.data ? b.whole(offsets.at[1]) : 0);
    }
  }

 private:
  template <class T>
  OPSCOPE_BODY void finish(int64_t i, int64_t condition_at, T p, T q) const {
    bool truth = false;
    switch (op) {
      case kNot: truth = p == 0; break;
      case kIsNaN: truth = is_nan(static_cast<float>(p)); break;
      case kAnd: truth = p != 0 && q != 0; break;
      case kOr: truth = p != 0 || q != 0; break;
      case kXor: truth = p != q; break;
      case kEqual: truth = p == q; break;
      case kLess: truth = p < q; break;
      case kLessOrEqual: truth = p <= q; break;
      case kGreater: truth = p > q; break;
      case kGreaterOrEqual: truth = p >= q; break;
      default: return y.set(i, number(condition_at, p, q));
    }
    Integers{y.data, DType::kBool}.set(i, truth);
  }

  template <class T>
  OPSCOPE_BODY T number(int64_t condition_at, T p, T q) const {
    if constexpr (std::is_same_v<T, float>) {
#define OPSCOPE_CASE(name, function) \
  if (op == k##name) return function(p);
      OPSCOPE_RARE_FUNCTIONS(OPSCOPE_CASE)
#undef OPSCOPE_CASE
      if (op == kPow) return powf(p, q);
    } else {
      if (op == kBitwiseAnd) return p & q;
      if (op == kBitwiseOr) return p | q;
      if (op == kBitwiseXor) return p ^ q;
      if (op == kBitwiseNot) return ~p;
    }
    switch (op) {
      case kAbs: return p < 0 ? apply(Binary::kSub, T{0}, p) : p;
      case kNeg: return apply(Binary::kSub, T{0}, p);
      case kBinary: return apply(binary, p, q);
      case kWhere: return condition[condition_at] ? p : q;
      default: return p;
    }
  }
};

/// The part of an epilogue that a library did not take on. `x` may be its `y`.
struct Finish {
  static constexpr const char* kName = "finish";
  int64_t count = 0;
  bool packs = false;
  int64_t channels = 1;
  Floats x{};
  Epilogue epilogue{};

  OPSCOPE_BODY void operator()(int64_t i) const { packs ? run<kLanes>(i * kLanes) : run<1>(i); }

 private:
  template <int N>
  OPSCOPE_BODY void run(int64_t i) const {
    epilogue(x.load<N>(i), i, epilogue.bias ? Digits{i}.next(channels) : 0);
  }
};

/// QuantizeLinear or DequantizeLinear, of a tensor seen as `QuantizedAxis` has it.
struct Quantize {
  static constexpr const char* kName = "quantize";
  int64_t count = 0;
  int64_t size = 1;
  int64_t inner = 1;
  int64_t block = 0;
  bool reverses = false;
  DType quotient = DType::kFloat32;
  float low = 0;
  float high = 0;
  Floats floats{};
  Integers levels{};
  Floats scales{};
  Integers zeros{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    int64_t which = 0;
    if (size > 1 || block > 0) {
      Digits digits{i};
      const int64_t within = digits.next(inner);
      which = digits.next(size);
      if (block > 0)
        which = (digits.rest * ((size + block - 1) / block) + which / block) * inner + within;
    }
    const int64_t zero = zeros ? zeros[which] : 0;
    if (reverses) return floats.set(i, static_cast<float>(levels[i] - zero) * scales[which]);
    const float level = rintf(rounded_to(quotient, floats[i] / scales[which]));
    levels.set(i, static_cast<int64_t>(fminf(fmaxf(level + static_cast<float>(zero), low), high)));
  }
};

}  // namespace opscope::cuda
