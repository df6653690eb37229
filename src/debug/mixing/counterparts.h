#pragma once

#include <map>
#include <optional>
#include <vector>

#include "debug/numerics/quantizer.h"

namespace opscope {

/// The tensors that a quantized model has in common with its original. It may have each in several
/// forms: as computed, and then as QuantizeLinear and DequantizeLinear convert that.
struct Counterparts {
  struct Common {
    ValueId computed = kNone;        ///< In floats or in integers.
    ValueId rounded = kNone;         ///< Floats again, if nothing but conversions reads `computed`.
    std::optional<Coding> coding{};  ///< If `computed` is integers.
  };

  Counterparts(const Program& original, const Program& quantized);

  bool is_conversion(ValueId id) const {
    return original_of[id] != kNone && common.at(original_of[id]).computed != id;
  }

  std::map<ValueId, Common> common;  ///< By the original's values; no constant is among them.
  std::vector<ValueId> original_of;  ///< By the quantized model's values, or kNone.
};

}  // namespace opscope
