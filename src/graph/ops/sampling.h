#pragma once

#include <vector>

#include "graph/op_context.h"

namespace opscope {

/// Resize along one axis: each output is a weighted sum of inputs.
struct ResizeAxis {
  struct Tap {
    int64_t input;
    double weight;
  };

  int axis = 0;
  std::vector<std::vector<Tap>> taps;  ///< None for an output that takes `extrapolation_value`.
};

/// Upsample is a Resize with fewer attributes, and has its defaults for the rest.
AttributeReader resize_attrs(const OpContext& op);

/// For Resize and Upsample: the axes that change, which can be resampled one after another.
std::vector<ResizeAxis> resize_axes(const OpContext& op);

/// The cubic convolution kernel, at this distance.
double cubic_weight(double distance, double a);

}  // namespace opscope
