#pragma once

#include <variant>

#include "kernels/cuda/bodies/attention.h"
#include "kernels/cuda/bodies/data.h"
#include "kernels/cuda/bodies/decoders.h"
#include "kernels/cuda/bodies/elementwise.h"
#include "kernels/cuda/bodies/products.h"
#include "kernels/cuda/bodies/ranking.h"
#include "kernels/cuda/bodies/rows.h"
#include "kernels/cuda/bodies/statistics.h"
#include "kernels/cuda/bodies/windows.h"

namespace opscope::cuda {

using Body = std::variant<Chain, Mixed, Finish, Quantize, Copy, Gather, Claim, Scatter, Remap,
                          Softmax, Norm, SumRows, ReduceColumns<Floats>, ReduceColumns<Integers>,
                          RunningSum<Floats>, RunningSum<Integers>, Moments, GroupTerms, MakeKeys,
                          MergeKeys, TakeBest, DirectConv, Depthwise, Unfold, Fold, Pool, Blend,
                          DirectMatMul, BlockDot, Unblock, GatherBlocks, Attention, AttendOne,
                          JoinChunks, Rotate, AddTokens, CopyPast, Summarize>;

template <class T>
concept BlockBody = requires(const T& body) { body.blocks; };

template <class T>
concept WarpBody = requires(const T& body) { body.by_warps(); };

}  // namespace opscope::cuda
