// NonMaxSuppression's inputs, for its kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/kernel.h"

namespace opscope {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Intersection over union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (const int i : {0, 1})
      shared *= std::max(std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]), 0.F);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

struct Suppression {
  /// Checks the shapes.
  Suppression(const OpContext& op, const KernelArgs& args);

  Box box(int64_t item, int64_t index) const;
  bool counts(double score) const {
    return least_score ? score > *least_score : !std::isnan(score);
  }

  int64_t batch = 0;
  int64_t classes = 0;
  int64_t boxes = 0;
  int64_t most = 0;  ///< For each class.
  float iou_threshold = 0;
  std::optional<float> least_score;
  bool centred = false;
  const void* coordinates = nullptr;
};

}  // namespace opscope
