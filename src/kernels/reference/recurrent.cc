#include "graph/ops/recurrent.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "graph/ops/definitions.h"
#include "kernels/reference/reference.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

using Row = std::vector<double>;

struct Activation {
  double (*function)(double x, double alpha, double beta);
  int parameters = 0;
  double alpha = 0;
  double beta = 0;

  double operator()(double x) const { return function(x, alpha, beta); }
};

Activation activation_named(const std::string& name) {
  using D = double;
  static const std::map<std::string, Activation> known{
      {"relu", {[](D x, D, D) { return x < 0 ? 0 : x; }}},
      {"tanh", {[](D x, D, D) { return std::tanh(x); }}},
      {"sigmoid", {[](D x, D, D) { return 1 / (1 + std::exp(-x)); }}},
      {"softsign", {[](D x, D, D) { return x / (1 + std::abs(x)); }}},
      {"softplus",
       {[](D x, D, D) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }}},
      {"leakyrelu", {[](D x, D a, D) { return x < 0 ? a * x : x; }, 1, 0.01}},
      {"thresholdedrelu", {[](D x, D a, D) { return x > a ? x : 0; }, 1, 1}},
      {"elu", {[](D x, D a, D) { return x < 0 ? a * std::expm1(x) : x; }, 1, 1}},
      {"affine", {[](D x, D a, D b) { return a * x + b; }, 2, 1, 0}},
      {"scaledtanh", {[](D x, D a, D b) { return a * std::tanh(b * x); }, 2, 1, 1}},
      {"hardsigmoid",
       {[](D x, D a, D b) { return std::clamp(a * x + b, 0.0, 1.0); }, 2, 0.2, 0.5}}};
  const auto found = known.find(lower_case(name));
  if (found != known.end()) return found->second;
  throw invalid("unknown activation '{}'; expected one of {}", name,
                quoted_list(keys_of(known), known.size()));
}

/// Three for each direction, of which an op may use fewer.
std::vector<Activation> activations_of(const AttributeReader& attrs, const Recurrence& r) {
  const int64_t each = std::max<int64_t>(r.gates - 1, 1);
  const std::vector<std::string> names = attrs.texts("activations");
  if (!names.empty() && std::ssize(names) < each * r.directions)
    throw invalid("expected {}, found {}", count_of(each * r.directions, "activation"),
                  names.size());
  std::array<Row, 2> left{attrs.reals("activation_alpha"), attrs.reals("activation_beta")};
  std::vector<Activation> all(3 * r.directions);
  for (int64_t i = 0; i < each * r.directions; ++i) {
    Activation& next = all[i / each * 3 + i % each];
    next = activation_named(!names.empty()              ? names[i]
                            : each > 1 && i % each == 0 ? "sigmoid"
                                                        : "tanh");
    for (int p = 0; p < next.parameters; ++p) {
      if (left[p].empty()) continue;
      (p == 0 ? next.alpha : next.beta) = left[p][0];
      left[p].erase(left[p].begin());
    }
  }
  return all;
}

/// `count` values from `first` on, or zeros if the input is omitted.
Row read(const ReferenceCall& call, int input, int64_t first, int64_t count) {
  Row values(count);
  for (int64_t i = 0; call.op.has(input) && i < count; ++i)
    values[i] = call.in(input).get(first + i);
  return values;
}

/// One direction's W or R, as rows of `depth`.
Row read_weights(const ReferenceCall& call, const Recurrence& r, int input, int64_t direction,
                 int64_t depth) {
  const int64_t rows = r.gates * r.hidden;
  Row stored = read(call, input, direction * rows * depth, rows * depth);
  if (!r.quantized) return stored;
  const auto term = [&](int which, int64_t row) {
    return call.in(which).get(call.op.rank(which) == 2 ? direction * rows + row : direction);
  };
  const int scale = Recurrence::scale_of(input);
  Row values(stored.size());
  for (int64_t i = 0; i < std::ssize(stored); ++i)
    values[i % rows * depth + i / rows] =
        (stored[i] - term(scale + 1, i % rows)) * term(scale, i % rows);
  return values;
}

