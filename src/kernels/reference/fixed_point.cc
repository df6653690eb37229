#include "graph/ops/fixed_point.h"

#include "graph/ops/fixed_point_math.h"
#include "graph/ops/quantized.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

Ints offset_input(const ReferenceCall& call, int input, int64_t offset) {
  Ints values = call.in(input).all<int64_t>();
  for (int64_t& value : values) value += offset;
  return values;
}

/// The operands of a convolution or a fully connected layer.
class Product {
 public:
  explicit Product(const ReferenceCall& call)
      : x(offset_input(call, 0, call.attrs().integer("input_offset"))),
        weights(call.in(1).all<int64_t>()),
        call_(call),
        output_(call.op),
        is_wide_(fixed_point_sum_bits(call.op) == 64) {}

  void finish(int64_t index, int64_t sum) const {
    const int64_t filter = index % call_.op.output_shape().back();
    // Any bias past this overflows all the same, and cannot now overflow the addition.
    constexpr int64_t kLimit = INT64_MAX / 2;
    if (call_.op.has(2)) sum += std::clamp(call_.in(2).get<int64_t>(filter), -kLimit, kLimit);
    const int64_t which = filter % call_.in(3).count();
    const Multiplier scale{call_.in(3).get<int64_t>(which), call_.in(4).get<int64_t>(which)};
    call_.out().set(
        index, output_(is_wide_ ? scale.times_wide(sum) : scale.times(sum, output_.rounds_once)));
  }

  Ints x;
  Ints weights;

 private:
  const ReferenceCall& call_;
  FixedPointOutput output_;
  bool is_wide_;
};

struct Tap {
  int64_t index;  ///< In the window.
  int64_t start;  ///< Of its pixel's channels in the input.
};

/// Calls `visit(index, channel, taps)` for each output element, with the taps outside the padding.
template <class Visit>
void for_each_output(const ReferenceCall& call, const Visit& visit) {
  const Window w = fixed_point_window(call.op);
  const Shape& shape = call.op.output_shape();
  std::vector<Tap> taps;
  Ints at(4);
  for (int64_t i = 0, count = element_count(shape); i < count; ++i, advance(at, shape)) {
    if (at[3] == 0) {
      taps.clear();
      for (int64_t tap = 0; tap < w.kernel[0] * w.kernel[1]; ++tap) {
        const int64_t y =
            at[1] * w.strides[0] - w.pads_begin[0] + tap / w.kernel[1] * w.dilations[0];
        const int64_t x =
            at[2] * w.strides[1] - w.pads_begin[1] + tap % w.kernel[1] * w.dilations[1];
        if (y >= 0 && y < w.input[0] && x >= 0 && x < w.input[1])
          taps.push_back({tap, ((at[0] * w.input[0] + y) * w.input[1] + x) * call.op.shape(0)[3]});
      }
    }
    visit(i, at[3], taps);
  }
}

void run_fixed_conv(const ReferenceCall& call) {
  const Product p(call);
  const Shape& shape = call.op.shape(1);
  const int64_t depth = shape[3];
  const int64_t filters_in_group = shape[0] / (call.op.shape(0)[3] / depth);
  for_each_output(call, [&](int64_t index, int64_t filter, const std::vector<Tap>& taps) {
    int64_t sum = 0;
    for (const Tap& tap : taps) {
      const int64_t* x = &p.x[tap.start + filter / filters_in_group * depth];
      const int64_t* weights = &p.weights[(filter * shape[1] * shape[2] + tap.index) * depth];
      for (int64_t k = 0; k < depth; ++k) sum += x[k] * weights[k];
    }
    p.finish(index, sum);
  });
}

void run_depthwise(const ReferenceCall& call) {
  const Product p(call);
  const int64_t filters = call.op.shape(1)[3];
  const int64_t each = filters / call.op.shape(0)[3];
  for_each_output(call, [&](int64_t index, int64_t filter, const std::vector<Tap>& taps) {
    int64_t sum = 0;
    for (const Tap& tap : taps)
      sum += p.x[tap.start + filter / each] * p.weights[tap.index * filters + filter];
    p.finish(index, sum);
  });
}

