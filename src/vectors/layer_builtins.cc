// A layer as LiteRT's ops.
#include "vectors/layer.h"

namespace opscope {
namespace {

class LayerWriter {
 public:
  LayerWriter(const Layer& layer, const CodedLayer& coded)
      : layer_(layer), coded_(coded), w_(coded.window), dtype_(coded.inputs[0].values.dtype()) {
    for (const Coded& x : coded.inputs)
      inputs_.push_back(
          graph_.input(coded.inputs.size() > 1 ? strf("input{}", inputs_.size() + 1) : "input", x));
  }

  SmallGraph pair() {
    return finish(
        graph_.add(layer_.op == Layer::kAdd ? "ADD" : "MUL", inputs_, dtype_, coded_.output,
                   layer_.op == Layer::kAdd ? Attributes{{"pot_scale", 0}} : Attributes{}));
  }

  SmallGraph softmax() {
    graph_.add("SOFTMAX", inputs_, layer_.is_widened ? DType::kInt16 : dtype_, coded_.output,
               {{"beta", double{layer_.beta}}});
    return graph_.finish();
  }

  SmallGraph dense() {
    return finish(product("FULLY_CONNECTED", inputs_[0], coded_.weights.values, {}));
  }

  /// LiteRT's own fully connected layer scales in floating point.
  SmallGraph dense_as_conv() {
    const Shape& shape = coded_.weights.values.shape();
    const std::string x =
        graph_.add("RESHAPE", {inputs_[0], graph_.integers({-1, 1, 1, shape[1]})});
    const std::string y =
        product("CONV_2D", x,
                reshaped(coded_.weights.values.cast(DType::kInt8), {shape[0], 1, 1, shape[1]}),
                {{"stride_h", 1}, {"stride_w", 1}});
    graph_.add("RESHAPE", {graph_.clamped(y, coded_.clamp), graph_.integers({-1, shape[0]})});
    return graph_.finish();
  }

  /// As groups, a depthwise layer can have 32-bit sums of 16-bit values.
  SmallGraph conv(bool as_groups) {
    Attributes options = window_options();
    options.set("dilation_h", w_.dilations[0]);
    options.set("dilation_w", w_.dilations[1]);
    const Tensor& weights = coded_.weights.values;
    const std::string x = padded(coded_.inputs[0].levels.zero);
    if (layer_.op == Layer::kConv) return finish(product("CONV_2D", x, weights, options));
    if (as_groups)
      return finish(
          product("CONV_2D", x, transposed(weights.cast(DType::kInt8), {3, 1, 2, 0}), options));
    options.set("depth_multiplier", weights.shape()[3] / coded_.inputs[0].values.shape()[3]);
    return finish(product("DEPTHWISE_CONV_2D", x, weights, options));
  }

  SmallGraph pool() {
    const Attributes options = pool_options(w_.kernel[0], w_.kernel[1]);
    if (layer_.op == Layer::kMaxPool)
      return finish(graph_.add(
          "MAX_POOL_2D", {padded(signed_range(layer_.arithmetic.activation_bits).first)}, options));
    if (is_valid() || is_same()) return finish(graph_.add("AVERAGE_POOL_2D", inputs_, options));

    return finish(averages_by_parts());
  }

  /// Padding must not count. So the windows that it cuts alike are a pool of their own.
  std::string averages_by_parts() {
    const Shape& shape = coded_.inputs[0].values.shape();
    std::vector<std::string> bands;
    for (const auto& [top, height, rows] : stretches(0)) {
      std::vector<std::string> parts;
      for (const auto& [left, width, columns] : stretches(1)) {
        const Ints size{shape[0], (rows - 1) * w_.strides[0] + height,
                        (columns - 1) * w_.strides[1] + width, shape[3]};
        const std::string part = graph_.add(
            "SLICE", {inputs_[0], graph_.integers({0, top, left, 0}), graph_.integers(size)});
        parts.push_back(graph_.add("AVERAGE_POOL_2D", {part}, pool_options(height, width)));
      }
      bands.push_back(graph_.add("CONCATENATION", parts, {{"axis", 2}}));
    }
    return graph_.add("CONCATENATION", bands, {{"axis", 1}});
  }

