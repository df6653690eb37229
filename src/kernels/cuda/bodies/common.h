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
// One with no shared memory may have `by_warps()`, which makes each warp a Block of its own.
//
// nvcc cannot compile fmt, so nothing here may include it.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define OPSCOPE_BODY __device__
#define OPSCOPE_RARE __device__ __noinline__  // So that it costs other kernels no registers.
#define OPSCOPE_UNROLL _Pragma("unroll")
#define OPSCOPE_UNROLL_SOME _Pragma("unroll 8")
#else
#define OPSCOPE_BODY
#define OPSCOPE_RARE
#define OPSCOPE_UNROLL
#define OPSCOPE_UNROLL_SOME
#endif

namespace opscope::cuda {

using std::int64_t;

inline constexpr int kMaxRank = 8;

template <class T>
OPSCOPE_BODY T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
OPSCOPE_BODY T greater(T a, T b) {
  return a < b ? b : a;
}

/// Takes an index apart, innermost axis first.
struct Digits {
  int64_t rest = 0;

  OPSCOPE_BODY int64_t next(int64_t size) {
    const int64_t whole = rest;
    // Division in 32 bits is several times faster on a GPU.
    rest = (whole | size) >> 32 == 0
               ? static_cast<std::uint32_t>(whole) / static_cast<std::uint32_t>(size)
               : whole / size;
    return whole - rest * size;
  }
  OPSCOPE_BODY int next(int size) { return static_cast<int>(next(int64_t{size})); }
};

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
    Digits digits{index};
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t position = axis + 1 == rank ? digits.rest : digits.next(sizes[axis]);
      OPSCOPE_UNROLL
      for (int k = 0; k < N; ++k) result.at[k] += position * strides[axis][k];
    }
    return result;
  }

  /// In one of them alone.
  OPSCOPE_BODY int64_t offset(int k, int64_t index) const {
    int64_t at = 0;
    Digits digits{index};
    for (int axis = 0; axis + 1 < rank; ++axis) at += digits.next(sizes[axis]) * strides[axis][k];
    return at + digits.rest * strides[rank - 1][k];
  }
};

/// Where a kernel leaves word of a bad input, in host memory that the device can write.
struct Fault {
  int site = 0;  ///< 0 for none.
  int64_t value = 0;
  int64_t detail = 0;
};

struct FaultSite {
  Fault* fault = nullptr;
  int site = 0;

  // Kernels run one after another, so the first one's word stands.
  OPSCOPE_BODY void report(int64_t value, int64_t detail) const {
    if (fault->site == 0 || fault->site == site) *fault = {site, value, detail};
  }

  /// The index counted from the front, or -1 once it has been reported.
  OPSCOPE_BODY int64_t checked(int64_t index, int64_t size) const {
    if (index >= -size && index < size) return index < 0 ? index + size : index;
    report(index, size);
    return -1;
  }
};

/// How far a decoder's caches are filled, as `CacheFill` has it on the device.
struct Fill {
  int64_t past = 0;
  int64_t total = 0;
};

}  // namespace opscope::cuda
