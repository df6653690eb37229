#pragma once

#include <string>
#include <vector>

#include "opscope/tensor.h"

namespace opscope {

/// The positions in a batch of sequences that its masks hide. A mask is an input with "mask" in its
/// name, of the shape [batch, length], whose zeros hide; or its ones, if "padding" is in it too.
class Padding {
 public:
  Padding() = default;
  explicit Padding(const TensorMap& inputs);

  /// Of the masks that hide anything.
  std::vector<std::string> names() const;

  /// A float tensor with -Inf at those positions, which errors then leave out.
  Tensor hide(const Tensor& tensor) const;

 private:
  struct Mask {
    std::string name;
    std::int64_t batch;
    std::int64_t length;
    std::vector<bool> hidden;
  };

  std::vector<Mask> masks_;
};

}  // namespace opscope
