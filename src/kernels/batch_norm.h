#pragma once

#include <memory>

#include "kernels/kernel.h"

namespace opscope {

/// A batch normalisation as y = x * scale + shift, with a float32 value of each for every channel.
struct ChannelAffine {
  Constant scale;
  Constant shift;
};

/// For a BatchNormalization node, with `bias` (if not null) added to its input first. Empty unless
/// the node's parameters are all constants, with a value for each channel.
std::optional<ChannelAffine> batch_norm_affine(const OpContext& op, const Constant& bias);

/// A convolution's constant filters, row-major, with any fused batch norm's scale folded in.
Tensor scaled_filters(const KernelRequest& conv);

/// The constants that those are made from.
std::vector<Constant> filter_sources(const KernelRequest& conv);

}  // namespace opscope
