#include <cmath>
#include <limits>

#include "graph/ops/definitions.h"
#include "kernels/log_softmax.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

/// Calls `reduce(output index, values)` with the values that each output element reduces.
template <class T, class Reduce>
void for_each_group(const ReferenceCall& call, const Reduce& reduce) {
  const Elements x = call.in(0);
  const std::vector<bool> reduced = reduced_axes(call.op);
  Shape kept = x.shape;
  Shape group = x.shape;
  for (int axis = 0; axis < rank_of(x.shape); ++axis) (reduced[axis] ? kept : group)[axis] = 1;
  const StridedLoop<1> members(group, {row_major(x.shape)});
  std::vector<T> values;
  int64_t next = 0;
  StridedLoop<1>(kept, {row_major(x.shape)}).for_each([&](const auto& first) {
    values.clear();
    members.for_each([&](const auto& at) { values.push_back(x.get<T>(first[0] + at[0])); });
    reduce(next++, values);
  });
}

/// The sum of `term` over the group.
template <class Term>
ReferenceKernel summing(Term term) {
  return [=](const ReferenceCall& call) {
    with_wide_type(call.op.dtype(0), [&]<class T>(T) {
      for_each_group<T>(call, [&](int64_t index, const std::vector<T>& values) {
        Wrapping<T> sum = 0;
        for (const T value : values) sum += term(value);
        call.out().set(index, sum);
      });
    });
  };
}

/// A function of such a sum, which must not wrap even for integers.
ReferenceKernel real_sum(double (*term)(double), double (*finish)(double)) {
  return [=](const ReferenceCall& call) {
    for_each_group<double>(call, [&](int64_t index, const std::vector<double>& values) {
      double sum = 0;
      for (const double value : values) sum += term(value);
      call.out().set(index, finish(sum));
    });
  };
}

void run_mean(const ReferenceCall& call) {
  with_wide_type(call.op.dtype(0), [&]<class T>(T) {
    using Sum = std::conditional_t<std::is_integral_v<T>, WideSum, T>;
    for_each_group<T>(call, [&](int64_t index, const std::vector<T>& values) {
      if (values.empty()) return call.out().set<double>(index, 0);  // As in ONNX Runtime.
      Sum sum = 0;
      for (const T value : values) sum += value;
      call.out().set(index, static_cast<T>(sum / static_cast<Sum>(values.size())));
    });
  });
}

void run_product(const ReferenceCall& call) {
  with_wide_type(call.op.dtype(0), [&]<class T>(T) {
    for_each_group<T>(call, [&](int64_t index, const std::vector<T>& values) {
      Wrapping<T> result = 1;
      for (const T value : values) result *= value;
      call.out().set(index, result);
    });
  });
}

void run_log_sum_exp(const ReferenceCall& call) {
  for_each_group<double>(call, [&](int64_t index, const std::vector<double>& values) {
    double shift = -INFINITY;
    for (const double value : values) shift = std::fmax(shift, value);
    if (std::isinf(shift)) shift = 0;
    double sum = 0;
    for (const double value : values) sum += std::exp(value - shift);
    call.out().set(index, shift + std::log(sum));
  });
}

/// The dtype's lowest or highest value, which is the extreme of no values at all.
void set_limit(const Elements& y, int64_t index, bool lowest) {
  if (is_float(y.dtype)) return y.set<double>(index, lowest ? -INFINITY : INFINITY);
  const std::uint64_t low = is_signed(y.dtype) ? std::uint64_t{1} << (8 * size_of(y.dtype) - 1) : 0;
  y.set(index, lowest ? low : ~low);
}

