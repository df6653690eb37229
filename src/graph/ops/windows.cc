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

Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

bool is_pool(const OpContext& op) {
  return op.node->domain.empty() && lower_case(op.node->op).ends_with("pool");
}

int auto_pad_of(const OpContext& op) {
  if (!op.attrs().has_or_defaults("auto_pad")) return kExplicit;
  return op.attrs().choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// `sizes` are those of the larger tensor, if they are stated. With `centres`, the padding then
/// follows from them.
Window undone_window(const OpContext& op, const Ints& kernel, Ints sizes, bool centres) {
  const std::size_t rank = kernel.size();
  if (sizes.size() == rank + 2) sizes = spatial(sizes);
  if (!sizes.empty() && sizes.size() != rank)
    throw invalid("expected an output shape of {}, found {}", count_of(rank, "size"), sizes);
  element_count(sizes);
  Window w{{},
           spatial(op.shape(0)),
           kernel,
           list_attribute(op, "strides", rank, 1),
           list_attribute(op, "dilations", rank, 1),
           {},
           {}};
  const Ints pads = list_attribute(op, "pads", 2 * rank, 0);
  const Ints extra = list_attribute(op, "output_padding", rank, 0);
  const int auto_pad = auto_pad_of(op);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const int64_t full = (w.output[axis] - 1) * w.strides[axis] +
                         (kernel[axis] - 1) * w.dilations[axis] + 1 + extra[axis];
    int64_t before = auto_pad == kExplicit ? pads[axis] : 0;
    int64_t size = full - before - (auto_pad == kExplicit ? pads[axis + rank] : 0);
    if (!sizes.empty() || auto_pad >= kSameUpper) {
      size = sizes.empty() ? std::min(w.output[axis] * w.strides[axis], full) : sizes[axis];
      const int64_t total = std::max<int64_t>(full - size, 0);
      if (centres) before = auto_pad == kSameUpper ? total / 2 : total - total / 2;
    }
    if (size < 1 || kernel[axis] < 1)
      throw invalid("expected at least one element along axis {}, found {}", axis + 2, size);
    w.input.push_back(size);
    w.pads_begin.push_back(before);
    w.pads_end.push_back(full - size - before);
  }
  return w;
}

Ints filter_sizes(const OpContext& op, int filters) {
  Ints kernel = spatial(op.shape(filters));
  if (const Ints stated = op.attrs().integers_or("kernel_shape", kernel); stated != kernel) {
    throw invalid("kernel_shape is {}; expected {}, as in the weight", stated, kernel);
  }
  return kernel;
}

Shape with_channels(const OpContext& op, int64_t channels, Shape sizes) {
  sizes.insert(sizes.begin(), {op.shape(0)[0], channels});
  return sizes;
}

Shapes conv_shapes(const OpContext& op, int bias) {
  op.expect_rank(0, 3);
  op.expect_rank(1, op.rank(0), op.rank(0));
  const int64_t groups = op.attrs().integer("group");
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
  if (op.has(bias) && op.shape(bias) != Shape{filters}) {
    throw invalid("bias '{}' has shape {}; expected [{}]", op.node->inputs[bias], op.shape(bias),
                  filters);
  }
  return {with_channels(op, filters, conv_window(op).output)};
}

Shapes deformed_shapes(const OpContext& op) {
  Shapes result = conv_shapes(op, 3);
  const int64_t groups = op.attrs().integer("offset_group");
  if (groups < 1 || op.shape(0)[1] % groups != 0)
    throw invalid("offset_group is {}; expected a divisor of {} channels", groups, op.shape(0)[1]);
  const Window w = conv_window(op);
  const int64_t taps = element_count({groups, element_count(w.kernel)});
  op.expect_shape(2, with_channels(op, taps * w.rank(), w.output));
  if (op.has(4)) op.expect_shape(4, with_channels(op, taps, w.output));
  return result;
}

Shapes transposed_shapes(const OpContext& op) {
  op.expect_rank(0, 3);
  op.expect_rank(1, op.rank(0), op.rank(0));
  const int64_t groups = op.attrs().integer("group");
  const int64_t channels = op.shape(0)[1];
  if (groups < 1 || channels % groups != 0)
    throw invalid("group is {}; expected a divisor of {} channels", groups, channels);
  if (channels != op.shape(1)[0]) {
    throw invalid("input '{}' has {} channels; expected {}, as in weight '{}'", op.node->inputs[0],
                  channels, op.shape(1)[0], op.node->inputs[1]);
  }
  const int64_t filters = element_count({groups, op.shape(1)[1]});
  if (op.has(2)) op.expect_shape(2, {filters});
  return {with_channels(op, filters, transposed_window(op).input)};
}

Shapes unpool_shapes(const OpContext& op) {
  op.expect_rank(0, 3);
  op.expect_shape(1, op.shape(0));
  if (!op.has(2)) return {with_channels(op, op.shape(0)[1], unpool_window(op).input)};
  const Shape stated = op.ints(2);
  if (rank_of(stated) != op.rank(0))
    throw invalid("expected an output shape of {}, found {}", count_of(op.rank(0), "size"), stated);
  return {stated};
}

