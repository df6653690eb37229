// RotaryEmbedding, as ONNX and as ONNX Runtime have it, for kernels on any device.
#pragma once

#include "kernels/kernel.h"

namespace opscope {

struct RotaryForm {
  int positions = 0;  ///< Inputs. The sines follow the cosines.
  int cos = 0;
  int64_t size = 0;  ///< Of a head.
  int64_t pairs = 0;
};

inline constexpr const char* kNotEachPosition = "needs a position for each token";

/// Empty unless there is a position for each token.
inline std::optional<RotaryForm> rotary_form(const KernelRequest& request) {
  const bool is_onnx = request.op == "RotaryEmbedding";
  const int positions = is_onnx ? 3 : 1;
  const int cos = is_onnx ? 1 : 2;
  const Shape& shape = request.shape(0);
  if (!request.has(positions) ||
      request.shape(positions) != Shape{shape[0], shape[shape.size() - 2]} ||
      request.rank(cos) != 2 || request.shape(cos) != request.shape(cos + 1))
    return std::nullopt;
  const int64_t stated = request.attrs().integer_or("num_heads", 0);
  const int64_t size = request.rank(0) == 4 ? shape[3]
                       : stated > 0         ? shape[2] / stated
                                            : 2 * request.shape(cos)[1];
  const int64_t turned = request.attrs().integer("rotary_embedding_dim");
  return RotaryForm{positions, cos, size, turned > 0 ? turned / 2 : request.shape(cos)[1]};
}

}  // namespace opscope