ReferenceKernel extreme(bool largest, bool as_index) {
  return [=](const ReferenceCall& call) {
    const bool last = call.attrs().is_set("select_last_index");
    with_wide_type(call.op.dtype(0), [&]<class T>(T) {
      for_each_group<T>(call, [&](int64_t index, const std::vector<T>& values) {
        if (values.empty()) return set_limit(call.out(), index, largest);
        int64_t best = 0;
        for (int64_t i = 1; i < std::ssize(values) && !std::isnan(values[best]); ++i) {
          const bool beats = largest ? values[i] > values[best] : values[i] < values[best];
          if (beats || std::isnan(values[i]) || (last && values[i] == values[best])) best = i;
        }
        as_index ? call.out().set(index, best) : call.out().set(index, values[best]);
      });
    });
  };
}

/// Calls `visit(first)` with the flat index at which each line along the split axis starts.
template <class Visit>
void for_each_line(const AxisSplit& split, const Visit& visit) {
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t inner = 0; inner < split.inner; ++inner) {
      visit(outer * split.size * split.inner + inner);
    }
  }
}

void run_cumulative(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const AxisSplit line = split_at(x.shape, normalize_axis(call.op.ints(1)[0], rank_of(x.shape)));
  const bool exclusive = call.attrs().flag("exclusive");
  const bool multiplies = call.op.op == "CumProd";
  const bool reverse = call.attrs().flag("reverse");
  with_wide_type(x.dtype, [&]<class T>(T) {
    for_each_line(line, [&](int64_t first) {
      Wrapping<T> sum = multiplies ? 1 : 0;
      for (int64_t i = 0; i < line.size; ++i) {
        const int64_t at = first + (reverse ? line.size - 1 - i : i) * line.inner;
        const Wrapping<T> before = sum;
        sum = multiplies ? sum * x.get<Wrapping<T>>(at) : sum + x.get<Wrapping<T>>(at);
        call.out().set(at, exclusive ? before : sum);
      }
    });
  });
}

void run_log_cumulative(const ReferenceCall& call) {
  const AxisSplit line = split_at(call.op.shape(0), call.op.axis());
  for_each_line(line, [&](int64_t first) {
    double total = -INFINITY;
    for (int64_t at = first; at < first + line.size * line.inner; at += line.inner) {
      const double x = call.in(0).get(at);
      const double gap = x == total ? 0 : std::abs(x - total);  // Equal infinities have none.
      total = std::max(x, total) + std::log1p(std::exp(-gap));
      call.out().set(at, total);
    }
  });
}

void run_softmax(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const AxisSplit line = softmax_split(call.op);
  for_each_line(line, [&](int64_t first) {
    if (call.op.op == "LogSoftmax") {
      return log_softmax(
          line.size, [&](int64_t i) { return x.get(first + i * line.inner); },
          [&](int64_t i, double value) { call.out().set(first + i * line.inner, value); });
    }
    const int64_t end = first + line.size * line.inner;
    double largest = -INFINITY;
    for (int64_t at = first; at < end; at += line.inner) largest = std::fmax(largest, x.get(at));
    double sum = 0;
    for (int64_t at = first; at < end; at += line.inner) sum += std::exp(x.get(at) - largest);
    for (int64_t at = first; at < end; at += line.inner)
      call.out().set(at, std::exp(x.get(at) - largest) / sum);
  });
}

/// An input's values broadcast to `shape`, or zeros if it is omitted.
std::vector<double> broadcast_input(const ReferenceCall& call, int input, const Shape& shape) {
  std::vector<double> values(element_count(shape));
  if (!call.op.has(input)) return values;
  double* next = values.data();
  StridedLoop<1>(shape, {call.in(input).strides_as(shape)}).for_each([&](const auto& at) {
    *next++ = call.in(input).get(at[0]);
  });
  return values;
}