Shapes column_shapes(const OpContext& op) {
  op.expect_rank(0, 3, 3);
  const Window w = column_window(op);
  const int64_t taps = element_count(w.kernel);
  const int64_t channels = op.shape(0)[1] / taps;
  op.expect_shape(0, with_channels(op, channels * taps, {element_count(w.output)}));
  return {with_channels(op, channels, w.input)};
}

Shapes pool_shapes(const OpContext& op) {
  op.expect_rank(0, 3);
  return Shapes(op.output_count, with_channels(op, op.shape(0)[1], pool_window(op).output));
}

int64_t conv_flops(const OpContext& op, const Shapes& outputs) {
  return 2 * element_count(outputs[0]) * product(op.shape(1), 1, op.rank(1));
}

int64_t pool_flops(const OpContext& op, const Shapes& outputs) {
  return element_count(outputs[0]) * element_count(pool_window(op).kernel);
}

}  // namespace

Window make_window(const OpContext& op, Shape input, Ints kernel) {
  Window window;
  window.input = std::move(input);
  const int rank = window.rank();
  window.kernel = std::move(kernel);
  window.strides = list_attribute(op, "strides", rank, 1);
  window.dilations = list_attribute(op, "dilations", rank, 1);
  const Ints pads = list_attribute(op, "pads", 2 * window.input.size(), 0);
  const int auto_pad = auto_pad_of(op);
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
    // ONNX's shape inference rounds towards zero, so a pool that is larger than its input has one
    // window or none. ONNX Runtime runs that, but refuses such a convolution.
    const bool may_overhang = size > 0 && is_pool(op);
    int64_t count = room < 0 && !may_overhang ? 0 : room / stride + 1;
    if (op.attrs().is_set("ceil_mode") && auto_pad < kSameUpper) {
      count = ceil_div(room, stride) + 1;
      if ((count - 1) * stride >= size + before) --count;  // No window starts in the end padding.
    }
    if (count < (may_overhang ? 0 : 1)) {
      throw invalid("axis {} has size {} with padding; expected at least the window's {}", axis + 2,
                    size + before + after, extent);
    }
    window.pads_begin.push_back(before);
    window.pads_end.push_back(after);
    window.output.push_back(count);
  }
  return window;
}

Window conv_window(const OpContext& op, int filters) {
  return make_window(op, spatial(op.shape(0)), filter_sizes(op, filters));
}

Window pool_window(const OpContext& op) {
  return make_window(op, spatial(op.shape(0)),
                     list_attribute(op, "kernel_shape", op.rank(0) - 2, 1));
}

Window transposed_window(const OpContext& op) {
  return undone_window(op, filter_sizes(op, 1), op.attrs().integers("output_shape"), true);
}

Window unpool_window(const OpContext& op) {
  return undone_window(op, list_attribute(op, "kernel_shape", op.rank(0) - 2, 1), {}, false);
}

Window column_window(const OpContext& op) {
  op.expect_shape(2, op.shape(1));
  element_count(op.ints(1));
  element_count(op.ints(2));
  return make_window(op, op.ints(1), op.ints(2));
}

void define_window_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats);
  add("Conv", "X:T W:T B?:T -> Y:T", kConvAttrs, [](const OpContext& op) {
    return conv_shapes(op, 2);
  }).flops = conv_flops;
  add("DeformConv", "X:T W:T offset:T B?:T mask?:T -> Y:T",
      strf("{} offset_group:int=1", kConvAttrs), deformed_shapes)
      .flops = conv_flops;
  add("ConvTranspose", "X:T W:T B?:T -> Y:T",
      strf("{} output_padding?:ints output_shape?:ints", kConvAttrs), transposed_shapes)
      .flops = [](const OpContext& op, const Shapes&) { return conv_flops(op, {op.shape(0)}); };
  add("MaxUnpool", "X:T I:int64 output_shape?!:int64 -> output:T",
      "kernel_shape:ints pads?:ints strides?:ints", unpool_shapes);
  add("Col2Im", "input:T image_shape!:int64 block_shape!:int64 -> output:T",
      "dilations?:ints pads?:ints strides?:ints", column_shapes)
      .types = kNumbers;
  const auto pool = [&](const char* name, const char* signature, const char* attrs,
                        DTypeSet types) {
    adder(ops, types)(name, signature, strf("{} {}", kPoolAttrs, attrs), pool_shapes).flops =
        pool_flops;
  };
  pool("MaxPool", "X:T -> Y:T Indices?:int64", "storage_order:int=0", kNumbers);
  pool("AveragePool", "X:T -> Y:T", "count_include_pad:int=0", kFloats);
  pool("LpPool", "X:T -> Y:T", "p:int=2", kFloats);
}

}  // namespace opscope
