#include "graph/ops/packed.h"

#include "graph/ops/definitions.h"
#include "kernels/reference/reference.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// The words of one line along the axis, as a stream of bits with the lowest first.
struct BitStream {
  const Elements& words;
  int64_t first;
  int64_t stride;
  int64_t word_bits = 8 * static_cast<int64_t>(size_of(words.dtype));

  std::uint64_t get(int64_t bit) const {
    return words.get<std::uint64_t>(first + bit / word_bits * stride) >> bit % word_bits & 1;
  }
  void add(int64_t bit, std::uint64_t value) const {
    const int64_t at = first + bit / word_bits * stride;
    words.set(at, words.get<std::uint64_t>(at) | value << bit % word_bits);
  }
};

/// Calls `visit(stream, first bit, positions)` for each group, with the flat positions of its
/// codes.
template <class Visit>
void for_each_code_group(const ReferenceCall& call, const Elements& codes, const Elements& words,
                         const Packing& packing, const Visit& visit) {
  const int axis = call.op.axis();
  const AxisSplit split = split_at(codes.shape, axis);
  Ints positions;
  for (int64_t line = 0; line < split.outer * split.inner; ++line) {
    const auto at = [&](int64_t size, int64_t i) {
      return (line / split.inner * size + i) * split.inner + line % split.inner;
    };
    const BitStream stream{words, at(words.shape[axis], 0), split.inner};
    for (int64_t first = 0; first < split.size; first += packing.group) {
      positions.clear();
      for (int64_t i = first; i < std::min(first + packing.group, split.size); ++i)
        positions.push_back(at(split.size, i));
      visit(stream, first / packing.group * packing.width, positions);
    }
  }
}

void run_pack(const ReferenceCall& call) {
  const Packing packing = packing_of(call.attrs());
  const Elements codes = call.in(0);
  const Elements words = call.out();
  for (int64_t i = 0, count = words.count(); i < count; ++i) words.set(i, int64_t{0});
  const auto pack = [&](const BitStream& stream, int64_t first, const Ints& positions) {
    std::uint64_t number = 0;
    for (auto at = positions.rbegin(); at != positions.rend(); ++at) {
      const auto code = codes.get<int64_t>(*at);
      if (code >= packing.radix)
        throw invalid("code {} is out of range; expected 0 to {}", code, packing.radix - 1);
      number = number * packing.radix + code;
    }
    for (int bit = 0; bit < packing.width; ++bit) stream.add(first + bit, number >> bit & 1);
  };
  for_each_code_group(call, codes, words, packing, pack);
}

void run_unpack(const ReferenceCall& call) {
  const Packing packing = packing_of(call.attrs());
  const Elements codes = call.out();
  const auto unpack = [&](const BitStream& stream, int64_t first, const Ints& positions) {
    std::uint64_t number = 0;
    for (int bit = 0; bit < packing.width; ++bit) number |= stream.get(first + bit) << bit;
    for (const int64_t at : positions) {
      codes.set(at, number % packing.radix);
      number /= packing.radix;
    }
  };
  for_each_code_group(call, codes, call.in(0), packing, unpack);
}

void run_dequantize_packed(const ReferenceCall& call) {
  const BlockFormat& format = block_format(call.attrs());
  const Elements y = call.out();
  const auto* block = call.args.in<std::uint8_t>(0);
  for (int64_t next = 0, count = y.count(); next < count; block += format.bytes) {
    for (int i = 0; i < format.elements; ++i) y.set<double>(next++, format.decode(block, i));
  }
}

}  // namespace

void add_packed_references(ReferenceKernels& kernels) {
  kernels["Pack"] = run_pack;
  kernels["Unpack"] = run_unpack;
  kernels["DequantizePacked"] = run_dequantize_packed;
}

}  // namespace opscope
