#pragma once

#include "opscope/model.h"

namespace opscope::command {

/// "1.5", "true", "1,2,3" or "[[1, 2], [3, 4]]", with any leading axes that the input has besides.
/// Undefined for other text.
Tensor parse_literal(const std::string& text, const TensorInfo& input);

}  // namespace opscope::command
