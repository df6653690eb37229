// Rows of a language model's table of tokens. Its last product often has the same weights, packed.
// The rows are then read from those, which keeps the file's copy out of memory.
#include <cstring>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/products/block_weights.h"
#include "kernels/indices.h"
#include "runtime/elements.h"

namespace opscope {
namespace {

/// Whether that product exists is known only once the whole plan is, and so on the first call.
template <class Packed>
class TiedWeights {
 public:
  explicit TiedWeights(std::function<std::shared_ptr<const Packed>()> find)
      : find_(std::move(find)) {}

  const Packed* get() const {
    if (find_) packed_ = std::exchange(find_, {})();
    return packed_.get();
  }

 private:
  mutable std::function<std::shared_ptr<const Packed>()> find_;
  mutable std::shared_ptr<const Packed> packed_;
};

class BlockedEmbedding {
 public:
  explicit BlockedEmbedding(const KernelRequest& request)
      : table_(blocked_table(request)),
        stored_{request.inputs[0].constant, request.inputs[2].constant,
                request.has(3) ? request.inputs[3].constant : nullptr},
        sizes_{table_.shape[1], table_.shape[0], table_.block,
               ceil_div(table_.shape[1], table_.block), table_.bits},
        tied_([sizes = sizes_, stored = stored_] {
          const bool is_packed = stored[0]->dtype == DType::kUInt8 && sizes.k % sizes.block == 0;
          return is_packed ? block_weights_if_any(sizes, stored) : nullptr;
        }),
        count_(element_count(request.shape(1))),
        index_dtype_(request.dtype(1)) {}

  void operator()(const KernelArgs& args) const {
    for (int64_t i = 0; i < count_; ++i) {
      float* to = args.out() + i * sizes_.k;
      auto row = load_element<int64_t>(index_dtype_, args.inputs[1], i);
      if (row < 0) row += sizes_.n;
      if (row < 0 || row >= sizes_.n) {
        std::fill_n(to, sizes_.k, 0);
      } else {
        tied_.get() ? tied_.get()->decode_column(row, sizes_.k, to) : decode_row(row, to);
      }
    }
  }

 private:
  int level(const Strided& levels, int64_t at) const {
    return levels.dtype == DType::kInt4 ? static_cast<std::int8_t>(levels.data[at])
                                        : packed_level(levels.data, at, sizes_.bits);
  }

  void decode_row(int64_t row, float* to) const {
    const Strided& scales = *stored_[1];
    const int middle = stored_[0]->dtype == DType::kUInt8 ? 1 << (sizes_.bits - 1) : 0;
    for (int64_t block = 0; block < sizes_.blocks; ++block) {
      const int zero =
          stored_[2] ? level(*stored_[2], row * round_up(sizes_.blocks, 8 / sizes_.bits) + block)
                     : middle;
      const auto scale = static_cast<float>(
          load_element<double>(scales.dtype, scales.data, row * sizes_.blocks + block));
      for (int64_t k = block * sizes_.block; k < std::min((block + 1) * sizes_.block, sizes_.k);
           ++k)
        to[k] = static_cast<float>(level(*stored_[0], row * sizes_.k + k) - zero) * scale;
    }
  }

  BlockedTable table_;
  std::vector<Constant> stored_;  // Levels, scales and any zero points.
  BlockedWeights sizes_;
  TiedWeights<BlockWeights> tied_;
  int64_t count_;
  DType index_dtype_;
};

KernelOrReason prepare_blocked_embedding(const KernelRequest& request) {
  const BlockedTable table = blocked_table(request);
  if (request.rank(0) != 2 || table.gather_axis != 0 || table.block_axis != 1 ||
      is_float8(request.dtype(0)))
    return decline("needs rows of a matrix of integers, in blocks along each row");
  if (request.outputs[0].dtype != DType::kFloat32) return decline("needs float32");
  Kernel kernel;
  for (const int input : {0, 2, 3}) {
    if (!request.has(input)) continue;
    const Constant& stored = request.inputs[input].constant;
    if (!stored || !is_row_major(stored->shape, stored->strides))
      return decline("needs a constant table");
    kernel.input(input).packed = true;
  }
  kernel.run = BlockedEmbedding(request);
  return kernel;
}

}  // namespace

std::optional<Kernel> gather_from_table(const KernelRequest& request) {
  constexpr int64_t kLeastElements = 1 << 16;
  const Constant& table = request.inputs[0].constant;
  if (!table || request.rank(0) != 2 || request.axis() != 0 ||
      element_count(table->shape) < kLeastElements || request.outputs[0].dtype != table->dtype ||
      !(table->dtype == DType::kFloat32 || is_half(table->dtype)))
    return {};
  const Strides& strides = table->strides;
  const auto turned = std::make_shared<const Strided>(
      table->view({{table->shape[1], table->shape[0]}, {strides[1], strides[0]}, 0}));
  Kernel kernel;
  kernel.variant = "table";
  kernel.input(0).packed = true;
  kernel.run =
      [table, tied = TiedWeights<PackedWeights>([turned] { return packed_weights_if_any(turned); }),
       count = element_count(request.shape(1)), index_dtype = request.dtype(1),
       width = gemm_kernels().panel_width](const KernelArgs& args) {
        const auto size = static_cast<int64_t>(size_of(table->dtype));
        const int64_t depth = table->shape[1];
        char* to = args.out<char>();
        for (int64_t i = 0; i < count; ++i, to += depth * size) {
          const int64_t row =
              checked_index(load_element<int64_t>(index_dtype, args.inputs[1], i), table->shape[0]);
          const PackedWeights* packed = tied.get();
          const auto* from = static_cast<const std::byte*>(
              packed ? packed->from(row / width * width * depth + row % width).data
                     : table->data + row * table->strides[0] * size);
          const int64_t step = packed ? width : table->strides[1];
          if (step == 1) std::memcpy(to, from, depth * size);
          for (int64_t k = 0; step != 1 && k < depth; ++k)
            size == 4 ? std::memcpy(to + 4 * k, from + 4 * k * step, 4)
                      : std::memcpy(to + 2 * k, from + 2 * k * step, 2);
        }
      };
  return kernel;
}

void add_embedding_kernels(KernelRegistry& registry) {
  registry.add("com.microsoft.GatherBlockQuantized", "strided.embedding",
               prepare_blocked_embedding);
}

}  // namespace opscope
