// Bodies that move elements of any dtype.
#pragma once

#include "kernels/cuda/bodies/common.h"

namespace opscope::cuda {

/// A source and a destination of one element size.
struct Transport {
  int element_size = 4;
  const void* from = nullptr;
  void* to = nullptr;

  OPSCOPE_BODY void operator()(int64_t source, int64_t destination) const {
    if (element_size == 1) move<std::uint8_t>(source, destination);
    if (element_size == 2) move<std::uint16_t>(source, destination);
    if (element_size == 4) move<std::uint32_t>(source, destination);
    if (element_size == 8) move<std::uint64_t>(source, destination);
  }

 private:
  template <class T>
  OPSCOPE_BODY void move(int64_t source, int64_t destination) const {
    static_cast<T*>(to)[destination] = static_cast<const T*>(from)[source];
  }
};

/// Transposes, slices, broadcasts and each part of a Concat.
struct Copy {
  static constexpr const char* kName = "copy";
  int64_t count = 0;
  Walk<2> walk;
  Transport transport;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    transport(offsets.at[0], offsets.at[1]);
  }
};

/// Gather, GatherElements and GatherND. The walk gives an element's offset in the data, apart from
/// the indexed axes, and that of its first index.
struct Gather {
  static constexpr const char* kName = "gather";
  int64_t count = 0;
  Walk<2> walk;
  Transport transport;
  const void* indices = nullptr;
  bool wide_indices = true;
  int parts = 0;  ///< The axes that each index, or run of indices, chooses along.
  int64_t sizes[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};
  Fault* fault = nullptr;
  int site = 0;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    int64_t source = offsets.at[0];
    for (int part = 0; part < parts; ++part) {
      const int64_t at = offsets.at[1] + part;
      const int64_t index = wide_indices ? static_cast<const int64_t*>(indices)[at]
                                         : static_cast<const std::int32_t*>(indices)[at];
      if (index < -sizes[part] || index >= sizes[part]) {
        // Kernels run one after another, so the first one's word stands.
        if (fault->site == 0 || fault->site == site) *fault = {site, index, sizes[part]};
        return;
      }
      source += (index < 0 ? index + sizes[part] : index) * strides[part];
    }
    transport(source, i);
  }
};

}  // namespace opscope::cuda
