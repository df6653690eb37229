#include "graph/ops/fixed_point.h"

#include "graph/ops/quantized.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

constexpr int kBias = 2;

void expect_within(const char* attribute, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high)
    throw invalid("attribute '{}': expected {} to {}, found {}", attribute, low, high, value);
}

void expect_count(const OpContext& op, const char* attribute, std::size_t count) {
  const Ints values = op.attrs().integers_or(attribute, Ints(count));
  if (values.size() != count)
    throw invalid("attribute '{}': expected {}, found {}", attribute, count_of(count, "value"),
                  values);
}

void check_offsets(const OpContext& op) {
  const FixedPointOutput checked(op);
  const int64_t most = int64_t{1} << (8 * size_of(op.dtype(0)) - (is_signed(op.dtype(0)) ? 1 : 0));
  expect_within("output_offset", checked.offset, -most, most);
  expect_within("input_offset", op.attrs().integer_or("input_offset", 0), -most, most);
  for (const int64_t offset : op.attrs().integers("input_offsets"))
    expect_within("input_offsets", offset, -most, most);
}

void check_product(const OpContext& op, int64_t filters) {
  check_offsets(op);
  fixed_point_sum_bits(op);
  if (op.has(kBias)) op.expect_shape(kBias, {filters});
  if (element_count(op.shape(3)) != 1) op.expect_shape(3, {filters});
  op.expect_shape(4, op.shape(3));
}

Shapes image_shape(const OpContext& op, int64_t channels) {
  const Shape sizes = fixed_point_window(op).output;
  return {{op.shape(0)[0], sizes[0], sizes[1], channels}};
}

Shapes fixed_conv_shapes(const OpContext& op) {
  for (const int input : {0, 1}) op.expect_rank(input, 4, 4);
  const int64_t channels = op.shape(0)[3];
  const int64_t filters = op.shape(1)[0];
  const int64_t depth = op.shape(1)[3];
  if (depth == 0 || channels == 0 || channels % depth != 0 || filters % (channels / depth) != 0) {
    throw invalid("expected weights that cut {} channels into equal groups, found {}", channels,
                  op.shape(1));
  }
  check_product(op, filters);
  return image_shape(op, filters);
}

Shapes depthwise_shapes(const OpContext& op) {
  for (const int input : {0, 1}) op.expect_rank(input, 4, 4);
  const int64_t channels = op.shape(0)[3];
  const int64_t filters = op.shape(1)[3];
  if (op.shape(1)[0] != 1 || channels == 0 || filters % channels != 0) {
    throw invalid("expected weights of [1, height, width, a multiple of {}], found {}", channels,
                  op.shape(1));
  }
  check_product(op, filters);
  return image_shape(op, filters);
}

Shapes fully_connected_shapes(const OpContext& op) {
  op.expect_rank(0, 2);
  op.expect_rank(1, 2, 2);
  const int64_t filters = op.shape(1)[0];
  op.expect_shape(1, {filters, product(op.shape(0), 1, op.rank(0))});
  check_product(op, filters);
  return {{op.shape(0)[0], filters}};
}

Shapes fixed_pool_shapes(const OpContext& op) {
  op.expect_rank(0, 4, 4);
  check_offsets(op);
  expect_count(op, "kernel_shape", 2);
  const Window w = fixed_point_window(op);
  for (const int axis : {0, 1}) {
    expect_within("kernel_shape", w.kernel[axis], 1, INT32_MAX);
    for (const int64_t pad : {w.pads_begin[axis], w.pads_end[axis]})
      expect_within("pads", pad, 0, w.input[axis] == 0 ? -1 : w.kernel[axis] - 1);
  }
  return image_shape(op, op.shape(0)[3]);
}

Shapes pair_shapes(const OpContext& op) {
  op.expect_shape(1, op.shape(0));
  check_offsets(op);
  expect_count(op, "input_offsets", 2);
  expect_count(op, "input_multipliers", 2);
  expect_count(op, "input_shifts", 2);
  expect_within("left_shift", op.attrs().integer_or("left_shift", 0), 0, 30);
  return same_shape(op);
}

