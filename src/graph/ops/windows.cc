// Convolution and pooling.
#include <algorithm>

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

enum AutoPad { kExplicit, kValid, kSameUpper, kSameLower };

Ints list_attribute(const OpContext& op, const char* name, std::size_t count, int64_t least) {
  Ints values = op.attrs().integers(name);
  if (values.empty()) values.assign(count, least);
  const auto outside = [&](int64_t value) { return value < least || value > INT32_MAX; };
  if (values.size() != count || std::any_of(values.begin(), values.end(), outside)) {
    throw invalid("attribute '{}': expected {} of at least {}, found {}", name,
                  count_of(count, "value"), least, values);
  }
  return values;
}

Window make_window(const OpContext& op, Ints kernel) {
  Window window;
  window.input.assign(op.shape(0).begin() + 2, op.shape(0).end());
  const int rank = window.rank();
  window.kernel = std::move(kernel);
  window.strides = list_attribute(op, "strides", rank, 1);
  window.dilations = list_attribute(op, "dilations", rank, 1);
  const Ints pads = list_attribute(op, "pads", 2 * window.input.size(), 0);
  const int auto_pad =
      op.attrs().choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = window.input[axis];
    const int64_t stride = window.strides[axis];
    if (window.kernel[axis] < 1) throw invalid("the kernel {} is empty", window.kernel);
    const int64_t extent = (window.kernel[axis] - 1) * window.dilations[axis] + 1;
    int64_t before = auto_pad == kExplicit ? pads[axis] : 0;
    int64_t after = auto_pad == kExplicit ? pads[axis + rank] : 0;
    if (auto_pad >= kSameUpper) {
      const int64_t total =
          std::max<int64_t>((ceil_div(size, stride) - 1) * stride + extent - size, 0);
      before = auto_pad == kSameUpper ? total / 2 : total - total / 2;
      after = total - before;
    }
    const int64_t room = size + before + after - extent;
    int64_t count = room < 0 ? 0 : room / stride + 1;
    if (op.attrs().flag("ceil_mode") && auto_pad == kExplicit) {
      count = ceil_div(room, stride) + 1;
      if ((count - 1) * stride >= size + before) --count;  // No window starts in the end padding.
    }
    if (count < 1) {
      throw invalid("axis {} has size {} with padding; expected at least the window's {}", axis + 2,
                    size + before + after, extent);
    }
    window.pads_begin.push_back(before);
    window.pads_end.push_back(after);
    window.output.push_back(count);
  }
  return window;
}

Shape output_shape(const OpContext& op, int64_t channels, const Window& window) {
  Shape result = window.output;
  result.insert(result.begin(), {op.shape(0)[0], channels});
  return result;
}

Shapes conv_shapes(const OpContext& op) {
  op.expect_rank(0, 3);
  op.expect_rank(1, op.rank(0), op.rank(0));
  const int64_t groups = op.attrs().integer("group", 1);
  const int64_t channels = op.shape(0)[1];
  const int64_t filters = op.shape(1)[0];
  if (groups < 1 || filters % groups != 0 || channels % groups != 0) {
    throw invalid("group is {}; expected a divisor of {} channels and {} filters", groups, channels,
                  filters);
  }
  if (channels / groups != op.shape(1)[1]) {
    throw invalid("input '{}' has {} channels in each group; expected {}, as in weight '{}'",
                  op.node->inputs[0], channels / groups, op.shape(1)[1], op.node->inputs[1]);
  }
  if (op.has(2) && op.shape(2) != Shape{filters}) {
    throw invalid("bias '{}' has shape {}; expected [{}]", op.node->inputs[2], op.shape(2),
                  filters);
  }
  return {output_shape(op, filters, conv_window(op))};
}

Shapes pool_shapes(const OpContext& op) {
  op.expect_rank(0, 3);
  return Shapes(op.output_count, output_shape(op, op.shape(0)[1], pool_window(op)));
}

int64_t pool_flops(const OpContext& op, const Shapes& outputs) {
  return element_count(outputs[0]) * element_count(pool_window(op).kernel);
}

}  // namespace

Window conv_window(const OpContext& op) {
  Ints kernel(op.shape(1).begin() + 2, op.shape(1).end());
  if (const Ints stated = op.attrs().integers("kernel_shape", kernel); stated != kernel) {
    throw invalid("kernel_shape is {}; expected {}, as in the weight", stated, kernel);
  }
  return make_window(op, std::move(kernel));
}

Window pool_window(const OpContext& op) {
  return make_window(op, list_attribute(op, "kernel_shape", op.rank(0) - 2, 1));
}

void define_window_ops(OpDefs& ops) {
  const std::string window = " auto_pad?:string dilations?:ints pads?:ints strides?:ints";
  ops.push_back({
      .name = "Conv",
      .signature = "X:T W:T B?:T -> Y:T",
      .types = kFloats,
      .attrs = "kernel_shape?:ints group?:int" + window,
      .shapes = conv_shapes,
      .flops =
          [](const OpContext& op, const Shapes& outputs) {
            return 2 * element_count(outputs[0]) * product(op.shape(1), 1, op.rank(1));
          },
  });
  ops.push_back({.name = "MaxPool",
                 .signature = "X:T -> Y:T Indices?:int64",
                 .types = kNumbers,
                 .attrs = "kernel_shape:ints ceil_mode?:int storage_order?:int" + window,
                 .shapes = pool_shapes,
                 .flops = pool_flops});
  ops.push_back({.name = "AveragePool",
                 .signature = "X:T -> Y:T",
                 .types = kFloats,
                 .attrs = "kernel_shape:ints ceil_mode?:int count_include_pad?:int" + window,
                 .shapes = pool_shapes,
                 .flops = pool_flops});
}

}  // namespace opscope
