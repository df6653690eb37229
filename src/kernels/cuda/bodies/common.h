// What the bodies of our own GPU kernels share. A body is a struct of parameters with a call
// operator, and compiles both for the device and for the host, where the tests run it.
//
// A flat body has `count` and `operator()(index)`, called once for each index in any order.
//
// A block body has `blocks`, `shared_floats()` and `operator()(block, index)`. Its Block offers:
//   each(count, work)   work(i) for i in [0, count), spread over the threads, then a barrier
//   sum(count, term)    the sum of term(i), in every thread, then a barrier
//   max(count, term)    likewise, passing over NaN
//   shared()            memory that the block's threads share
//
// nvcc cannot compile fmt, so nothing here may include it.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/unary.h"
#include "runtime/elements.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define OPSCOPE_BODY __device__
#define OPSCOPE_RARE __device__ __noinline__  // So that it costs other kernels no registers.
#else
#define OPSCOPE_BODY
#define OPSCOPE_RARE
#endif

namespace opscope::cuda {

using std::int64_t;

inline constexpr int kMaxRank = 8;

/// Turns a flat index into an offset in each of N strided tensors.
template <int N>
struct Walk {
  int rank = 0;
  int64_t sizes[kMaxRank] = {};  ///< Innermost first.
  int64_t strides[kMaxRank][N] = {};

  struct Offsets {
    int64_t at[N];
  };

  OPSCOPE_BODY Offsets operator()(int64_t index) const {
    Offsets result{};
    for (int axis = 0; axis < rank; ++axis) {
      // Division in 32 bits is several times faster on a GPU.
      const int64_t rest =
          axis + 1 == rank ? 0
          : (index | sizes[axis]) >> 32 == 0
              ? static_cast<std::uint32_t>(index) / static_cast<std::uint32_t>(sizes[axis])
              : index / sizes[axis];
      for (int k = 0; k < N; ++k) result.at[k] += (index - rest * sizes[axis]) * strides[axis][k];
      index = rest;
    }
    return result;
  }
};

/// Where a kernel leaves word of a bad index, in host memory that the device can write.
struct Fault {
  int site = 0;  ///< 0 for none.
  int64_t index = 0;
  int64_t size = 0;
};

OPSCOPE_BODY inline float widen(DType dtype, const void* data, int64_t i) {
  if (dtype == DType::kFloat32) return static_cast<const float*>(data)[i];
#ifdef __CUDACC__
  if (dtype == DType::kFloat16) return __half2float(static_cast<const __half*>(data)[i]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[i]);
#else
  return static_cast<float>(load_element<double>(dtype, data, i));
#endif
}

/// To float16 or bfloat16.
OPSCOPE_BODY inline void narrow(DType dtype, void* data, int64_t i, float value) {
#ifdef __CUDACC__
  if (dtype == DType::kFloat16) {
    static_cast<__half*>(data)[i] = __float2half_rn(value);
  } else {
    static_cast<__nv_bfloat16*>(data)[i] = __float2bfloat16_rn(value);
  }
#else
  store_element<double>(dtype, data, i, value);
#endif
}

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

OPSCOPE_BODY inline float apply(const Unary& f, float x) {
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

/// What follows a product whose channels are innermost: activation(x + bias + residual).
struct Epilogue {
  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t channels = 1;
  Unary activation{};

  OPSCOPE_BODY float operator()(float x, int64_t i) const {
    if (bias) x += bias[i % channels];
    if (residual) x += residual[i];
    return apply(activation, x);
  }
};

}  // namespace opscope::cuda
