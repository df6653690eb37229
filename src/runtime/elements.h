// Reading and writing single elements of any dtype, at any alignment. Simple rather than fast.
#pragma once

#include <cstdint>

#include "runtime/dtype.h"

namespace opscope {

float float16_to_float(std::uint16_t bits);
float bfloat16_to_float(std::uint16_t bits);

/// Round to nearest, ties to even.
std::uint16_t to_float16(double value);
std::uint16_t to_bfloat16(double value);

// T is double, std::int64_t or std::uint64_t. A float becomes an integer by truncation, saturating
// at 64 bits, with NaN as 0; an integer becomes a narrower one by wrapping.
template <class T>
T load_element(DType dtype, const void* data, std::int64_t index);
template <class T>
void store_element(DType dtype, void* data, std::int64_t index, T value);

/// Calls `work` with a zero of the type, among those three, that holds every value of `dtype`.
template <class Work>
void with_wide_type(DType dtype, Work&& work) {
  if (is_float(dtype)) {
    work(double{});
  } else if (dtype == DType::kUInt64) {
    work(std::uint64_t{});
  } else {
    work(std::int64_t{});
  }
}

void convert_elements(DType from, const void* source, DType to, void* destination,
                      std::int64_t count);

}  // namespace opscope
