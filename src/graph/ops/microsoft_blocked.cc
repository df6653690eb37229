// The domain com.microsoft.nchwc, which ONNX Runtime saves at its highest level of optimisation.
// A tensor there has the shape [N, C, H, W], but its elements lie as [N, C / B, H, W, B], for a
// block of B channels. Standard ops stand between these and rely on that, so we keep it.
#include <mutex>

#include "graph/ops/microsoft.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope {
namespace {

/// The file does not record it. Like ONNX Runtime, we take the one that it uses on this machine.
int64_t channel_block() {
#if defined(__x86_64__)
  const int64_t block = __builtin_cpu_supports("avx512f") ? 16 : 8;
#else
  const int64_t block = 16;
#endif
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log_at(LogLevel::kWarn,
           "the model's com.microsoft.nchwc ops are read in blocks of {} channels, which is right "
           "only if ONNX Runtime saved it on a CPU like this one",
           block);
  });
  return block;
}

int64_t blocks_in(int64_t channels) {
  const int64_t block = channel_block();
  if (channels % block == 0) return channels / block;
  throw invalid(
      "expected whole blocks of {} channels, found {}; was the model saved on another "
      "kind of CPU?",
      block, channels);
}

/// By way of channels-last, which is how the kernels want it.
Part unblocked(Composite& c, int input) {
  c.op.expect_rank(input, 4, 4);
  const Shape& s = c.op.shape(input);
  const Part blocks = c.reshape(c.in(input), {s[0], blocks_in(s[1]), s[2], s[3], channel_block()});
  return to_channels_first(
      c, c.reshape(c.transpose(blocks, {0, 2, 3, 1, 4}), {s[0], s[2], s[3], s[1]}));
}

Parts blocked(Composite& c, const Part& x) {
  const Shape& s = x.shape;
  const Part blocks =
      c.reshape(to_channels_last(c, x), {s[0], s[2], s[3], blocks_in(s[1]), channel_block()});
  return {c.reshape(c.transpose(blocks, {0, 3, 1, 2, 4}), s)};
}

/// Filters come in blocks, innermost. So do their channels, next to that, if they fill a block.
Part unblocked_filters(Composite& c) {
  c.op.expect_rank(1, 4, 4);
  const Shape& s = c.op.shape(1);
  const int64_t block = channel_block();
  const bool few = s[1] < block;
  const Part blocks = c.reshape(
      c.in(1), {blocks_in(s[0]), few ? s[1] : blocks_in(s[1]), s[2], s[3], few ? 1 : block, block});
  return c.reshape(c.transpose(blocks, {0, 5, 1, 4, 2, 3}), s);
}

/// An input with less than a block of channels, such as an image, is not blocked.
Parts blocked_conv(Composite& c) {
  c.op.expect_rank(0, 4, 4);
  const Part x = c.op.shape(0)[1] < channel_block() ? c.in(0) : unblocked(c, 0);
  return blocked(c, fused_conv(c, x, unblocked_filters(c), c.op.has(3) ? unblocked(c, 3) : Part{}));
}

Parts reorder_input(Composite& c) {
  c.op.expect_rank(0, 4, 4);
  Part x = c.attrs().flag("channels_last") ? to_channels_first(c, c.in(0)) : c.in(0);
  if (const int64_t missing = round_up(x.size(1), channel_block()) - x.size(1); missing > 0)
    x = c("Pad", {x, c.ints({0, missing}), {}, c.ints({1})});
  return blocked(c, x);
}

Parts reorder_output(Composite& c) {
  const Part all = unblocked(c, 0);
  const int64_t channels = c.attrs().integer("channels");
  if (channels < 1 || ceil_div(channels, channel_block()) != blocks_in(all.size(1))) {
    throw invalid("attribute 'channels': expected a number within the last block of {}, found {}",
                  all.size(1), channels);
  }
  const Part y = c.slice(all, 1, 0, channels);
  return {c.attrs().flag("channels_last") ? to_channels_last(c, y) : y};
}

Parts blocked_upsample(Composite& c) {
  const Ints scales = c.attrs().integers("scales");
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1)
    throw invalid("attribute 'scales': expected 1, 1 and two more, found {}", scales);
  const Part factors = c.constant(Tensor::from({4}, scales).cast(DType::kFloat32));
  const std::string mapping = c.attrs().text("coordinate_transformation_mode");
  return blocked(c, c("Resize", {unblocked(c, 0), {}, factors},
                      {{"mode", c.attrs().text("mode")},
                       {"coordinate_transformation_mode", mapping},
                       {"nearest_mode", "floor"}}));
}

}  // namespace

void define_microsoft_blocked_ops(OpDefs& ops) {
  const auto add = adder(ops, only(DType::kFloat32), "com.microsoft.nchwc");
  const char* plain = "X:T -> Y:T";
  add("ReorderInput", plain, "channels_last:int=0", reorder_input);
  add("ReorderOutput", plain, "channels:int channels_last:int=0", reorder_output);
  add("Conv", "X:T W:T B?:T Sum?:T -> Y:T", strf("{} {}", kConvAttrs, kActivationAttrs),
      blocked_conv);
  add("Upsample", plain,
      "scales:ints mode:string=nearest coordinate_transformation_mode:string=asymmetric",
      blocked_upsample);
  const auto pool = [&](const char* name, const std::string& attrs) {
    add(name, plain, attrs,
        [name](Composite& c) { return blocked(c, c(name, {unblocked(c, 0)}, c.attrs().all())); });
  };
  pool("MaxPool", strf("{} storage_order:int=0", kPoolAttrs));
  pool("AveragePool", strf("{} count_include_pad:int=0", kPoolAttrs));
  pool("GlobalMaxPool", "");
  pool("GlobalAveragePool", "");
}

}  // namespace opscope
