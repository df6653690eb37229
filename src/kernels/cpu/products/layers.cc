// Rows of one input times the weights of one or more layers, in one pass over the threads: a
// product with blocked weights, Q with K and V, or a gate with what it gates.
#include <cstring>

#include "graph/ops/decoders.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/products/block_weights.h"
#include "kernels/matmul_batch.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

struct Layer {
  int64_t n = 0;
  int64_t first = 0;  ///< Among the columns of all layers, each padded to whole panels.
  std::shared_ptr<const BlockWeights> blocks{};
  std::shared_ptr<const PackedWeights> floats{};
  std::optional<GemmPlan> plan{};
  int bias = kNone;  ///< These two are inputs of the step.
  int residual = kNone;
  Unary activation{};
};

class Layers {
 public:
  Layers(const KernelRequest& request, std::vector<Layer> layers, bool quantizes)
      : layers_(std::move(layers)),
        gated_(request.op == fused::kGated),
        quantizes_(quantizes),
        k_(request.shape(0).back()),
        m_(element_count(request.shape(0)) / k_),
        // Gated layers have the same columns, and a thread takes a column of both.
        plan_(m_, gated_ ? 2 * k_ : k_, layers_.back().first + layers_.back().n, request.threads) {
    const Layer& layer = layers_[0];
    const int64_t depth = layer.blocks ? layer.blocks->format.depth() : k_;
    const int64_t row_bytes = quantizes ? quantized_bytes(layer.blocks->format) : 4 * depth;
    const int64_t most = layer.blocks ? kBlockBytes / row_bytes : kMostRows;
    const int64_t height = plan_.rows(plan_.parts() - 1).size();
    rows_ =
        round_up(ceil_div(height, ceil_div(height, std::clamp<int64_t>(most, 24, kMostRows))), 4);
    a_stride_ = quantizes || depth != k_ ? round_up(row_bytes, 64) | 64 : 0;
    const std::array<int64_t, 4> floats{rows_ * a_stride_ / 4, depth, gated_ ? rows_ * kColumns : 0,
                                        layer.plan  ? layer.plan->buffer_size()
                                        : quantizes ? 0
                                                    : kDecodedFloats};
    for (std::size_t i = 0; i < floats.size(); ++i)
      starts_[i + 1] = starts_[i] + round_up(floats[i], 32);
  }

  std::size_t scratch_bytes() const { return plan_.parts() * starts_.back() * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    parallel_parts(plan_.parts(), [&](int part) {
      float* own = reinterpret_cast<float*>(args.scratch) + part * starts_.back();
      const Range all = plan_.rows(part);
      for (int64_t i = all.begin; i < all.end; i += rows_) {
        const Task task{args, {i, std::min(i + rows_, all.end)}, own};
        prepare_rows(task);
        gated_ ? run_gated(task, plan_.columns(part)) : run_apart(task, plan_.columns(part));
      }
    });
  }

 private:
  static constexpr int64_t kBlockBytes = 160 << 10;  // Of rows, which stay in the level-2 cache.
  static constexpr int64_t kMostRows = 132;
  static constexpr int64_t kColumns = 256;  // That are gated at a time.
  enum { kRows, kPadded, kGates, kBuffer };

  struct Task {
    const KernelArgs& args;
    Range rows;
    float* own;
  };

  /// Rounds them to 8 bits, or pads them to whole blocks, if the weights need either.
  void prepare_rows(const Task& task) const {
    if (a_stride_ == 0) return;
    const BlockFormat& format = layers_[0].blocks->format;
    auto* to = reinterpret_cast<std::byte*>(task.own + starts_[kRows]);
    for (int64_t i = task.rows.begin; i < task.rows.end; ++i, to += a_stride_) {
      const float* x = task.args.in(0) + i * k_;
      if (format.depth() != k_) {
        float* padded = quantizes_ ? task.own + starts_[kPadded] : reinterpret_cast<float*>(to);
        std::fill(std::copy_n(x, k_, padded), padded + format.depth(), 0);
        x = padded;
      }
      if (quantizes_) blocks_->quantize(format, x, to);
    }
  }

  /// Into `c`, which is at the first of these rows and columns.
  void multiply(const Task& task, const Layer& layer, Range columns, float* c,
                int64_t stride) const {
    const float* x = task.args.in(0) + task.rows.begin * k_;
    const float* bias = layer.bias == kNone ? nullptr : task.args.in(layer.bias) + columns.begin;
    const float* residual = layer.residual == kNone ? nullptr
                                                    : task.args.in(layer.residual) +
                                                          task.rows.begin * layer.n + columns.begin;
    float* buffer = task.own + starts_[kBuffer];
    const int64_t rows = task.rows.size();
    if (layer.plan) {
      return layer.plan->run(
          {0, rows}, {0, columns.size()},
          {layer.floats->from(columns.begin * k_), c, stride, bias, residual, layer.activation},
          [&](Range some, Range depths) {
            return layer.plan->fetch(MatrixView{x, 0, 0, k_, 1}.part(some, depths), buffer);
          });
    }
    const BlockFormat& format = layer.blocks->format;
    const BlockProduct product{
        format,
        layer.blocks->panels.get() + columns.begin * format.column_bytes(),
        rows,
        columns.size(),
        reinterpret_cast<const std::byte*>(a_stride_ > 0 ? task.own + starts_[kRows] : x),
        a_stride_ > 0 ? a_stride_ : 4 * k_,
        c,
        stride,
        bias,
        residual};
    quantizes_ ? blocks_->multiply_quantized(product) : multiply_blocks(product, buffer);
    for (int64_t i = 0; layer.activation.kind != Unary::kIdentity && i < rows; ++i)
      row_->unary(layer.activation, c + i * stride, c + i * stride, columns.size());
  }

