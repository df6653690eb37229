// Sequences and optionals as plain tensors, so that whatever plans, saves, checks or compares
// tensors needs to know nothing of them.
//
// A sequence is two tensors. The one with its name is a vector of all its tensors' elements, one
// tensor after another. NAME#shapes is an int64 table with each tensor's shape as a row, padded
// with -1. Wherever a resolved graph lists the first, the second follows it.
//
// An optional is the tensor or sequence that it holds, or else an empty tensor of `absent_shape`.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace opscope {

std::string shapes_name(const std::string& sequence);

/// Eight zeros, which no real tensor has for a shape.
const Shape& absent_shape();

/// The tensors that stand for a graph's input or output: one, or a sequence's two.
std::vector<TensorInfo> tensors_of(const TensorInfo& info, ValueKind kind);

/// "optional(sequence(float32))", given "float32".
std::string type_name(ValueKind kind, std::string element);

/// The reverse, for a dtype's name.
std::pair<ValueKind, DType> parse_type(std::string_view text);

class Sequence {
 public:
  /// Throws unless the two fit together. They are read in place.
  Sequence(Tensor elements, Tensor shapes);

  /// Copies these, which all have the dtype.
  static Sequence of(DType dtype, const std::vector<Tensor>& tensors);

  const Tensor& elements() const { return elements_; }
  const Tensor& shapes() const { return shapes_; }
  int64_t size() const { return std::ssize(starts_) - 1; }

  /// In place.
  Tensor operator[](int64_t index) const;

  /// With those of `other` in the place of the tensors [first, end). This one stays as it is.
  Sequence spliced(int64_t first, int64_t end, const Sequence& other) const;

 private:
  Tensor elements_;
  Tensor shapes_;
  std::vector<int64_t> starts_;  // Of each tensor among the elements, and then their end.
};

/// The same list, with the two tensors of each sequence turned into NAME.0, NAME.1 and so on. An
/// empty or absent sequence is left as its first tensor.
std::vector<std::pair<std::string, Tensor>> with_sequences_unpacked(
    const std::vector<std::pair<std::string, Tensor>>& tensors);

}  // namespace opscope
