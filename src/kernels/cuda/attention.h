#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/planning.h"

namespace opscope::cuda {

/// Launches our own kernels for a batch of heads, once `Heads` has its pointers.
class OwnAttention {
 public:
  /// `heads` has the options, and gets the layout. With `in_packs`, k and v will be aligned, and of
  /// one dtype. `sinks` is the stride of those along each of the layout's heads.
  OwnAttention(Kernel& kernel, const AttentionLayout& layout, Heads& heads, bool in_packs,
               const Strides& sinks = {});

  const std::optional<std::string>& refusal() const { return refusal_; }

  void operator()(Gpu& gpu, const Heads& heads, std::byte* scratch) const;

 private:
  int64_t head_count_;
  int chunks_ = 0;  // Of AttendOne, if that serves.
  std::size_t parts_ = 0;
  std::optional<std::string> refusal_;
};

/// Whether a library's attention gives zeros for a query whose mask is all -Inf, and no NaN for one
/// whose mask is all the lowest float. Padded batches have such queries, and a NaN there would
/// reach every token of the next layer. cuDNN promises neither, so the call is made on stand-ins.
bool survives_closed_masks(Gpu& gpu, const AttentionProblem& problem, const LibraryCall& call);

/// Whether k and v have heads that are whole packs, so far as their strides say.
bool has_packed_heads(const AttentionLayout& layout);

}  // namespace opscope::cuda
