// Small graphs written in one line of text.
//
//   opset 13; x = f32[2,3]; a = Relu(x); p, q = Split(a, [1,2]) {"axis": 1}; return p, a
//
// Statements are separated by semicolons. A node is named after its first output, which is "y" if
// the statement gives none; "@cpu" after it sets its device. Without `return`, the last node's
// outputs are the graph's. An op in com.microsoft is written as ms.Gelu. An operand is one of:
//
//   a            a tensor's name, or _ for an omitted input
//   f32[2,3]     a new input, with random values: normal for floats, and from -5 to 5 for integers
//   w:f32[2,3]   a new weight, likewise
//   0.5  3  [1,2]   a float32 constant, an int64 constant, a list of int64
//
// After a shape, ~LOW:HIGH gives a uniform range, and ~special mixes in NaN, infinities, zeros and
// extreme values.
#pragma once

#include <string>

#include "opscope/opscope.h"

namespace opscope::testing {

/// Splits at the commas that are outside brackets.
std::vector<std::string> list_items(std::string_view text);

struct Sketch {
  explicit Sketch(const std::string& text);

  std::string json;
  TensorMap inputs;

  Model model() const { return Model::parse(json); }

  /// With the inputs set.
  DebugExecutor executor(const ExecutorOptions& options = {}) const;
};

}  // namespace opscope::testing
