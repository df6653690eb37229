// Which of a model's inputs and outputs carry state, and which a decoder's loop has to feed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/resolved.h"
#include "opscope/model.h"

namespace opscope {

using StatePatterns = std::map<std::string, std::string>;

/// An output that becomes an input, both by position.
struct StatePair {
  int input = kNone;
  int output = kNone;
  int axis = kNone;         ///< Its symbolic length, if it has one.
  bool is_settled = false;  ///< An encoder's keys or values, which only the first call computes.
};

/// Throws for a pattern that pairs nothing, and for a pair of unlike dtypes.
std::vector<StatePair> state_pairs(const Model& model, const StatePatterns& patterns);

/// Copies a pair's output to `next`, in its memory if that fits. Throws unless it suits the input.
void carry_state(const Model& model, const StatePair& pair, const Tensor& output, Tensor& next);

struct Decoder {
  std::vector<StatePair> state;

  // Inputs. Any but the first may be kNone.
  int tokens = kNone;
  int mask = kNone;
  int positions = kNone;
  int cache_positions = kNone;  ///< The places in the cache of the call's tokens, for all rows.
  int has_past = kNone;         ///< What chooses between a merged export's two branches.

  int logits = kNone;

  /// GroupQueryAttention takes each row's length, and so needs any padding after the prompt.
  bool pads_on_the_right = false;

  /// The length of the cache among these inputs' shapes; 0 if none is given.
  int64_t past_length(const Model& model, const std::map<std::string, Shape>& shapes) const;
};

/// By the usual names, those of the model's config, and `patterns`. Throws if there is no state, or
/// no input for tokens.
Decoder find_decoder(const Model& model, const StatePatterns& patterns);

/// By the usual names alone. Empty for any other model.
std::optional<Decoder> usual_decoder(const Model& model);

/// As far as its config or its tables tell; 0 if they do not.
int64_t most_positions(const Model& model, const Decoder& decoder);

}  // namespace opscope
