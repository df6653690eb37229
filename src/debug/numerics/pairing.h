#pragma once

#include "debug/capture/capture.h"
#include "debug/numerics/diff.h"
#include "debug/numerics/quantizer.h"

namespace opscope {

/// Which of the reference's tensors goes with each of ours: by name, by the user's renames, and by
/// the quantizer's if only one side is quantized.
class Pairing {
 public:
  /// Throws for a rename that pairs nothing.
  Pairing(const DebugImpl& ours, const TensorSource& reference, const DiffOptions& options);

  struct Pair {
    std::string name{};              ///< The reference's; empty if the quantizer added ours.
    const Coding* coding = nullptr;  ///< Of whichever side is quantized.
    NodeId maker = kNone;            ///< Our node that computed the values, if another rounds them.
  };
  Pair of(const std::string& ours) const;

  /// The range outside which every reader of our tensor takes all values alike, as a Relu does.
  /// A quantizer gives no levels to the rest. Infinite unless one side is the other, quantized.
  Range range_in_use(const ObservedTensor& seen, const Pair& pair) const;

  /// For the result of a layer that the quantizer has touched: what is wrong with its weights, or
  /// "".
  std::optional<std::string> quantized_layer(const std::string& ours, const Pair& pair) const;

  /// One side is the other, quantized.
  bool across_quantization() const { return side_ != Side::kNeither; }
  bool is_ours_quantized() const { return side_ == Side::kOurs; }

  /// Whether the quantizer added this tensor of the reference's.
  bool is_added_there(const std::string& theirs) const {
    return side_ == Side::kTheirs && quantization_.added.contains(theirs);
  }

 private:
  enum class Side { kNeither, kOurs, kTheirs };

  bool holds_the_original(const TensorSource& stored, const ResolvedGraph& ours) const;

  void follow_quantized_side(const Program& own, const TensorSource& reference);
  void check_names(const ResolvedGraph& ours, const TensorSource& reference) const;

  const DiffOptions& options_;
  Side side_ = Side::kNeither;  // The one that is quantized.
  Quantization quantization_;
  const ResolvedGraph* quantized_ = nullptr;
  std::map<std::string, std::string> weight_faults_;
  std::map<std::string, std::string> by_original_;
  std::map<std::string, Range> our_ranges_;
  std::map<std::string, Range> their_ranges_;
};

}  // namespace opscope
