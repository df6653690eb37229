// Ops on small integers that are packed into bytes or words.
#pragma once

#include "graph/attributes.h"

namespace opscope {

/// For Pack and Unpack: `group` codes are the digits of one number, which takes `width` bits.
struct Packing {
  int64_t radix = 2;
  int64_t group = 1;
  int width = 1;
};
Packing packing_of(const AttributeReader& attrs);

/// One of GGUF's formats, in which each block of bytes holds its own scales.
struct BlockFormat {
  std::string_view name;
  int elements = 0;
  int bytes = 0;
  float (*decode)(const std::uint8_t* block, int element) = nullptr;
};

/// For DequantizePacked.
const BlockFormat& block_format(const AttributeReader& attrs);

}  // namespace opscope
