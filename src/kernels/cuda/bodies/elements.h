// Tensors as bodies read and write them: in whichever dtype they lie, as float or as int64.
#pragma once

#include <cstring>
#include <stdexcept>

#include "kernels/cuda/bodies/common.h"
#include "runtime/elements.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace opscope::cuda {

/// The floats that a thread takes at once where it can: 16 bytes of 16-bit ones.
inline constexpr int kLanes = 8;

template <int N>
struct Pack {
  float at[N];

  /// Sets each lane to `lane(i)`.
  template <class Lane>
  OPSCOPE_BODY void fill(const Lane& lane) {
    OPSCOPE_UNROLL
    for (int i = 0; i < N; ++i) at[i] = lane(i);
  }

  OPSCOPE_BODY void add(const Pack& other) {
    fill([&](int i) { return at[i] + other.at[i]; });
  }

  OPSCOPE_BODY void add_product(const Pack& a, const Pack& b) {
    fill([&](int i) { return fmaf(a.at[i], b.at[i], at[i]); });
  }

  OPSCOPE_BODY float sum() const {
    float total = at[0];
    OPSCOPE_UNROLL
    for (int i = 1; i < N; ++i) total += at[i];
    return total;
  }

  OPSCOPE_BODY float dot(const Pack& other) const {
    float total = 0;
    OPSCOPE_UNROLL
    for (int i = 0; i < N; ++i) total = fmaf(at[i], other.at[i], total);
    return total;
  }
};

template <int N>
OPSCOPE_BODY Pack<N> pack_of(float value) {
  Pack<N> pack;
  pack.fill([&](int) { return value; });
  return pack;
}

/// float32, float16 or bfloat16. A pack of kLanes must lie at a multiple of 16 bytes.
struct Floats {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;

  OPSCOPE_BODY explicit operator bool() const { return data != nullptr; }
  OPSCOPE_BODY float operator[](int64_t i) const { return load<1>(i).at[0]; }
  OPSCOPE_BODY void set(int64_t i, float value) const { store<1>(i, {value}); }

#ifdef __CUDACC__
  template <int N>
  __device__ Pack<N> load(int64_t i) const {
    if (dtype == DType::kFloat32) return load_as<float, N>(i);
    return dtype == DType::kFloat16 ? load_as<__half, N>(i) : load_as<__nv_bfloat16, N>(i);
  }

  template <int N>
  __device__ void store(int64_t i, const Pack<N>& pack) const {
    if (dtype == DType::kFloat32) return store_as<float>(i, pack);
    dtype == DType::kFloat16 ? store_as<__half>(i, pack) : store_as<__nv_bfloat16>(i, pack);
  }

 private:
  template <class T, int N>
  struct alignas(N == 1 ? sizeof(T) : 16) Run {
    T at[N];
  };

  // Copied as plain words, since a copy of 16-bit floats is compiled to one move for each.
  template <class T, int N>
  __device__ static void move(Run<T, N>& to, const Run<T, N>& from) {
    if constexpr (N == 1) {
      to = from;
    } else {
      OPSCOPE_UNROLL
      for (int i = 0; i < sizeof(to) / sizeof(uint4); ++i)
        reinterpret_cast<uint4*>(&to)[i] = reinterpret_cast<const uint4*>(&from)[i];
    }
  }

  template <class T, int N>
  __device__ Pack<N> load_as(int64_t i) const {
    Run<T, N> run;
    move(run, *reinterpret_cast<const Run<T, N>*>(static_cast<const T*>(data) + i));
    Pack<N> pack;
    pack.fill([&](int lane) { return static_cast<float>(run.at[lane]); });
    return pack;
  }

  template <class T, int N>
  __device__ void store_as(int64_t i, const Pack<N>& pack) const {
    Run<T, N> run;
    OPSCOPE_UNROLL
    for (int lane = 0; lane < N; ++lane) run.at[lane] = static_cast<T>(pack.at[lane]);
    move(*reinterpret_cast<Run<T, N>*>(static_cast<T*>(const_cast<void*>(data)) + i), run);
  }
#else
  template <int N>
  Pack<N> load(int64_t i) const {
    Pack<N> pack;
    convert_elements(dtype, address(i, N), DType::kFloat32, pack.at, N);
    return pack;
  }

  template <int N>
  void store(int64_t i, const Pack<N>& pack) const {
    convert_elements(DType::kFloat32, pack.at, dtype, address(i, N), N);
  }

 private:
  void* address(int64_t i, int lanes) const {
    char* at = static_cast<char*>(const_cast<void*>(data)) + i * (dtype == DType::kFloat32 ? 4 : 2);
    if (lanes > 1 && reinterpret_cast<std::uintptr_t>(at) % 16 != 0)
      throw std::logic_error("a misaligned address");
    return at;
  }
#endif
};

/// Calls `work` with the dtype as a constant. Loads that have no branch between them can all be in
/// flight at once.
template <class Work>
OPSCOPE_BODY void with_constant(DType dtype, const Work& work) {
  if (dtype == DType::kFloat32) return work(std::integral_constant<DType, DType::kFloat32>());
  if (dtype == DType::kFloat16) return work(std::integral_constant<DType, DType::kFloat16>());
  work(std::integral_constant<DType, DType::kBFloat16>());
}

OPSCOPE_BODY inline float rounded_to(DType dtype, float value) {
#ifdef __CUDACC__
  if (dtype == DType::kFloat32) return value;
  return dtype == DType::kFloat16 ? static_cast<float>(static_cast<__half>(value))
                                  : static_cast<float>(static_cast<__nv_bfloat16>(value));
#else
  float memory = 0;
  const Floats stored{&memory, dtype};
  stored.set(0, value);
  return stored[0];
#endif
}

/// bool, or any integer dtype but uint64.
struct Integers {
  const void* data = nullptr;
  DType dtype = DType::kInt64;

  OPSCOPE_BODY explicit operator bool() const { return data != nullptr; }

  OPSCOPE_BODY int64_t operator[](int64_t i) const {
    switch (dtype) {
      case DType::kInt64: return at<int64_t>(i);
      case DType::kInt32: return at<std::int32_t>(i);
      case DType::kBool: return at<std::uint8_t>(i) != 0;
      case DType::kInt4:
      case DType::kInt8: return at<std::int8_t>(i);
      case DType::kInt16: return at<std::int16_t>(i);
      case DType::kUInt16: return at<std::uint16_t>(i);
      case DType::kUInt32: return at<std::uint32_t>(i);
      default: return at<std::uint8_t>(i);
    }
  }

  /// It wraps.
  OPSCOPE_BODY void set(int64_t i, int64_t value) const {
    switch (dtype) {
      case DType::kInt64: at<int64_t>(i) = value; break;
      case DType::kInt32:
      case DType::kUInt32: at<std::uint32_t>(i) = static_cast<std::uint32_t>(value); break;
      case DType::kInt16:
      case DType::kUInt16: at<std::uint16_t>(i) = static_cast<std::uint16_t>(value); break;
      case DType::kBool: at<std::uint8_t>(i) = value != 0; break;
      default: at<std::uint8_t>(i) = static_cast<std::uint8_t>(value);
    }
  }

 private:
  template <class T>
  OPSCOPE_BODY T& at(int64_t i) const {
    return static_cast<T*>(const_cast<void*>(data))[i];
  }
};

OPSCOPE_BODY inline std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

/// Safe among threads.
OPSCOPE_BODY inline void raise_to(int* place, int value) {
#ifdef __CUDACC__
  atomicMax(place, value);
#else
  *place = greater(*place, value);
#endif
}

}  // namespace opscope::cuda
