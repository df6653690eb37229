// Bodies that move elements of any dtype.
#pragma once

#include "kernels/cuda/bodies/elements.h"

namespace opscope::cuda {

/// A source and a destination of one element size, which may be up to 16 bytes.
struct Transport {
  int element_size = 4;
  const void* from = nullptr;
  void* to = nullptr;

  OPSCOPE_BODY void operator()(int64_t source, int64_t destination) const {
    if (element_size == 1) move<std::uint8_t>(source, destination);
    if (element_size == 2) move<std::uint16_t>(source, destination);
    if (element_size == 4) move<std::uint32_t>(source, destination);
    if (element_size == 8) move<std::uint64_t>(source, destination);
    if (element_size == 16) move<Sixteen>(source, destination);
  }

  OPSCOPE_BODY Transport reading(const void* other) const { return {element_size, other, to}; }

 private:
  struct alignas(16) Sixteen {
    std::uint64_t words[2];
  };

  template <class T>
  OPSCOPE_BODY void move(int64_t source, int64_t destination) const {
    static_cast<T*>(to)[destination] = static_cast<const T*>(from)[source];
  }
};

/// Transposes, slices, broadcasts and each part of a Concat.
struct Copy {
  static constexpr const char* kName = "copy";
  int64_t count = 0;
  Walk<2> walk{};
  Transport transport{};
  const Fill* fill = nullptr;  ///< To append to a cache, whose tokens are `token_stride` apart.
  int64_t token_stride = 0;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    transport(offsets.at[0], offsets.at[1] + (fill ? fill->past * token_stride : 0));
  }
};

/// The axes that each index, or run of indices, chooses along.
struct Indexing {
  Integers indices{};
  int parts = 0;
  int64_t sizes[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};
  FaultSite site{};

  /// Adds to `offset` what the indices from `first` on choose. False if one is out of range.
  OPSCOPE_BODY bool move(int64_t first, int64_t& offset) const {
    for (int part = 0; part < parts; ++part) {
      const int64_t index = site.checked(indices[first + part], sizes[part]);
      if (index < 0) return false;
      offset += index * strides[part];
    }
    return true;
  }
};

/// Gather, GatherElements and GatherND. The walk gives an element's offset in the data, apart from
/// the indexed axes, and that of its first index.
struct Gather {
  static constexpr const char* kName = "gather";
  int64_t count = 0;
  Walk<2> walk{};
  Transport transport{};
  Indexing indexing{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    auto offsets = walk(i);
    if (indexing.move(offsets.at[1], offsets.at[0])) transport(offsets.at[0], i);
  }
};

/// The first half of ScatterND: notes for each slice the last update that names it.
struct Claim {
  static constexpr const char* kName = "claim";
  int64_t count = 0;
  Indexing indexing{};
  int* owners = nullptr;  ///< They start at -1.

  OPSCOPE_BODY void operator()(int64_t i) const {
    int64_t slice = 0;
    if (indexing.move(i * indexing.parts, slice)) raise_to(owners + slice, static_cast<int>(i));
  }
};

struct Scatter {
  static constexpr const char* kName = "scatter";
  int64_t count = 0;
  int64_t length = 1;  ///< Of a slice.
  Transport transport{};
  const void* updates = nullptr;
  const int* owners = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int64_t within = digits.next(length);
    const int owner = owners[digits.rest];
    owner < 0 ? transport(i, i) : transport.reading(updates)(owner * length + within, i);
  }
};

/// Pad and Tile. For each axis in turn, `sources` has the position that each of the output's comes
/// from, or -1 for `filler`.
struct Remap {
  static constexpr const char* kName = "remap";
  int64_t count = 0;
  int rank = 0;
  int64_t sizes[kMaxRank] = {};    ///< The output's, innermost first.
  int64_t strides[kMaxRank] = {};  ///< The input's.
  const int64_t* sources = nullptr;
  const void* filler = nullptr;
  Transport transport{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    int64_t offset = 0;
    const int64_t* table = sources;
    for (int axis = 0; axis < rank; table += sizes[axis++]) {
      const int64_t source = table[digits.next(sizes[axis])];
      if (source < 0) return transport.reading(filler)(0, i);
      offset += source * strides[axis];
    }
    transport(offset, i);
  }
};

}  // namespace opscope::cuda
