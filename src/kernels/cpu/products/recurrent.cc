// RNN, GRU and LSTM. One product takes all the steps' inputs, and a small one each step's state.
#include "graph/ops/recurrent.h"

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/integers/product.h"
#include "kernels/cpu/products/gemm.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using R = Recurrence;

/// One direction of DynamicQuantizeLSTM's weights, in float32.
std::shared_ptr<const PackedWeights> pack_dequantized(const KernelRequest& request, int input,
                                                      int64_t direction) {
  const std::vector<Constant> sources{request.inputs[input].constant,
                                      request.inputs[R::scale_of(input)].constant,
                                      request.inputs[R::scale_of(input) + 1].constant};
  return cached_weights(
      strf("dequantized {} in panels of {}", direction, gemm_kernels().panel_width), sources, [&] {
        const int64_t depth = request.shape(input)[1];
        const int64_t columns = request.shape(input)[2];
        Tensor values = sources[0]->dense().cast(DType::kFloat32);
        float* matrix = values.data<float>().data() + direction * depth * columns;
        for (const int term : {2, 1}) {  // Less the zero points, then times the scales.
          const Tensor terms = sources[term]->dense().cast(DType::kFloat32);
          const int64_t step = terms.shape().size() == 2 ? 1 : 0;
          const float* own = terms.data<float>().data() + direction * (step == 1 ? columns : 1);
          for (float* row = matrix; row < matrix + depth * columns; row += columns)
            row_kernels().binary(term == 2 ? Binary::kSub : Binary::kMul, row, 1, own, step, row,
                                 columns);
        }
        return pack_weights({matrix, depth, columns, columns, 1}, 1);
      });
}

/// DynamicQuantizeLinear and then DequantizeLinear, in place.
void round_floats_to_bytes(float* values, int64_t count) {
  const IntegerKernels& kernels = integer_kernels();
  std::array<float, 2> range{};
  kernels.extend_range(values, count, range.data());
  const ByteCode code = code_spanning(range[0], range[1]);
  constexpr int64_t kBlock = 1024;
  std::array<std::uint8_t, kBlock> levels{};
  for (int64_t at = 0; at < count; at += kBlock) {
    kernels.quantize(values + at, code, levels.data(), std::min(kBlock, count - at));
    kernels.dequantize(levels.data(), code, values + at, std::min(kBlock, count - at));
  }
}

/// Rows [first, first + count) of one direction's weights, as the columns of a product.
std::shared_ptr<const PackedWeights> pack_rows(const KernelRequest& request, int input,
                                               int64_t direction, int64_t first, int64_t count) {
  if (only(request.dtype(input)) & kBytes) return pack_dequantized(request, input, direction);
  const Constant& weights = request.inputs[input].constant;
  return cached_weights(
      strf("rows {} {} {} in panels of {}", direction, first, count, gemm_kernels().panel_width),
      {weights}, [&] {
        const Strides& s = weights->strides;
        return pack_weights({weights->data + static_cast<int64_t>(size_of(weights->dtype)) *
                                                 (direction * s[0] + first * s[1]),
                             weights->shape[2], count, s[2], s[1], weights->dtype},
                            1);
      });
}

/// Computes one direction, in scratch memory of its own.
class Direction {
 public:
  Direction(const KernelRequest& request, int64_t index, int threads)
      : r_(request),
        index_(index),
        columns_(r_.gates * r_.hidden),
        resets_state_(r_.gates == 3 && !request.attrs().flag("linear_before_reset")),
        early_(resets_state_ ? 2 * r_.hidden : columns_),
        outputs_(request.output_count),
        inputs_product_(r_.steps * r_.batch, r_.width, columns_, threads),
        state_product_(r_.batch, r_.hidden, early_, threads),
        late_product_(r_.batch, r_.hidden, r_.hidden, threads),
        w_(pack_rows(request, R::kW, index, 0, columns_)),
        r_early_(pack_rows(request, R::kR, index, 0, early_)),
        r_late_(resets_state_ ? pack_rows(request, R::kR, index, early_, r_.hidden) : nullptr) {
    for (int input = 0; input <= R::kCell; ++input) has_[input] = request.has(input);
  }

  int64_t scratch_floats() const {
    return round_up(r_.batch * ((r_.steps + 1) * columns_ + 3 * r_.hidden) + rounded_floats() +
                        std::max({inputs_product_.scratch_floats(), state_product_.scratch_floats(),
                                  late_product_.scratch_floats()}),
                    16);
  }

