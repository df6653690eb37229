// GGUF's block formats, each as the value of one element. The arithmetic is float32, in the order
// that ONNX fixes for DequantizePacked.
#include <array>
#include <cmath>

#include "graph/ops/packed.h"
#include "runtime/elements.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

using BlockBytes = const std::uint8_t*;

float half_at(BlockBytes at) { return float16_to_float(at[0] | at[1] << 8); }
float scaled_code(float scale, int code) { return scale * static_cast<float>(code); }

int signed_byte(std::uint8_t byte) { return byte < 128 ? byte : byte - 256; }

/// Field `i` of `bits` bits. A run of `run` bytes gives its lowest fields first, then the next
/// lowest, and so on; then comes the next run.
int bit_field(BlockBytes at, int bits, int run, int i) {
  const int per_byte = 8 / bits;
  return at[i / (per_byte * run) * run + i % run] >> (i / run % per_byte * bits) &
         ((1 << bits) - 1);
}

/// 32 codes of five bits: their top bits, then the rest.
int five_bit_code(BlockBytes at, int i) {
  return bit_field(at, 1, 1, i) << 4 | bit_field(at + 4, 4, 16, i);
}

/// Q4_K and Q5_K have a scale and a minimum of six bits for each 32 elements, in 12 bytes.
float with_six_bit_terms(BlockBytes b, int i, int code) {
  const int part = i / 32;
  const auto term = [&](int which) {
    const int byte = b[4 + 4 * which + part % 4];
    return part < 4 ? byte & 63 : (byte >> 6) << 4 | (b[8 + part] >> (4 * which) & 15);
  };
  return scaled_code(scaled_code(half_at(b), term(0)), code) - scaled_code(half_at(b + 2), term(1));
}

float decode_q2_k(BlockBytes b, int i) {
  return scaled_code(scaled_code(half_at(b + 80), b[i / 16] & 15), bit_field(b + 16, 2, 32, i)) -
         scaled_code(half_at(b + 82), b[i / 16] >> 4);
}

float decode_q3_k(BlockBytes b, int i) {
  const int scale = bit_field(b + 104, 2, 4, i / 16) << 4 | bit_field(b + 96, 4, 8, i / 16);
  const int code = bit_field(b, 1, 32, i) << 2 | bit_field(b + 32, 2, 32, i);
  return scaled_code(scaled_code(half_at(b + 108), scale - 32), code - 4);
}

float decode_q5_k(BlockBytes b, int i) {
  return with_six_bit_terms(b, i, bit_field(b + 16, 1, 32, i) << 4 | bit_field(b + 48, 4, 32, i));
}

float decode_q6_k(BlockBytes b, int i) {
  const int code = bit_field(b + 128, 2, 32, i) << 4 | bit_field(b, 4, 64, i);
  return scaled_code(scaled_code(half_at(b + 208), signed_byte(b[192 + i / 16])), code - 32);
}

float decode_q8_k(BlockBytes b, int i) {
  return scaled_code(static_cast<float>(load_element<double>(DType::kFloat32, b, 0)),
                     signed_byte(b[4 + i]));
}

int iq4_level(BlockBytes codes, int i) {
  constexpr std::array kLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                               1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[bit_field(codes, 4, 16, i)];
}

float decode_iq4_xs(BlockBytes b, int i) {
  const int scale = bit_field(b + 2, 2, 1, i / 32) << 4 | bit_field(b + 4, 4, 1, i / 32);
  return scaled_code(scaled_code(half_at(b), scale - 32), iq4_level(b + 8, i));
}

/// Runs of 32, 16 and 4 bytes. Each byte is a fraction of 256, whose digits in base 3 are codes.
float decode_tq1_0(BlockBytes b, int i) {
  const int first = i < 160 ? 0 : i < 240 ? 160 : 240;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  int fraction = b[first / 5 + (i - first) % run];
  for (int digit = 0; digit < (i - first) / run; ++digit) fraction = fraction * 3 % 256;
  return scaled_code(half_at(b + 52), fraction * 3 / 256 - 1);
}

/// Twice the value of a 4-bit float.
int doubled_fp4(int code) {
  constexpr std::array kMagnitudes{0, 1, 2, 3, 4, 6, 8, 12};
  return code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8];
}

float decode_mxfp4(BlockBytes b, int i) {
  return scaled_code(std::ldexp(1.F, b[0] - 128), doubled_fp4(bit_field(b + 1, 4, 16, i)));
}

/// Each 16 elements have a scale that is an unsigned 8-bit float, whose NaN counts as 0.
float decode_nvfp4(BlockBytes b, int i) {
  const int scale = b[i / 16];
  const int exponent = scale >> 3 & 15;
  const int digits = scale == 127 ? 0 : (exponent > 0 ? 8 : 0) + (scale & 7);
  return scaled_code(std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - 11),
                     doubled_fp4(bit_field(b + 4, 4, 8, i)));
}

constexpr std::array<BlockFormat, 20> kBlockFormats{{
    {"gguf:q4_0", 32, 18,
     [](BlockBytes b, int i) { return scaled_code(half_at(b), bit_field(b + 2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](BlockBytes b, int i) {
       return scaled_code(half_at(b), bit_field(b + 4, 4, 16, i)) + half_at(b + 2);
     }},
    {"gguf:q5_0", 32, 22,
     [](BlockBytes b, int i) { return scaled_code(half_at(b), five_bit_code(b + 2, i) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](BlockBytes b, int i) {
       return scaled_code(half_at(b), five_bit_code(b + 4, i)) + half_at(b + 2);
     }},
    {"gguf:q8_0", 32, 34,
     [](BlockBytes b, int i) { return scaled_code(half_at(b), signed_byte(b[2 + i])); }},
    {"gguf:q8_1", 32, 36,
     [](BlockBytes b, int i) { return scaled_code(half_at(b), signed_byte(b[4 + i])); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144,
     [](BlockBytes b, int i) { return with_six_bit_terms(b, i, bit_field(b + 16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176, decode_q5_k},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292, decode_q8_k},
    {"gguf:iq4_nl", 32, 18,
     [](BlockBytes b, int i) { return scaled_code(half_at(b), iq4_level(b + 2, i)); }},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:tq1_0", 256, 54, decode_tq1_0},
    {"gguf:tq2_0", 256, 66,
     [](BlockBytes b, int i) { return scaled_code(half_at(b + 64), bit_field(b, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
    {"gguf:q1_0", 128, 18,
     [](BlockBytes b, int i) {
       return scaled_code(half_at(b), 2 * bit_field(b + 2, 1, 1, i) - 1);
     }},
    {"gguf:q2_0", 64, 18,
     [](BlockBytes b, int i) { return scaled_code(half_at(b), bit_field(b + 2, 2, 1, i) - 1); }},
}};

}  // namespace

const BlockFormat& block_format(const AttributeReader& attrs) {
  const std::string name = attrs.text("format");
  std::vector<std::string> known;
  for (const BlockFormat& format : kBlockFormats) {
    if (format.name == name) return format;
    known.emplace_back(format.name);
  }
  throw unsupported("unsupported format '{}'; expected one of {}", name, join(known, ", "));
}

}  // namespace opscope
