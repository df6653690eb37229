// Seeded random graphs on the fused fast path, against the reference kernels. OPSCOPE_RANDOM_GRAPHS
// sets how many, for a longer search.
#include <random>

#include "support/helpers.h"

namespace opscope::testing {
namespace {

/// Grows a sketch by a few nodes at a time. Each tensor's shape is asked of the reference kernels.
class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::string graph() {
    Shape shape(1 + below(4));
    for (int64_t& each : shape) each = size();
    if (below(2) == 0) shape = {1 + below(2), size(), 1 + below(12), 1 + below(12)};
    text_ = "v0 = f32" + dims(shape);
    values_ = {{"v0", shape}};
    for (int64_t count = 3 + below(8); count > 0; --count) grow();
    const std::string other = values_[1 + below(std::ssize(values_) - 1)].name;
    return text_ + "; return " + values_.back().name +
           (other == values_.back().name ? "" : ", " + other);
  }

 private:
  struct Made {
    std::string name;
    Shape shape;
  };

  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  std::string one_of(const std::vector<std::string>& words) {
    return words[below(std::ssize(words))];
  }
  int64_t size() {
    return below(16) == 0 ? 0 : Shape{1, 1, 2, 3, 5, 7, 8, 13, 16, 17, 33}[below(11)];
  }

  static std::string dims(const Shape& shape) {
    std::vector<std::string> sizes;
    for (const int64_t each : shape) sizes.push_back(std::to_string(each));
    return "[" + join(sizes, ",") + "]";
  }

  /// Scaled so that sums over `terms` of them stay near 1.
  std::string fresh(const Shape& shape, int64_t terms = 1) {
    return strf("{0}f32{1}~-{2}:{2}", below(4) == 0 ? "" : "w:", dims(shape),
                1 / std::sqrt(std::max<int64_t>(terms, 1)));
  }

  /// An earlier tensor of this shape, perhaps x itself, or a new one that broadcasts to it.
  std::string partner(const Made& x) {
    const Made& earlier = values_[below(std::ssize(values_))];
    if (earlier.shape == x.shape) return earlier.name;
    Shape shape(x.shape.begin() + below(std::ssize(x.shape) + 1), x.shape.end());
    for (int64_t& each : shape) each = below(3) == 0 ? 1 : each;
    return fresh(shape);
  }

  std::string window(const Made& x) {
    const int64_t channels = x.shape[1];
    const int64_t side = 1 + below(3);
    const int64_t pad = std::min(x.shape[2], x.shape[3]) < side ? side - 1 : below(side);
    const std::string attrs =
        strf(R"("kernel_shape": [{0},{0}], "pads": [{1},{1},{1},{1}], "strides": [{2},{3}])", side,
             pad, 1 + below(2), 1 + below(2));
    const int64_t filters = std::max<int64_t>(size(), 1);
    switch (below(8)) {
      case 0: return strf("{}({}) {{{}}}", one_of({"MaxPool", "AveragePool"}), x.name, attrs);
      case 1:
        return strf(R"(Conv({}, {}) {{{}, "group": {}}})", x.name,
                    fresh({channels, 1, side, side}, side), attrs, channels);
      case 2:
        return strf(R"(ConvTranspose({}, {}) {{"strides": [2,1]}})", x.name,
                    fresh({channels, filters, side, side}, channels));
      case 3:
        return strf(R"(Resize({}, _, _, {}) {{"mode": "linear"}})", x.name,
                    dims({x.shape[0], channels, 1 + below(14), 1 + below(14)}));
      case 4:
        return strf("BatchNormalization({0}, w:f32[{1}], w:f32[{1}], w:f32[{1}], w:f32[{1}]~1:2)",
                    x.name, channels);
      default:
        return strf("Conv({}, {}, {}) {{{}}}", x.name,
                    fresh({filters, channels, side, side}, channels * side), fresh({filters}),
                    attrs);
    }
  }

  std::string rearrangement(const Made& x, int64_t axis) {
    Shape order(x.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[axis], order[below(std::ssize(order))]);
    switch (below(6)) {
      case 0:
        return strf("Slice({}, [{}], [{}], [{}], [{}])", x.name, below(2), 1 + below(20), axis,
                    1 + below(2));
      case 1: return strf(R"(Concat({0}, {0}) {{"axis": {1}}})", x.name, axis);
      case 2: return strf(R"(Flatten({}) {{"axis": {}}})", x.name, axis);
      case 3: return strf("Pad({}, [{},{}], _, [{}])", x.name, below(3), below(3), axis);
      case 4:
        return strf(R"(Gather({}, i64[{}]~0:{}) {{"axis": {}}})", x.name,
                    x.shape[axis] > 0 ? size() : 0, std::max<int64_t>(x.shape[axis] - 1, 0), axis);
      default: return strf(R"(Transpose({}) {{"perm": {}}})", x.name, dims(order));
    }
  }

  std::string node(const Made& x) {
    const int64_t axis = below(std::ssize(x.shape));
    const int64_t last = x.shape.back();
    const bool image = x.shape.size() == 4 && std::count(x.shape.begin(), x.shape.end(), 0) == 0;
    switch (below(image ? 14 : 9)) {
      case 0:
      case 1:
        return one_of({"Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Gelu", "HardSwish", "Erf"}) + "(" +
               x.name + ")";
      case 2:
      case 3:
        return strf(below(2) == 0 ? "{0}({1}, {2})" : "{0}({2}, {1})",
                    one_of({"Add", "Add", "Sub", "Mul", "Max"}), x.name, partner(x));
      case 4: return strf("MatMul({}, {})", x.name, fresh({last, size()}, last));
      case 5:
        return strf(R"({}({}) {{"axis": {}}})", one_of({"Softmax", "LogSoftmax"}), x.name, axis);
      case 6:
        // Normalising a few nearly equal values only magnifies their rounding.
        if (last > 7 && x.name == "v0")
          return strf("LayerNormalization({0}, w:f32[{1}], w:f32[{1}])", x.name, last);
        return strf(
            "{}({}, [{}])",
            x.shape[axis] == 0 ? "ReduceSum" : one_of({"ReduceSum", "ReduceMean", "ReduceMax"}),
            x.name, axis);
      case 7:
      case 8: return rearrangement(x, axis);
      default: return window(x);
    }
  }

  void grow() {
    const Made& x = values_[values_.size() - 1 - (below(4) == 0 ? below(std::ssize(values_)) : 0)];
    const std::string name = strf("v{}", values_.size());
    const std::string statement = strf("; {} = {}", name, node(x));
    Shape shape;
    const Model model = Sketch(text_ + statement).model();
    for (const auto& dim : model.outputs()[0].shape.value_or(std::vector<Dim>()))
      shape.push_back(dim.size);
    text_ += statement;
    values_.push_back({name, shape});
  }

  std::mt19937 random_;
  std::string text_;
  std::vector<Made> values_;
};

TEST(RandomGraphs, MatchTheReferenceWithOddSizesEmptyTensorsAndBroadcasting) {
  const char* asked = std::getenv("OPSCOPE_RANDOM_GRAPHS");
  for (int seed = 0; seed < (asked ? std::stoi(asked) : 150); ++seed) {
    const std::string text = Generator(seed).graph();
    SCOPED_TRACE(text);
    ASSERT_EQ(check_case({"random", text}, {.threads = 1 + seed % 3}, 5e-4), "") << seed;
  }
}

}  // namespace
}  // namespace opscope::testing
