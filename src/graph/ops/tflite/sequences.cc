// LSTM, RNN and SVDF. Each gives its variables' next values as further outputs.
#include "graph/ops/tflite/parts.h"

namespace opscope::tflite {
namespace {

// An LSTM's inputs. There are four of each of the gates' tensors, but no peephole for kCell.
enum Gate { kInput, kForget, kCell, kOutput };
constexpr int kWeights = 1;
constexpr int kRecurrent = 5;
constexpr int kPeepholes = 9;
constexpr int kBiases = 12;
constexpr int kProjection = 16;
constexpr int kHiddenState = 18;
constexpr int kCellState = 19;
constexpr int kNorms = 20;

int peephole_of(Gate gate) {
  return gate == kCell ? INT32_MAX : kPeepholes + std::min<int>(gate, 2);
}

/// Rows of one of the node's inputs by another, in integers.
Part integer_dense(Composite& c, const Factor& rows, int weights, const Part& bias,
                   const Rescale& rescale) {
  if (!c.op.has(weights)) throw invalid("expected weights as input {}, found none", weights);
  return integer_matmul(c, rows, {c.transpose(c.in(weights), {1, 0})}, bias, rescale);
}

struct RealCell {
  Composite& c;

  Part from_input(Gate gate, const Part& rows) const {
    return c.maybe("Add", real_dense(c, rows, kWeights + gate),
                   c.op.has(kNorms + gate) ? Part{} : c.in(kBiases + gate));
  }

  Part bounded(const Part& x, const char* attribute) const {
    const float most = c.attrs().real(attribute);
    return most > 0 ? c("Clip", {x, c.scalar(-most, x.dtype), c.scalar(most, x.dtype)}) : x;
  }

  void step(const std::function<Part(Gate)>& given, Part& hidden, Part& cell) const {
    const auto gate = [&](Gate which) {
      Part sum = c("Add", {given(which), real_dense(c, hidden, kRecurrent + which)});
      if (c.op.has(peephole_of(which)))
        sum = c("Add", {sum, c("Mul", {cell, dequantized(c, peephole_of(which))})});
      if (c.op.has(kNorms + which))
        sum = c("LayerNormalization", {sum, c.in(kNorms + which), c.in(kBiases + which)},
                {{"epsilon", 1e-8}});
      return which == kCell ? activated(c, sum) : c("Sigmoid", {sum});
    };
    const Part forget = gate(kForget);
    const Part input =
        c.op.has(kWeights) ? gate(kInput) : c("Sub", {c.scalar(1, forget.dtype), forget});
    cell =
        bounded(c("Add", {c("Mul", {forget, cell}), c("Mul", {input, gate(kCell)})}), "cell_clip");
    hidden = c("Mul", {gate(kOutput), activated(c, cell)});
    if (c.op.has(kProjection))
      hidden = bounded(c.maybe("Add", real_dense(c, hidden, kProjection), c.in(kProjection + 1)),
                       "projection_clip");
  }
};

/// A gate's sum has 12 bits after the point, its value 15, and the cell as many as its scale says.
class IntegerCell {
 public:
  explicit IntegerCell(Composite& composite)
      : c(composite), state_(Quantized::input(c.op, kHiddenState)), point_(cell_point(c.op)) {
    if (c.op.dtype(0) != DType::kInt8 || c.op.dtype(kCellState) != DType::kInt16)
      throw unsupported("expected an integer LSTM of int8, with a cell of int16");
    sigmoid_ = table_of(c, DType::kInt16, DType::kInt32, series_sigmoid);
    tanh_ = table_of(c, DType::kInt16, DType::kInt32, [](int64_t x) { return series_tanh(x, 12); });
    cell_tanh_ = table_of(c, DType::kInt16, DType::kInt32,
                          [&](int64_t x) { return series_tanh(x, point_); });
  }

  Part from_input(Gate gate, const Part& rows) const {
    const Quantized x = Quantized::input(c.op);
    return c.cast(integer_dense(c, {rows, x.zero}, kWeights + gate,
                                c.op.has(kNorms + gate) ? Part{} : c.in(kBiases + gate),
                                to_gate(gate, DType::kInt16, kWeights + gate, x.scale)),
                  DType::kInt32);
  }

