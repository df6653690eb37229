// Ops from 8-bit tensors to an 8-bit tensor, with no floats in memory between them.
#include <cstring>
#include <numeric>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/integers/product.h"
#include "kernels/cpu/rows/long_rows.h"
#include "kernels/elementwise.h"
#include "kernels/row_layouts.h"
#include "runtime/errors.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// What a function makes of each of the 256 levels.
class LevelTable {
 public:
  LevelTable(ByteCode from, const Unary& function, ByteCode to) {
    std::array<float, kLevels.size()> values;
    kernels_->dequantize(kLevels.data(), from, values.data(), values.size());
    row_kernels().unary(function, values.data(), values.data(), values.size());
    kernels_->quantize(values.data(), to, results_.data(), values.size());
  }

  /// Multiplies each result, which has the code `own`, by the level that it is the result for.
  void gate(ByteCode from, ByteCode own, ByteCode to) {
    kernels_->combine(Binary::kMul, {kLevels.data(), 1, from}, {results_.data(), 1, own},
                      results_.data(), to, kLevels.size());
  }

  bool is_identity() const { return results_ == kLevels; }

  /// `y` may be `x`.
  void apply(const std::uint8_t* x, std::uint8_t* y, int64_t count) const {
    kernels_->look_up(results_.data(), x, y, count);
  }

 private:
  static constexpr std::array<std::uint8_t, 256> kLevels = [] {
    std::array<std::uint8_t, 256> levels{};
    std::iota(levels.begin(), levels.end(), 0);
    return levels;
  }();

  const IntegerKernels* kernels_ = &integer_kernels();
  alignas(16) std::array<std::uint8_t, 256> results_{};
};

ByteCoding coding_of(const KernelRequest& request, int input) {
  return {request, request.dtype(input), input + 1, input + 2};
}

ByteCoding output_coding(const KernelRequest& request, int inputs) {
  return {request, request.outputs[0].dtype, 3 * inputs, 3 * inputs + 1};
}

KernelOrReason prepare_integer_unary(const KernelRequest& request) {
  Kernel kernel = following_input(request);
  std::optional<ByteCoding> gate;
  if (request.has(fused::kGateZero))
    gate.emplace(request, request.dtype(fused::kGateZero), fused::kGateScale, fused::kGateZero);
  kernel.run = [count = element_count(request.shape(0)), function = request.activation, gate,
                from = coding_of(request, 0),
                to = output_coding(request, 1)](const KernelArgs& args) {
    LevelTable table(from(args), function, gate.value_or(to)(args));
    if (gate) table.gate(from(args), (*gate)(args), to(args));
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      table.apply(args.in<std::uint8_t>(0) + begin, args.out<std::uint8_t>() + begin, end - begin);
    });
  };
  return kernel;
}

KernelOrReason prepare_integer_binary(const KernelRequest& request) {
  for (const int input : {1, 2, 4, 5, 6, 7}) {
    if (request.has(input) && element_count(request.shape(input)) != 1)
      return decline("needs one scale for each tensor");
  }
  Kernel kernel;
  kernel.run = [loop = lay_out_binary(request, {0, 3}, kernel),
                function = binary_of(request.resolved->op->name).value_or(Binary::kAdd),
                a = coding_of(request, 0), b = coding_of(request, 3), y = output_coding(request, 2),
                combine = integer_kernels().combine](const KernelArgs& args) {
    const auto& steps = loop.row().strides;
    const std::array codes{a(args), b(args), y(args)};
    for_long_rows(
        loop, args.in<std::uint8_t>(0), args.in<std::uint8_t>(3),
        [&](const std::uint8_t* left, const std::uint8_t* right, int64_t at, int64_t length) {
          combine(function, {left, steps[0], codes[0]}, {right, steps[1], codes[1]},
                  args.out<std::uint8_t>() + at, codes[2], length);
        });
  };
  return kernel;
}

KernelOrReason prepare_integer_concat(const KernelRequest& request) {
  struct Piece {
    ByteCoding coding;
    StridedLoop<2> loop;
    int64_t offset;
  };
  const int count = request.input_count() / 3;
  const int axis = request.axis();
  const Shape& shape = request.output_shape();
  const Strides strides = concat_strides(request);
  const std::vector<int> order = memory_order(shape, strides);
  Kernel kernel;
  kernel.output_strides = strides;
  std::vector<Piece> pieces;
  int64_t offset = 0;
  for (int i = 0; i < 3 * count; i += 3) {
    const Strides own = strides_in_order(request.shape(i), order);
    kernel.input(i).strides = own;
    pieces.push_back(
        {coding_of(request, i), StridedLoop<2>(request.shape(i), {own, strides}, order), offset});
    offset += request.shape(i)[axis] * strides[axis];
  }
  kernel.run = [pieces, to = output_coding(request, count)](const KernelArgs& args) {
    for (int i = 0; const Piece& piece : pieces) {
      const LevelTable table(piece.coding(args), {}, to(args));
      const auto* x = args.in<std::uint8_t>(3 * i++);
      const bool copies = table.is_identity();
      const int64_t step = piece.loop.row().strides[1];  // Not 1 for a piece of one channel.
      parallel_for(piece.loop.count(), kElementsPerThread, [&](int64_t begin, int64_t end) {
        piece.loop.for_rows(begin, end, [&](const auto& at, int64_t length) {
          std::uint8_t* y = args.out<std::uint8_t>() + piece.offset + at[1];
          if (step == 1 && copies) return static_cast<void>(std::memcpy(y, x + at[0], length));
          if (step == 1) return table.apply(x + at[0], y, length);
          for (int64_t k = 0; k < length; ++k) table.apply(x + at[0] + k, y + k * step, 1);
        });
      });
    }
  };
  return kernel;
}

/// The elements keep their order in memory, so it is mostly one plain copy.
KernelOrReason prepare_integer_view(const KernelRequest& request) {
  const Shape& shape = request.output_shape();
  OpContext op = request;
  std::optional<View> view = request.resolved->op->view(op, {shape}, 0);
  if (!view) {
    op.inputs[0].strides = row_major(op.shape(0));
    view = request.resolved->op->view(op, {shape}, 0);
  }
  if (!view) throw internal_error("a row-major tensor cannot be viewed");
  const Strides strides = strides_in_order(shape, memory_order(shape, view->strides));
  Kernel kernel;
  kernel.input(0).strides = op.strides(0);
  kernel.output_strides = strides;
  kernel.run = [offset = view->offset,
                copy = make_copy(request.dtype(0), shape, view->strides, strides)](
                   const KernelArgs& args) { copy(args.in<char>(0) + offset, args.outputs[0]); };
  return kernel;
}

}  // namespace

void add_requantized_kernels(KernelRegistry& registry) {
  registry.add(strf("com.microsoft.QLinearAdd {}", fused::kIntegerBinary), "highway.int8_add",
               prepare_integer_binary);
  registry.add(fused::kIntegerUnary, "highway.int8_table", prepare_integer_unary);
  registry.add(fused::kIntegerConcat, "highway.int8_table", prepare_integer_concat);
  registry.add(fused::kIntegerView, "highway.copy", prepare_integer_view);
}

}  // namespace opscope