  void operator()(const KernelArgs& args, float* scratch) const {
    const int64_t n = r_.hidden;
    float* seen = scratch;
    float* sums = seen + r_.steps * r_.batch * columns_;
    float* h = sums + r_.batch * columns_;
    float* c = h + r_.batch * n;
    float* damped = c + r_.batch * n;
    float* rounded = damped + r_.batch * n;
    float* buffer = rounded + rounded_floats();
    const auto bias = [&](int64_t offset) {
      return has_[R::kBias] ? args.in(R::kBias) + 2 * index_ * columns_ + offset : nullptr;
    };
    start(args, R::kHidden, h);
    start(args, R::kCell, c);
    inputs_product_(inputs_to_multiply(args, rounded), {*w_, seen, columns_, bias(0)}, buffer);
    for (int64_t i = 0; i < r_.steps; ++i) {
      state_product_(state_to_multiply(args, i, h, rounded),
                     {*r_early_, sums, columns_, bias(columns_)}, buffer);
      for_each_item(args, i, [&](int64_t item, int64_t step) {
        open_gates(sums + item * columns_, seen + r_.input_row(step, item) * columns_);
        if (resets_state_)
          combine(Binary::kMul, sums + item * columns_ + n, h + item * n, damped + item * n, n);
      });
      if (resets_state_)
        late_product_(damped, {*r_late_, sums + early_, columns_, bias(columns_ + early_)}, buffer);
      for_each_item(args, i, [&](int64_t item, int64_t step) {
        update(sums + item * columns_, seen + r_.input_row(step, item) * columns_, h + item * n,
               c + item * n);
        std::copy_n(h + item * n, n, args.out() + r_.output_row(step, index_, item) * n);
      });
    }
    for (int64_t item = 0; item < r_.batch; ++item) {
      for (int64_t step = length(args, item); step < r_.steps; ++step)
        std::fill_n(args.out() + r_.output_row(step, index_, item) * n, n, 0);
      for (float* state : {h, c}) {
        if (!r_.keeps_state(length(args, item))) std::fill_n(state + item * n, n, 0);
      }
      for (int output = 1; output < outputs_; ++output)
        std::copy_n((output == 1 ? h : c) + item * n, n,
                    args.out(output) + r_.state_row(index_, item) * n);
    }
  }

  int64_t length(const KernelArgs& args, int64_t item) const {
    return has_[R::kLengths] ? r_.checked_length(args.in<std::int32_t>(R::kLengths)[item])
                             : r_.steps;
  }

 private:
  int64_t rounded_floats() const {
    return r_.quantized ? r_.batch * std::max(r_.steps * r_.width, r_.hidden) : 0;
  }

  const float* inputs_to_multiply(const KernelArgs& args, float* rounded) const {
    if (!r_.quantized) return args.in(R::kX);
    int64_t longest = 0;
    for (int64_t item = 0; item < r_.batch; ++item) longest = std::max(longest, length(args, item));
    std::copy_n(args.in(R::kX), r_.steps * r_.batch * r_.width, rounded);
    round_floats_to_bytes(rounded, longest * r_.batch * r_.width);
    return rounded;
  }

  const float* state_to_multiply(const KernelArgs& args, int64_t i, const float* h,
                                 float* rounded) const {
    if (!r_.quantized) return h;
    std::copy_n(h, r_.batch * r_.hidden, rounded);
    for (int64_t item = 0; item < r_.batch; ++item) {
      if (!r_.state_counts(i, length(args, item)))
        std::fill_n(rounded + item * r_.hidden, r_.hidden, 0);
    }
    round_floats_to_bytes(rounded, r_.batch * r_.hidden);
    return rounded;
  }

  void combine(Binary function, const float* a, const float* b, float* y, int64_t count) const {
    rows_->binary(function, a, 1, b, 1, y, count);
  }

  void start(const KernelArgs& args, int input, float* state) const {
    std::fill_n(state, r_.batch * r_.hidden, 0);
    for (int64_t item = 0; has_[input] && item < r_.batch; ++item)
      std::copy_n(args.in(input) + r_.state_row(index_, item) * r_.hidden, r_.hidden,
                  state + item * r_.hidden);
  }