void run_layer_norm(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const int axis = call.op.axis();
  const int64_t size = product(x.shape, axis, rank_of(x.shape));
  const std::vector<double> scale = broadcast_input(call, 1, x.shape);
  const std::vector<double> bias = broadcast_input(call, 2, x.shape);
  for (int64_t row = 0; row < product(x.shape, 0, axis); ++row) {
    const int64_t first = row * size;
    double mean = 0;
    for (int64_t i = first; i < first + size; ++i) mean += x.get(i);
    mean /= static_cast<double>(size);
    double squares = 0;
    for (int64_t i = first; i < first + size; ++i) squares += (x.get(i) - mean) * (x.get(i) - mean);
    const double inverse =
        1 / std::sqrt(squares / static_cast<double>(size) + call.attrs().real("epsilon"));
    for (int64_t i = first; i < first + size; ++i) {
      call.out().set(i, (x.get(i) - mean) * inverse * scale[i] + bias[i]);
    }
    if (call.op.output_count > 1) call.out(1).set(row, mean);
    if (call.op.output_count > 2) call.out(2).set(row, inverse);
  }
}

void run_batch_norm(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const AxisSplit split{
      x.shape[0], call.in(1).count(),
      product(x.shape, std::min(1 + call.op.rank(1), call.op.rank(0)), call.op.rank(0))};
  const double epsilon = call.attrs().real("epsilon");
  const auto channel = [&](int64_t i) { return i / split.inner % split.size; };
  const int64_t count = x.count();
  std::array statistics{call.in(3).all(), call.in(4).all()};
  auto& [mean, variance] = statistics;
  if (call.attrs().flag("training_mode") || call.op.output_count > 1) {
    const auto each = static_cast<double>(split.outer * split.inner);
    mean = variance = std::vector<double>(split.size);
    for (int64_t i = 0; i < count; ++i) mean[channel(i)] += x.get(i) / each;
    for (int64_t i = 0; i < count; ++i)
      variance[channel(i)] += std::pow(x.get(i) - mean[channel(i)], 2) / each;
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t c = channel(i);
    call.out().set(i, (x.get(i) - mean[c]) / std::sqrt(variance[c] + epsilon) * call.in(1).get(c) +
                          call.in(2).get(c));
  }
  const double momentum = call.attrs().real("momentum");
  for (int output = 1; output < call.op.output_count; ++output) {
    for (int64_t c = 0; c < split.size; ++c) {
      const double own = statistics[(output - 1) % 2][c];
      // ONNX Runtime saves the inverse deviation as the last output, like cuDNN.
      call.out(output).set(c, output < 3    ? std::lerp(own, call.in(2 + output).get(c), momentum)
                              : output == 3 ? own
                                            : 1 / std::sqrt(own + epsilon));
    }
  }
}

}  // namespace

void add_reduction_references(ReferenceKernels& kernels) {
  const auto itself = [](auto value) { return value; };
  const auto square = []<class T>(T value) { return Wrapping<T>(value) * Wrapping<T>(value); };
  const auto magnitude = []<class T>(T value) {
    return value > 0 ? Wrapping<T>(value) : 0 - Wrapping<T>(value);
  };
  kernels["ReduceSum"] = summing(itself);
  kernels["ReduceSumSquare"] = summing(square);
  kernels["ReduceL1"] = summing(magnitude);
  kernels["ReduceL2"] = real_sum(square, [](double sum) { return std::sqrt(sum); });
  kernels["ReduceMean"] = kernels["GlobalAveragePool"] = run_mean;
  kernels["ReduceLogSum"] = real_sum(itself, [](double sum) { return std::log(sum); });
  kernels["ReduceLogSumExp"] = run_log_sum_exp;
  kernels["ReduceProd"] = run_product;
  kernels["ReduceMax"] = kernels["GlobalMaxPool"] = extreme(true, false);
  kernels["ReduceMin"] = extreme(false, false);
  kernels["ArgMax"] = extreme(true, true);
  kernels["ArgMin"] = extreme(false, true);
  kernels["CumSum"] = kernels["CumProd"] = run_cumulative;
  kernels["LogCumSumExp"] = run_log_cumulative;
  kernels["Softmax"] = kernels["LogSoftmax"] = run_softmax;
  kernels["LayerNormalization"] = run_layer_norm;
  kernels["BatchNormalization"] = run_batch_norm;
}

}  // namespace opscope