/// DynamicQuantizeLinear and then DequantizeLinear, whose arithmetic is float32's.
void round_to_bytes(std::span<double> values) {
  float low = 0;
  float high = 0;
  for (const double value : values) {
    low = std::min(low, static_cast<float>(value));
    high = std::isnan(value) ? NAN : std::max(high, static_cast<float>(value));
  }
  const float scale = low == high ? 1 : (high - low) / 255;
  const float zero = std::nearbyint(-low / scale);
  for (double& value : values) {
    const float level = std::nearbyint(static_cast<float>(value) / scale);
    value = std::fmin(std::fmax(level, -zero), 255 - zero) * scale;
  }
}

/// One direction's weights.
class Cell {
 public:
  Cell(const ReferenceCall& call, const Recurrence& r, int64_t direction,
       const Activation* functions)
      : attrs_(call.attrs()),
        r_(r),
        rows_(r.gates * r.hidden),
        weights_{read_weights(call, r, Recurrence::kW, direction, r.width),
                 read_weights(call, r, Recurrence::kR, direction, r.hidden)},
        bias_(read(call, Recurrence::kBias, direction * 2 * rows_, 2 * rows_)),
        peepholes_(read(call, Recurrence::kPeepholes, direction * 3 * r.hidden, 3 * r.hidden)),
        functions_(functions),
        limit_(attrs_.real_or("clip", INFINITY)) {}

  /// `before` is `h` as the product with R sees it.
  void step(const Row& x, const Row& before, Row& h, Row& c) const {
    const auto sum = [&](int gate, int64_t j) {
      return project(0, gate, j, x) + project(1, gate, j, before);
    };
    Row reset(r_.hidden);
    Row damped(r_.hidden);
    for (int64_t j = 0; r_.gates == 3 && j < r_.hidden; ++j) {
      reset[j] = apply(0, sum(1, j));
      damped[j] = reset[j] * before[j];
    }
    for (int64_t j = 0; j < r_.hidden; ++j) {
      if (r_.gates == 1) {
        h[j] = apply(0, sum(0, j));
      } else if (r_.gates == 3) {
        const double kept = apply(0, sum(0, j));
        const double past = attrs_.flag("linear_before_reset") ? reset[j] * project(1, 2, j, before)
                                                               : project(1, 2, j, damped);
        h[j] = (1 - kept) * apply(1, project(0, 2, j, x) + past) + kept * before[j];
      } else {  // Input, output, forget and cell.
        const auto gate = [&](int which) {
          return apply(0, sum(which, j) + peepholes_[which * r_.hidden + j] * c[j]);
        };
        const double input = gate(0);
        c[j] = (attrs_.flag("input_forget") ? 1 - input : gate(2)) * c[j] +
               input * apply(1, sum(3, j));
        h[j] = gate(1) * functions_[2](c[j]);
      }
    }
  }

 private:
  double project(int which, int gate, int64_t j, const Row& vector) const {
    const int64_t row = gate * r_.hidden + j;
    return std::inner_product(vector.begin(), vector.end(),
                              weights_[which].begin() + row * std::ssize(vector),
                              bias_[which * rows_ + row]);
  }

  double apply(int function, double x) const {
    return functions_[function](std::min(std::max(x, -limit_), limit_));
  }

  AttributeReader attrs_;
  const Recurrence& r_;
  int64_t rows_;
  std::array<Row, 2> weights_;
  Row bias_;
  Row peepholes_;
  const Activation* functions_;
  double limit_;
};

