#pragma once

#include "debug/capture.h"
#include "debug/numerics/diff.h"
#include "debug/numerics/quantizer.h"

namespace opscope {

/// Which of the reference's tensors goes with each of ours: by name, by the user's renames, and by
/// the quantizer's if only one side is quantized.
class Pairing {
 public:
  Pairing(const DebugSession& ours, const Reference& reference, const DiffOptions& options);

  struct Pair {
    std::string name{};              ///< The reference's; empty if the quantizer added ours.
    const Coding* coding = nullptr;  ///< Of whichever side is quantized.
    NodeId maker = kNone;            ///< Our node that computed the values, if another rounds them.
  };
  Pair of(const std::string& ours) const;

  /// One side is the other, quantized.
  bool across_quantization() const { return side_ != Side::kNeither; }

  /// Whether the quantizer added this tensor of the reference's.
  bool is_added_there(const std::string& theirs) const {
    return side_ == Side::kTheirs && quantization_.added.contains(theirs);
  }

 private:
  enum class Side { kNeither, kOurs, kTheirs };

  bool holds_the_original(const Reference& stored, const ResolvedGraph& ours) const;

  const DiffOptions& options_;
  Side side_ = Side::kNeither;  // The one that is quantized.
  Quantization quantization_;
  std::map<std::string, std::string> by_original_;
};

}  // namespace opscope