  void step(const std::function<Part(Gate)>& given, Part& hidden, Part& cell) const {
    const Rescale saturate = Rescale::to(DType::kInt16);
    const auto wide = [&](const Part& x) { return c.cast(x, DType::kInt32); };
    const auto gate = [&](Gate which) {
      const Part recurrent =
          integer_dense(c, {hidden, state_.zero}, kRecurrent + which, {},
                        to_gate(which, DType::kInt32, kRecurrent + which, state_.scale));
      Part sum = saturate(c, c("Add", {given(which), recurrent}));
      if (const int peephole = peephole_of(which); c.op.has(peephole)) {
        const Part seen = c("Mul", {wide(cell), wide(c.in(peephole))});
        sum = saturate(c, c("Add", {wide(sum), to_gate(which, DType::kInt32, peephole,
                                                       std::ldexp(1.F, -point_))(c, seen)}));
      }
      if (c.op.has(kNorms + which)) sum = normalized(sum, which);
      return c("tflite.look_up", {sum, which == kCell ? tanh_ : sigmoid_});
    };
    const auto product = [&](const Part& a, const Part& b, int bits) {
      return Rescale::to(DType::kInt32).by({std::ldexp(1, -bits)}, true)(c, c("Mul", {a, b}));
    };
    const Part forget = gate(kForget);
    const Part input =
        c.op.has(kWeights) ? gate(kInput) : c("Sub", {c.scalar(INT16_MAX, DType::kInt32), forget});
    Rescale clip = saturate;
    const float most =
        std::min(c.attrs().real("cell_clip") / Quantized::input(c.op, kCellState).scale, 32767.F);
    if (most >= 1) clip.low = -(clip.high = static_cast<int64_t>(most));
    cell = clip(
        c, c("Add", {product(forget, wide(cell), 15), product(input, gate(kCell), 30 - point_)}));
    const auto ratio = static_cast<float>(0x1p-30 / c.attrs().real("hidden_scale"));
    const bool projects = c.op.has(kProjection);
    const int64_t zero = std::clamp<int64_t>(c.attrs().integer("hidden_zero_point"), -128, 127) *
                         (projects ? -1 : 1);
    hidden =
        Rescale::to(DType::kInt8, zero)
            .by({ratio})(c, c("Mul", {gate(kOutput), c("tflite.look_up", {cell, cell_tanh_})}));
    if (projects) hidden = projected({hidden, zero});
  }

  Composite& c;

 private:
  static int cell_point(const OpContext& op) {
    const float scale = Quantized::input(op, kCellState).scale;
    const float point = -std::round(std::log2(scale));
    if (point >= 9 && point <= 15) return static_cast<int>(point);
    throw invalid("expected a scale from 2^-15 to 2^-9 for the cell, found {}", scale);
  }

  Rescale to_gate(Gate gate, DType dtype, int weights, float scale) const {
    const std::vector<double> before_norms = c.attrs().reals("gate_scales");
    const bool is_stated = c.op.has(kNorms + gate) && before_norms.size() == 4;
    return Rescale::to(dtype).by({Quantized::input(c.op, weights).scale * scale /
                                  (is_stated ? static_cast<float>(before_norms[gate]) : 0x1p-12F)});
  }

  Part normalized(const Part& sum, Gate gate) const {
    const float scale = Quantized::input(c.op, kNorms + gate).scale;
    const Part standard =
        c("tflite.standard_rows", {sum},
          {{"flat_variance", static_cast<int64_t>(std::clamp(10000 * scale, 1.F, 1e9F))}});
    const Part weighed =
        c.maybe("Add", c("Mul", {standard, c.cast(c.in(kNorms + gate), DType::kInt32)}),
                c.in(kBiases + gate));
    return Rescale::to(DType::kInt16)
        .by({scale * 4096})(c, Rescale::to(DType::kInt32).by({0x1p-10}, true)(c, weighed));
  }

  Part projected(const Factor& hidden) const {
    Rescale last = Rescale::to(DType::kInt8, state_.zero);
    const float most =
        std::min(c.attrs().real("projection_clip") / Quantized::output(c.op).scale, 127.F);
    if (most >= 1) last.low = -(last.high = static_cast<int64_t>(most));
    const float ratio =
        Quantized::input(c.op, kProjection).scale * c.attrs().real("hidden_scale") / state_.scale;
    return integer_dense(c, hidden, kProjection, c.in(kProjection + 1), last.by({ratio}));
  }

