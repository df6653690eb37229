// What the families of ONNX Runtime's own ops share.
#pragma once

#include "graph/ops/definitions.h"

namespace opscope {

void define_microsoft_attention_ops(OpDefs& ops);
void define_decoder_ops(OpDefs& ops);
void define_microsoft_fused_ops(OpDefs& ops);
void define_microsoft_blocked_ops(OpDefs& ops);
void define_microsoft_tensor_ops(OpDefs& ops);

/// From [N, ..., C] to [N, C, ...], and back.
Part to_channels_first(Composite& c, const Part& x);
Part to_channels_last(Composite& c, const Part& x);

/// The node that the attribute `activation` and its parameters stand for; Identity if there is
/// none.
Node fused_activation(const AttributeReader& attrs);

inline constexpr const char* kActivationAttrs = "activation?:string activation_params?:floats";

/// activation(Conv(x, w, input 2) + z), by the node's attributes. `z` may be empty.
Part fused_conv(Composite& c, const Part& x, const Part& w, const Part& z);

}  // namespace opscope