void run_recurrence(const ReferenceCall& call) {
  const Recurrence r(call.op);
  const std::vector<Activation> functions = activations_of(call.attrs(), r);
  const auto write = [&](int output, int64_t row, const Row& values) {
    for (int64_t j = 0; output < call.op.output_count && j < r.hidden; ++j)
      call.out(output).set(row * r.hidden + j, values[j]);
  };
  const auto row_of = [](const Row& all, int64_t row, int64_t size) {
    return Row(all.begin() + row * size, all.begin() + (row + 1) * size);
  };
  Ints lengths(r.batch, r.steps);
  for (int64_t item = 0; call.op.has(Recurrence::kLengths) && item < r.batch; ++item)
    lengths[item] = r.checked_length(call.in(Recurrence::kLengths).get<int64_t>(item));
  Row x = call.in(Recurrence::kX).all();
  if (r.quantized && r.batch > 0)
    round_to_bytes(std::span(x).first(std::ranges::max(lengths) * r.batch * r.width));
  for (int64_t direction = 0; direction < r.directions; ++direction) {
    const Cell cell(call, r, direction, &functions[3 * direction]);
    std::vector<Row> h(r.batch);
    std::vector<Row> c(r.batch);
    for (int64_t item = 0; item < r.batch; ++item) {
      h[item] = read(call, Recurrence::kHidden, r.state_row(direction, item) * r.hidden, r.hidden);
      c[item] = read(call, Recurrence::kCell, r.state_row(direction, item) * r.hidden, r.hidden);
    }
    for (int64_t i = 0; i < r.steps; ++i) {
      Row before(r.batch * r.hidden);
      for (int64_t item = 0; item < r.batch; ++item) {
        if (r.state_counts(i, lengths[item]))
          std::ranges::copy(h[item], before.begin() + item * r.hidden);
      }
      if (r.quantized) round_to_bytes(before);
      for (int64_t item = 0; item < r.batch; ++item) {
        const bool goes_on = i < lengths[item];
        const int64_t step = r.goes_back(direction) && goes_on ? lengths[item] - 1 - i : i;
        if (goes_on) {
          cell.step(row_of(x, r.input_row(step, item), r.width), row_of(before, item, r.hidden),
                    h[item], c[item]);
        }
        write(0, r.output_row(step, direction, item), goes_on ? h[item] : Row(r.hidden));
      }
    }
    for (int64_t item = 0; item < r.batch; ++item) {
      write(1, r.state_row(direction, item),
            r.keeps_state(lengths[item]) ? h[item] : Row(r.hidden));
      write(2, r.state_row(direction, item),
            r.keeps_state(lengths[item]) ? c[item] : Row(r.hidden));
    }
  }
}

/// Updates one head's state by one token.
void update_state(const ReferenceCall& call, const LinearAttention& a, int64_t token, int64_t head,
                  Row& state) {
  const int64_t slot = token * a.state_heads + head;
  const Row key = read(call, 1, slot * a.key_heads / a.state_heads * a.key_size, a.key_size);
  Row value = read(call, 2, slot * a.value_size, a.value_size);
  for (int64_t i = 0; call.op.has(4) && i < std::ssize(state); ++i) {
    const bool by_head = call.op.shape(4)[2] == a.state_heads;
    state[i] *= std::exp(call.in(4).get(by_head ? slot : slot * a.key_size + i / a.value_size));
  }
  if (call.op.has(5)) {
    for (int64_t i = 0; i < std::ssize(state); ++i)
      value[i % a.value_size] -= state[i] * key[i / a.value_size];
    for (double& each : value) each *= call.in(5).get(call.op.shape(5)[2] == 1 ? token : slot);
  }
  for (int64_t i = 0; i < std::ssize(state); ++i)
    state[i] += key[i / a.value_size] * value[i % a.value_size];
}

void run_linear_attention(const ReferenceCall& call) {
  const LinearAttention a = linear_attention(call.op);
  const float given = call.attrs().real("scale");
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(a.key_size));
  const int64_t size = a.key_size * a.value_size;
  const int64_t readers = a.output_heads / a.state_heads;
  for (int64_t each = 0; each < a.batch * a.state_heads; ++each) {
    Row state = read(call, 3, each * size, size);
    const auto save = [&](int output, int64_t slot) {
      for (int64_t i = 0; output < call.op.output_count && i < size; ++i)
        call.out(output).set(slot * size + i, state[i]);
    };
    for (int64_t t = 0; t < a.tokens; ++t) {
      const int64_t token = each / a.state_heads * a.tokens + t;
      const int64_t slot = token * a.state_heads + each % a.state_heads;
      update_state(call, a, token, each % a.state_heads, state);
      save(2, slot);
      for (int64_t reader = slot * readers; reader < (slot + 1) * readers; ++reader) {
        const Row query =
            read(call, 0, reader * a.query_heads / a.output_heads * a.key_size, a.key_size);
        for (int64_t j = 0; j < a.value_size; ++j) {
          double sum = 0;
          for (int64_t i = 0; i < a.key_size; ++i) sum += query[i] * state[i * a.value_size + j];
          call.out().set(reader * a.value_size + j, scale * sum);
        }
      }
    }
    save(1, each);
  }
}

}  // namespace

void add_recurrent_references(ReferenceKernels& kernels) {
  kernels["RNN"] = kernels["GRU"] = kernels["LSTM"] = run_recurrence;
  kernels["com.microsoft.DynamicQuantizeLSTM"] = run_recurrence;
  kernels["LinearAttention"] = run_linear_attention;
}

}  // namespace opscope