 private:
  /// Each is where its first window starts in the input, its windows' size there, and their number.
  std::vector<std::array<int64_t, 3>> stretches(int axis) const {
    std::vector<std::array<int64_t, 3>> all;
    for (int64_t i = 0; i < w_.output[axis]; ++i) {
      const int64_t start = i * w_.strides[axis] - w_.pads_begin[axis];
      const int64_t first = std::clamp<int64_t>(start, 0, w_.input[axis] - 1);
      const int64_t size =
          std::max<int64_t>(std::min(start + w_.kernel[axis], w_.input[axis]) - first, 1);
      if (all.empty() || size != w_.kernel[axis] || all.back()[1] != size)
        all.push_back({first, size, 0});
      ++all.back()[2];
    }
    return all;
  }

  bool is_valid() const { return w_.pads_begin == Ints(2) && w_.pads_end == Ints(2); }

  bool is_same() const {
    return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
      const int64_t reach =
          (w_.output[axis] - 1) * w_.strides[axis] + (w_.kernel[axis] - 1) * w_.dilations[axis] + 1;
      return w_.output[axis] == ceil_div(w_.input[axis], w_.strides[axis]) &&
             w_.pads_begin[axis] == std::max<int64_t>(reach - w_.input[axis], 0) / 2;
    });
  }

  Attributes window_options() const {
    return {{"padding", is_same() && !is_valid() ? 0 : 1},
            {"stride_h", w_.strides[0]},
            {"stride_w", w_.strides[1]}};
  }

  Attributes pool_options(int64_t height, int64_t width) const {
    Attributes options = window_options();
    options.set("filter_h", height);
    options.set("filter_w", width);
    return options;
  }

  /// Where the op cannot pad for itself.
  std::string padded(int64_t level) {
    if (is_valid() || is_same()) return inputs_[0];
    const Ints amounts{0, 0, w_.pads_begin[0], w_.pads_end[0], w_.pads_begin[1], w_.pads_end[1],
                       0, 0};
    return graph_.add(
        "PADV2",
        {inputs_[0], graph_.constant(plain_integers(amounts, {4, 2})),
         graph_.constant({Tensor::from({1}, {level}).cast(dtype_), coded_.inputs[0].levels})});
  }

  /// LiteRT has 4-bit weights only beside int8, and a depthwise layer's 16 bits only in 64.
  std::string product(const std::string& op, const std::string& x, const Tensor& weights,
                      Attributes options) {
    Coded bias = coded_.bias;
    if (dtype_ == DType::kInt16 && op == "DEPTHWISE_CONV_2D")
      bias.values = bias.values.cast(DType::kInt64);
    if (dtype_ == DType::kInt16 && bias.values.dtype() == DType::kInt32)
      options.set("bias_type", 2);
    const Tensor stored =
        weights.cast(dtype_ == DType::kInt16 ? DType::kInt8 : coded_.weights.values.dtype());
    return graph_.add(op,
                      {x, graph_.constant({stored, coded_.weights.levels}), graph_.constant(bias)},
                      dtype_, coded_.output, std::move(options));
  }

  SmallGraph finish(const std::string& y) {
    graph_.clamped(y, coded_.clamp);
    return graph_.finish();
  }

  const Layer& layer_;
  const CodedLayer& coded_;
  const Window& w_;
  DType dtype_;
  LiteGraph graph_;
  std::vector<std::string> inputs_;
};

}  // namespace

std::vector<SmallGraph> as_builtins(const Layer& layer, const CodedLayer& coded) {
  const auto writer = [&] { return LayerWriter(layer, coded); };
  if (layer.op == Layer::kFullyConnected) return {writer().dense(), writer().dense_as_conv()};
  if (layer.op == Layer::kDepthwise) return {writer().conv(false), writer().conv(true)};
  if (layer.op == Layer::kConv) return {writer().conv(false)};
  if (layer.is_pool()) return {writer().pool()};
  return {layer.op == Layer::kSoftmax ? writer().softmax() : writer().pair()};
}

}  // namespace opscope