Shapes softmax_shapes(const OpContext& op) {
  op.expect_rank(0, 1);
  check_offsets(op);
  expect_within("diff_min", op.attrs().integer("diff_min"), INT32_MIN, 0);
  return same_shape(op);
}

}  // namespace

Window fixed_point_window(const OpContext& op) {
  return make_window(
      op, {op.shape(0)[1], op.shape(0)[2]},
      op.has(1) ? Ints{op.shape(1)[1], op.shape(1)[2]} : op.attrs().integers("kernel_shape"));
}

int fixed_point_sum_bits(const OpContext& op) {
  const auto usual = static_cast<int64_t>(op.has(kBias) ? 8 * size_of(op.dtype(kBias))
                                                        : 32 * size_of(op.dtype(0)));
  const int64_t bits = op.attrs().integer_or("sum_bits", usual);
  if (bits != 32 && bits != 64)
    throw invalid("attribute 'sum_bits': expected 32 or 64, found {}", bits);
  return static_cast<int>(bits);
}

FixedPointOutput::FixedPointOutput(const OpContext& op)
    : offset(op.attrs().integer_or("output_offset", 0)),
      rounds_once(op.attrs().has_or_defaults("rounding") &&
                  op.attrs().choice("rounding", {"double", "single"}) == 1) {
  const std::pair<int64_t, int64_t> range = integer_range(op.dtype(0));
  low = op.attrs().integer_or("activation_min", range.first);
  high = op.attrs().integer_or("activation_max", range.second);
  expect_within("activation_min", low, range.first, range.second);
  expect_within("activation_max", high, low, range.second);
}

void define_fixed_point_ops(OpDefs& ops) {
  const auto add = adder(ops, only(DType::kInt8) | only(DType::kInt16), kOwnDomain);
  const std::string clamp = "activation_min?:int activation_max?:int ";
  const std::string rescale = clamp + "output_offset:int=0 rounding:string=double ";
  const std::string window = "auto_pad:string=NOTSET pads?:ints strides?:ints ";
  const std::string operands = "x:T weights:int8 bias?:index multipliers:int32 shifts:int32 -> y:T";
  const std::string sums = rescale + "input_offset:int=0 sum_bits?:int ";
  const auto flops_over = [](int end) {
    return [end](const OpContext& op, const Shapes& outputs) {
      return 2 * element_count(outputs[0]) * product(op.shape(1), 1, end);
    };
  };
  add("quantized_conv", operands, sums + window + "dilations?:ints", fixed_conv_shapes).flops =
      flops_over(4);
  add("quantized_depthwise_conv", operands, sums + window + "dilations?:ints", depthwise_shapes)
      .flops = flops_over(3);
  add("quantized_fully_connected", operands, sums, fully_connected_shapes).flops = flops_over(2);
  for (const char* name : {"quantized_average_pool", "quantized_max_pool"})
    add(name, "x:T -> y:T", clamp + window + "kernel_shape:ints", fixed_pool_shapes);
  const std::string pair = rescale + "input_offsets:ints=0,0 multiplier:int shift:int ";
  const auto add_any = adder(ops, kBytes | only(DType::kInt16), kOwnDomain);
  add_any("quantized_add", "a:T b:T -> y:T",
          pair + "input_multipliers:ints input_shifts:ints left_shift:int", pair_shapes);
  add_any("quantized_mul", "a:T b:T -> y:T", pair, pair_shapes);
  add_any("quantized_softmax", "x:T -> y:any",
          "multiplier:int shift:int diff_min:int=-2147483648 rounding:string=double wide:int=0",
          softmax_shapes)
      .dtypes = [](const TypeContext& op) {
    return DTypes{op.attrs.flag("wide") ? DType::kInt16 : op.dtype(0)};
  };
}

}  // namespace opscope
