#include "runtime/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/float8.h"

namespace opscope {
namespace {

template <class T>
T read_as(const void* data, std::int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * std::int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
void write_as(void* data, std::int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * std::int64_t{sizeof(T)}, &value, sizeof(T));
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr double kTwoTo63 = 9223372036854775808.0;
    if (std::isnan(value)) return 0;
    if (std::is_same_v<To, std::uint64_t> && value >= kTwoTo63) {
      return value < 2 * kTwoTo63 ? static_cast<To>(value) : std::numeric_limits<To>::max();
    }
    if (value >= kTwoTo63) return static_cast<To>(std::numeric_limits<std::int64_t>::max());
    return static_cast<To>(static_cast<std::int64_t>(std::max<double>(value, -kTwoTo63)));
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `work` with a zero of the dtype's own type, if it is one that graphs often convert.
template <class Work>
void with_common_type(DType dtype, const Work& work) {
  if (dtype == DType::kUInt8) work(std::uint8_t{});
  if (dtype == DType::kInt8) work(std::int8_t{});
  if (dtype == DType::kInt16) work(std::int16_t{});
  if (dtype == DType::kInt32) work(std::int32_t{});
  if (dtype == DType::kInt64) work(std::int64_t{});
  if (dtype == DType::kFloat32) work(float{});
  if (dtype == DType::kFloat64) work(double{});
}

// Rounds once, straight from the double, to a 16-bit float with this many mantissa bits.
std::uint16_t to_16_bits(double value, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const int infinity = (2 * bias + 1) << mantissa_bits;
  if (std::isnan(value)) return sign | infinity | (1 << (mantissa_bits - 1));
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  if (exponent > bias) return sign | infinity;
  // The leading bit of `digits`, and a carry out of rounding, both add to the exponent field.
  const auto digits =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  return sign | (((exponent + bias - 1) << mantissa_bits) + digits);
}

}  // namespace

float float16_to_float(std::uint16_t bits) {
  const std::uint32_t rest = bits & 0x7FFFU;
  float magnitude = std::bit_cast<float>((rest << 13) + (112U << 23));
  if (rest < 0x400) magnitude = static_cast<float>(rest) * 0x1p-24F;
  if (rest >= 0x7C00) magnitude = rest == 0x7C00 ? INFINITY : NAN;
  return (bits & 0x8000) ? -magnitude : magnitude;
}

float bfloat16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
}

std::uint16_t to_float16(double value) { return to_16_bits(value, 10); }
std::uint16_t to_bfloat16(double value) { return to_16_bits(value, 7); }

template <class T>
T load_element(DType dtype, const void* data, std::int64_t i) {
  switch (dtype) {
    case DType::kBool: return read_as<std::uint8_t>(data, i) != 0;
    case DType::kInt4:
    case DType::kInt8: return convert<T>(read_as<std::int8_t>(data, i));
    case DType::kInt16: return convert<T>(read_as<std::int16_t>(data, i));
    case DType::kInt32: return convert<T>(read_as<std::int32_t>(data, i));
    case DType::kInt64: return convert<T>(read_as<std::int64_t>(data, i));
    case DType::kUInt4:
    case DType::kUInt8: return convert<T>(read_as<std::uint8_t>(data, i));
    case DType::kUInt16: return convert<T>(read_as<std::uint16_t>(data, i));
    case DType::kUInt32: return convert<T>(read_as<std::uint32_t>(data, i));
    case DType::kUInt64: return convert<T>(read_as<std::uint64_t>(data, i));
    case DType::kFloat16: return convert<T>(float16_to_float(read_as<std::uint16_t>(data, i)));
    case DType::kBFloat16: return convert<T>(bfloat16_to_float(read_as<std::uint16_t>(data, i)));
    case DType::kFloat32: return convert<T>(read_as<float>(data, i));
    case DType::kFloat64: return convert<T>(read_as<double>(data, i));
    default: return convert<T>(float8_to_float(dtype, read_as<std::uint8_t>(data, i)));
  }
}

template <class T>
void store_element(DType dtype, void* data, std::int64_t i, T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (is_nibble(dtype)) {  // Rounded as in ONNX Runtime, and 0 out of range as in ONNX's tests.
      const double least = is_signed(dtype) ? -8 : 0;
      value = std::round(value);
      if (!(value >= least && value <= least + 15)) value = 0;
    }
  }
  switch (dtype) {
    case DType::kBool: return write_as<std::uint8_t>(data, i, value != 0);
    case DType::kInt8:
    case DType::kUInt8: return write_as(data, i, convert<std::uint8_t>(value));
    case DType::kInt16:
    case DType::kUInt16: return write_as(data, i, convert<std::uint16_t>(value));
    case DType::kInt32:
    case DType::kUInt32: return write_as(data, i, convert<std::uint32_t>(value));
    case DType::kInt64: return write_as(data, i, convert<std::int64_t>(value));
    case DType::kUInt64: return write_as(data, i, convert<std::uint64_t>(value));
    case DType::kFloat16: return write_as(data, i, to_float16(convert<double>(value)));
    case DType::kBFloat16: return write_as(data, i, to_bfloat16(convert<double>(value)));
    case DType::kFloat32: return write_as(data, i, convert<float>(value));
    case DType::kFloat64: return write_as(data, i, convert<double>(value));
    case DType::kUInt4: return write_as<std::uint8_t>(data, i, convert<std::uint8_t>(value) & 15);
    case DType::kInt4:
      return write_as(data, i,
                      static_cast<std::int8_t>(((convert<std::uint8_t>(value) & 15) ^ 8) - 8));
    default: return write_as(data, i, to_float8(dtype, convert<double>(value)));
  }
}

template double load_element(DType, const void*, std::int64_t);
template std::int64_t load_element(DType, const void*, std::int64_t);
template std::uint64_t load_element(DType, const void*, std::int64_t);
template void store_element(DType, void*, std::int64_t, double);
template void store_element(DType, void*, std::int64_t, std::int64_t);
template void store_element(DType, void*, std::int64_t, std::uint64_t);

void convert_elements(DType from, const void* source, DType to, void* destination,
                      std::int64_t count) {
  if (from == to) {
    std::memcpy(destination, source, count * size_of(from));
    return;
  }
  const auto each = [&]<class From, class To>(From, To, const auto& function) {
    for (std::int64_t i = 0; i < count; ++i)
      write_as<To>(destination, i, function(read_as<From>(source, i)));
  };
  if (from == DType::kFloat16 && to == DType::kFloat32)
    return each(std::uint16_t{}, float{}, float16_to_float);
  if (from == DType::kBFloat16 && to == DType::kFloat32)
    return each(std::uint16_t{}, float{}, bfloat16_to_float);
  if (from == DType::kFloat32 && to == DType::kBFloat16) {
    return each(std::uint32_t{}, std::uint16_t{}, [](std::uint32_t bits) {
      const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
      return (is_nan ? (bits & 0x80000000) | 0x7FC00000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    });
  }
  bool done = false;
  with_common_type(from, [&]<class From>(From) {
    with_common_type(to, [&]<class To>(To) {
      each(From{}, To{}, [](From x) { return convert<To>(x); });
      done = true;
    });
  });
  if (done) return;
  with_wide_type(from, [&]<class T>(T) {
    for (std::int64_t i = 0; i < count; ++i) {
      store_element(to, destination, i, load_element<T>(from, source, i));
    }
  });
}

}  // namespace opscope