  void run_apart(const Task& task, Range all) const {
    for (int output = 0; const Layer& layer : layers_) {
      const Range columns{std::max<int64_t>(all.begin - layer.first, 0),
                          std::min(all.end - layer.first, layer.n)};
      float* y = task.args.out(output++) + task.rows.begin * layer.n;
      if (columns.size() > 0) multiply(task, layer, columns, y + columns.begin, layer.n);
    }
  }

  void run_gated(const Task& task, Range all) const {
    const int64_t n = layers_[0].n;
    float* gates = task.own + starts_[kGates];
    // A single row's weights come from memory, in as long runs as there is room for.
    const int64_t width = rows_ / task.rows.size() * kColumns;
    for (int64_t j = all.begin; j < all.end; j += width) {
      const Range columns{j, std::min(j + width, all.end)};
      float* y = task.args.out() + task.rows.begin * n + j;
      multiply(task, layers_[0], columns, gates, width);
      multiply(task, layers_[1], columns, y, n);
      for (int64_t i = 0; i < task.rows.size(); ++i)
        row_->binary(Binary::kMul, gates + i * width, 1, y + i * n, 1, y + i * n, columns.size());
    }
  }

  const BlockKernels* blocks_ = &block_kernels();
  const RowKernels* row_ = &row_kernels();
  std::vector<Layer> layers_;
  bool gated_;
  bool quantizes_;
  int64_t k_;
  int64_t m_;
  GemmPlan plan_;
  int64_t rows_ = 0;      // In a block of them.
  int64_t a_stride_ = 0;  // Of a prepared row, in bytes; 0 if rows are read where they are.
  std::array<int64_t, 5> starts_{};  // Of each part of a worker's scratch, and its end.
};

bool has_blocks(const KernelRequest& part) {
  return part.op == fused::kBlockMatMul || part.op.ends_with("MatMulNBits");
}

KernelOrReason prepare_layers(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const bool is_gated = request.op == fused::kGated;
  const std::span<const KernelRequest> parts =
      request.parts.empty() ? std::span(&request, 1)
                            : std::span(request.parts).first(is_gated ? 2 : request.parts.size());
  const bool quantizes = quantizes_activations(parts[0]);
  Kernel kernel;
  std::vector<Layer> layers;
  for (int64_t first = 0; const KernelRequest& part : parts) {
    if (auto reason = has_blocks(part) ? not_packable(part) : std::nullopt) return *reason;
    const int base = static_cast<int>(layers.size()) * fused::kLayerInputs;
    Layer& layer =
        layers.emplace_back(Layer{.first = is_gated ? 0 : first, .activation = part.activation});
    if (has_blocks(part)) {
      layer.blocks = block_weights(part);
      layer.n = part.block > 0 ? part.shape(1)[1] : part.attrs().integer("N");
    } else {
      layer.floats = packed_weights(part);
      const MatMulGeometry g = matmul_geometry(part);
      layer.plan.emplace(element_count(part.shape(0)) / g.k, g.k, layer.n = g.n, 1);
    }
    first += round_up(layer.n, gemm_kernels().panel_width);
    const auto block_of = [](const Layer& each) {
      return each.blocks ? each.blocks->format.block : 0;
    };
    if (block_of(layer) != block_of(layers[0]) || quantizes_activations(part) != quantizes)
      return decline("needs layers with one block size and accuracy level");

    const bool is_node = part.op.ends_with("MatMulNBits");
    if (const int bias = is_node ? int{BlockedWeights::kBias} : fused::kBias; part.has(bias))
      layer.bias = base + bias;
    if (!is_node && part.has(fused::kResidual)) layer.residual = base + fused::kResidual;
    for (int i = base + 1; i < base + part.input_count(); ++i)
      kernel.input(i).packed = i != layer.bias && i != layer.residual;
    if (layer.residual != kNone) kernel.input(layer.residual).in_place = true;
  }
  kernel.variant = simd_target();
  if (layers[0].blocks) kernel.variant += strf(",{} bits", layers[0].blocks->format.bits);
  if (quantizes) kernel.multiplies = DType::kInt8;
  const Layers product(request, std::move(layers), quantizes);
  kernel.scratch_bytes = product.scratch_bytes();
  kernel.run = product;
  return kernel;
}

}  // namespace

void add_layer_kernels(KernelRegistry& registry) {
  registry.add(strf("com.microsoft.MatMulNBits {} {} {}", fused::kBlockMatMul, fused::kSiblings,
                    fused::kGated),
               "highway.layers", prepare_layers);
}

}  // namespace opscope
