#pragma once

#include "kernels/cuda/bodies/functions.h"

namespace opscope::cuda {

/// What `check` wants to know of a tensor, in `count` parts: every `count`th element goes to one.
struct Summarize {
  static constexpr const char* kName = "summarize";

  struct Part {
    float min = INFINITY;
    float max = -INFINITY;
    double mean = 0;
    double squares = 0;  ///< About the mean.
    int64_t finite = 0;
    int64_t nans = 0;
    int64_t zeros = 0;
    int64_t subnormals = 0;
    int64_t overflows = 0;
  };

  int64_t count = 0;
  int64_t size = 0;
  float least_normal = 0;
  float least_overflow = 0;
  double masked = 0;
  Floats x{};
  Part* parts = nullptr;

  OPSCOPE_BODY void operator()(int64_t index) const {
    Part part;
    for (int64_t i = index; i < size; i += count) {
      const float value = x[i];
      part.nans += is_nan(value) ? 1 : 0;
      if (!(fabsf(value) < INFINITY)) continue;
      ++part.finite;
      part.min = fminf(part.min, value);
      part.max = fmaxf(part.max, value);
      part.mean += value;
      part.zeros += value == 0 ? 1 : 0;
      part.subnormals += value != 0 && fabsf(value) < least_normal ? 1 : 0;
      part.overflows += fabsf(value) >= least_overflow && value > masked ? 1 : 0;
    }
    part.mean /= static_cast<double>(greater<int64_t>(part.finite, 1));
    for (int64_t i = index; i < size; i += count) {
      const float value = x[i];
      if (fabsf(value) < INFINITY) part.squares += (value - part.mean) * (value - part.mean);
    }
    parts[index] = part;
  }
};

}  // namespace opscope::cuda