  Quantized state_;
  int point_;
  Part sigmoid_;
  Part tanh_;
  Part cell_tanh_;
};

int64_t step_count(const Part& x, int axis) {
  constexpr int64_t kMostSteps = 4096;
  if (x.size(axis) < 1 || x.size(axis) > kMostSteps)
    throw unsupported("expected 1 to {} steps, found {}", kMostSteps, x.size(axis));
  return x.size(axis);
}

/// Written out step by step, after one product with the inputs of all steps.
template <class Cell>
Parts unrolled(const Cell& cell) {
  Composite& c = cell.c;
  const bool is_one = c.op.rank(0) == 2;
  const int axis = c.attrs().is_set("time_major") ? 0 : 1;
  const Part x = is_one ? c("Unsqueeze", {c.in(0), c.ints({axis})}) : c.in(0);
  const int64_t batch = x.size(1 - axis);
  std::array<Part, 4> given;
  for (const Gate gate : {kInput, kForget, kCell, kOutput}) {
    if (gate == kInput && !c.op.has(kWeights)) continue;
    given[gate] =
        c.reshape(cell.from_input(gate, c.reshape(x, {-1, x.size(2)})), {x.size(0), x.size(1), -1});
  }
  Part hidden = c.reshape(c.in(kHiddenState), {batch, -1});
  Part state = c.reshape(c.in(kCellState), {batch, -1});
  Parts steps;
  for (int64_t t = 0, count = step_count(x, axis); t < count; ++t) {
    cell.step(
        [&](Gate gate) { return c.reshape(c.slice(given[gate], axis, t, t + 1), {batch, -1}); },
        hidden, state);
    steps.push_back(c("Unsqueeze", {hidden, c.ints({axis})}));
  }
  return {is_one ? hidden : c.concat(steps, axis), c.reshape(hidden, c.op.shape(kHiddenState)),
          c.reshape(state, c.op.shape(kCellState))};
}

Parts lstm(Composite& c) {
  c.op.expect_rank(0, 2, 3);
  if (c.attrs().is_set("kernel_type") || !c.op.has(kHiddenState) || !c.op.has(kCellState))
    throw unsupported("expected a full LSTM, with its state as inputs 18 and 19");
  return is_float(c.op.dtype(0)) ? unrolled(RealCell{c}) : unrolled(IntegerCell(c));
}

Parts plain_recurrence(Composite& c) {
  c.op.expect_rank(0, 2, 3);
  const int axis = c.attrs().is_set("time_major") ? 0 : 1;
  const Part x = c.op.rank(0) == 2 ? c("Unsqueeze", {c.in(0), c.ints({axis})}) : c.in(0);
  Part hidden = c.in(4);
  Parts steps;
  for (int64_t t = 0, count = step_count(x, axis); t < count; ++t) {
    const Part given = c(
        "Add", {real_dense(c, c.reshape(c.slice(x, axis, t, t + 1), {-1, x.size(2)}), 1), c.in(3)});
    hidden = activated(c, c("Add", {given, real_dense(c, hidden, 2)}));
    steps.push_back(c("Unsqueeze", {hidden, c.ints({axis})}));
  }
  return {c.op.rank(0) == 2 ? hidden : c.concat(steps, axis), hidden};
}

/// Each filter keeps its latest results, and weighs them over time. `rank` filters make one output.
Parts svdf(Composite& c) {
  for (const int input : {0, 1, 2}) c.op.expect_rank(input, 2, 2);
  const int64_t batch = c.op.shape(0)[0];
  const Shape& memory = c.op.shape(2);
  const int64_t rank = c.attrs().integer("rank");
  if (rank < 1 || memory[0] % rank != 0)
    throw invalid("expected a rank that divides {} filters, found {}", memory[0], rank);
  const bool is_real = is_float(c.op.dtype(0));
  const auto scale = [&](int input) -> double { return Quantized::input(c.op, input).scale; };
  const Part latest =
      is_real ? real_dense(c, c.in(0), 1)
              : integer_dense(c, {c.in(0), Quantized::input(c.op).zero}, 1, {},
                              Rescale::to(c.op.dtype(4)).by({scale(0) * scale(1) / scale(4)}));
  const Part earlier = c.slice(c.reshape(c.in(4), {batch, memory[0], memory[1]}), 2, 1, memory[1]);
  const Part state = c.concat({earlier, c.reshape(latest, {batch, memory[0], 1})}, 2);
  const Part weighed =
      is_real ? c("Mul", {state, dequantized(c, 2)})
              : c("Mul", {c.cast(state, DType::kInt32), c.cast(c.in(2), DType::kInt32)});
  const Part sums = c.maybe(
      "Add", c.reduce("ReduceSum", c.reshape(weighed, {batch, memory[0] / rank, -1}), {2}, false),
      c.in(3));
  const Quantized y = Quantized::output(c.op);  // In integers, LiteRT applies no activation.
  return {is_real ? activated(c, sums)
                  : Rescale::to(y.dtype, y.zero).by({scale(4) * scale(2) / y.scale})(c, sums),
          c.reshape(state, c.op.shape(4))};
}

}  // namespace

void define_sequences(const Definer& define) {
  define("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
         "x w_i? w_f w_c w_o r_i? r_f r_c r_o p_i? p_f? p_o? b_i? b_f b_c b_o projection? "
         "projection_bias? hidden? cell? norm_i? norm_f? norm_c? norm_o?",
         lstm);
  define("RNN UNIDIRECTIONAL_SEQUENCE_RNN", "x weights recurrent bias hidden", plain_recurrence);
  define("SVDF", "x feature_weights time_weights bias? state", svdf);
}

}  // namespace opscope::tflite
