#pragma once

#include <functional>

#include "opscope/model.h"

namespace opscope {

using Tell = std::function<void(const std::string&)>;

/// A tensor from a user's file, with the input's dtype and batch axis where only those are amiss.
/// `tell` gets a sentence for each change.
Tensor fitted(const Tensor& tensor, const TensorInfo& input, const Tell& tell);

}  // namespace opscope