  /// Calls `visit(item, step)` for the sequences that have not ended by turn `i`.
  template <class Visit>
  void for_each_item(const KernelArgs& args, int64_t i, const Visit& visit) const {
    for (int64_t item = 0; item < r_.batch; ++item) {
      if (const int64_t end = length(args, item); i < end)
        visit(item, r_.goes_back(index_) ? end - 1 - i : i);
    }
  }

  /// All but the last of the gates are sigmoids.
  void open_gates(float* sums, const float* seen) const {
    combine(Binary::kAdd, sums, seen, sums, columns_ - r_.hidden);
    rows_->unary({Unary::kSigmoid}, sums, sums, columns_ - r_.hidden);
  }

  void update(float* gates, const float* seen, float* h, float* c) const {
    const int64_t n = r_.hidden;
    float* fresh = gates + columns_ - n;
    if (r_.gates == 3 && !resets_state_) combine(Binary::kMul, fresh, gates + n, fresh, n);
    combine(Binary::kAdd, fresh, seen + columns_ - n, fresh, n);
    rows_->unary({Unary::kTanh}, fresh, r_.gates == 1 ? h : fresh, n);
    if (r_.gates == 3) {
      combine(Binary::kSub, h, fresh, h, n);
      rows_->affine(h, gates, fresh, 1, h, n);
    } else if (r_.gates == 4) {  // Input, output, forget and cell.
      combine(Binary::kMul, fresh, gates, fresh, n);
      rows_->affine(c, gates + 2 * n, fresh, 1, c, n);
      rows_->unary({Unary::kTanh}, c, h, n);
      combine(Binary::kMul, h, gates + n, h, n);
    }
  }

  Recurrence r_;
  int64_t index_;
  int64_t columns_;
  bool resets_state_;  // A GRU's last gate then needs a product of its own, after the others.
  int64_t early_;
  int outputs_;
  std::array<bool, R::kCell + 1> has_{};
  PackedProduct inputs_product_;
  PackedProduct state_product_;
  PackedProduct late_product_;
  std::shared_ptr<const PackedWeights> w_;
  std::shared_ptr<const PackedWeights> r_early_;
  std::shared_ptr<const PackedWeights> r_late_;
  const RowKernels* rows_ = &row_kernels();
};

bool has_usual_cell(const KernelRequest& request, const Recurrence& r) {
  const std::vector<std::string> names = request.attrs().texts("activations");
  const auto each = static_cast<std::size_t>(std::max<int64_t>(r.gates - 1, 1));
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != (each > 1 && i % each == 0 ? "Sigmoid" : "Tanh")) return false;
  }
  return !request.has(R::kPeepholes) && !request.attrs().has("clip") &&
         !request.attrs().flag("input_forget");
}

KernelOrReason prepare_recurrence(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const Recurrence r(request);
  Kernel kernel;
  for (int input = 0; input < request.input_count(); ++input) {
    if (input != R::kW && input != R::kR && input <= R::kPeepholes) continue;
    if (!request.inputs[input].constant) return decline("needs constant weights");
    kernel.input(input).packed = true;
  }
  if (!has_usual_cell(request, r))
    return decline("needs the default activations, with no clip, peepholes or input_forget");
  // Two directions never wait for each other, which is worth more than sharing each small product.
  const bool side_by_side = r.directions == 2 && request.threads > 1 &&
                            (request.threads < 4 || r.batch * r.hidden < 4096);
  std::vector<Direction> directions;
  directions.reserve(r.directions);
  for (int64_t i = 0; i < r.directions; ++i)
    directions.emplace_back(request, i, side_by_side ? 1 : request.threads);
  kernel.variant = simd_target();
  kernel.scratch_bytes = r.directions * directions[0].scratch_floats() * sizeof(float);
  kernel.run = [directions, side_by_side, batch = r.batch](const KernelArgs& args) {
    for (int64_t item = 0; item < batch; ++item)
      directions[0].length(args, item);  // Throws here, and not on a worker.
    const auto run = [&](int i) {
      directions[i](args,
                    reinterpret_cast<float*>(args.scratch) + i * directions[0].scratch_floats());
    };
    if (side_by_side) return parallel_parts(2, run);
    for (int i = 0; i < std::ssize(directions); ++i) run(i);
  };
  return kernel;
}

}  // namespace

void add_recurrent_kernels(KernelRegistry& registry) {
  registry.add("RNN GRU LSTM com.microsoft.DynamicQuantizeLSTM", "highway.recurrent",
               prepare_recurrence);
}

}  // namespace opscope