void run_fully_connected(const ReferenceCall& call) {
  const Product p(call);
  const int64_t filters = call.op.shape(1)[0];
  const int64_t depth = call.op.shape(1)[1];
  for (int64_t i = 0, count = call.out().count(); i < count; ++i) {
    int64_t sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += p.x[i / filters * depth + k] * p.weights[i % filters * depth + k];
    p.finish(i, sum);
  }
}

void run_fixed_pool(const ReferenceCall& call, bool averages) {
  const Ints x = call.in(0).all<int64_t>();
  const FixedPointOutput output(call.op);
  for_each_output(call, [&](int64_t index, int64_t channel, const std::vector<Tap>& taps) {
    int64_t sum = 0;
    int64_t largest = INT16_MIN;
    for (const Tap& tap : taps) {
      sum += x[tap.start + channel];
      largest = std::max(largest, x[tap.start + channel]);
    }
    const int64_t count = std::ssize(taps);
    call.out().set(index,
                   output(averages ? (sum + (sum < 0 ? -count : count) / 2) / count : largest));
  });
}

Multiplier stated_multiplier(const ReferenceCall& call) {
  return {call.attrs().integer("multiplier"), call.attrs().integer("shift")};
}

void run_pair(const ReferenceCall& call, bool adds) {
  const FixedPointOutput output(call.op);
  const auto operand = [&](int input) {
    Ints values = offset_input(call, input, call.attrs().integers("input_offsets")[input]);
    if (!adds) return values;
    const Multiplier common{call.attrs().integers("input_multipliers")[input],
                            call.attrs().integers("input_shifts")[input]};
    const int64_t headroom = int64_t{1} << call.attrs().integer("left_shift");
    for (int64_t& value : values) value = common.times(value * headroom, output.rounds_once);
    return values;
  };
  const Ints a = operand(0);
  const Ints b = operand(1);
  const Multiplier scale = stated_multiplier(call);
  for (int64_t i = 0; i < std::ssize(a); ++i)
    call.out().set(i, output(scale.times(adds ? a[i] + b[i] : a[i] * b[i], output.rounds_once)));
}

void run_fixed_softmax(const ReferenceCall& call) {
  Ints values = call.in(0).all<int64_t>();
  const Multiplier scale = stated_multiplier(call);
  const bool rounds_once = FixedPointOutput(call.op).rounds_once;
  for (int64_t start = 0, size = call.op.shape(0).back(); start < std::ssize(values);
       start += size) {
    const std::span<int64_t> row(&values[start], size);
    const int64_t largest = *std::max_element(row.begin(), row.end());
    for (int64_t& value : row) value -= largest;
    if (size_of(call.op.dtype(0)) == 1) {
      const DType to = call.out().dtype;
      const int64_t least = call.attrs().integer("diff_min");
      for (int64_t& value : row) value = value < least ? 0 : softmax_power(value, scale);
      softmax_shares(row, 8 * static_cast<int>(size_of(to)));
      for (int64_t& value : row) value += integer_range(to).first;
    } else {
      softmax_int16(row, scale, rounds_once);
    }
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) call.out().set(i, values[i]);
}

}  // namespace

void add_fixed_point_references(ReferenceKernels& kernels) {
  kernels["opscope.quantized_conv"] = run_fixed_conv;
  kernels["opscope.quantized_depthwise_conv"] = run_depthwise;
  kernels["opscope.quantized_fully_connected"] = run_fully_connected;
  kernels["opscope.quantized_average_pool"] = [](const ReferenceCall& call) {
    run_fixed_pool(call, true);
  };
  kernels["opscope.quantized_max_pool"] = [](const ReferenceCall& call) {
    run_fixed_pool(call, false);
  };
  kernels["opscope.quantized_add"] = [](const ReferenceCall& call) { run_pair(call, true); };
  kernels["opscope.quantized_mul"] = [](const ReferenceCall& call) { run_pair(call, false); };
  kernels["opscope.quantized_softmax"] = run_fixed_softmax;
}

}  // namespace opscope
