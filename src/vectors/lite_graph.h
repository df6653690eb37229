// A case as the builtin ops of a .tflite file.
#pragma once

#include "vectors/golden.h"
#include "vectors/levels.h"

namespace opscope {

/// A tensor as it is stored. One that is not quantized has no scales.
struct Coded {
  Tensor values{};
  Levels levels{{}};
};

Coded plain_integers(const Ints& values, const Shape& shape);

/// Each function returns the name of the tensor that it has added.
class LiteGraph {
 public:
  std::string input(const std::string& name, const Coded& tensor);
  std::string constant(const Coded& tensor);  ///< "" for an undefined one.
  std::string integers(const Ints& values) {
    return constant(plain_integers(values, {std::ssize(values)}));
  }

  std::string add(const std::string& op, const std::vector<std::string>& inputs, DType to,
                  const Levels& levels, Attributes options = {});

  /// For an op whose output has the coding of its first input.
  std::string add(const std::string& op, const std::vector<std::string>& inputs,
                  Attributes options = {});

  /// As the last op's fused activation if it may have one that fits, and else as further ops.
  std::string clamped(const std::string& x, std::pair<int64_t, int64_t> range);

  /// The variable that the last op has updated.
  const std::string& updated() const { return graph_.file.graph.nodes.back().outputs.back(); }

  /// The last op's output becomes the graph's, as "output".
  SmallGraph finish() const;

 private:
  struct Known {
    DType dtype;
    Levels levels;
  };

  SmallGraph graph_;
  std::map<std::string, Known> known_{{"", {DType::kFloat32, {{}}}}};
};

/// Gives the case the first of these that, as a .tflite file, has the case's outputs. If none has,
/// it gets the first and a warning.
void add_tflite(const std::vector<SmallGraph>& candidates, Golden& golden);

/// Empty if they are equal, and otherwise the like of "3 of 100 values, by up to 1".
std::string difference_between(const Tensor& a, const Tensor& b);

}  // namespace opscope
