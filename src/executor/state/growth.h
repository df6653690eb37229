// How one plan serves every length of a decoder's cache.
//
// The plan is that of a full cache. Its Concats, or its GroupQueryAttentions, write only the new
// tokens, and its attention reads only as far as the cache is filled. Whatever else follows the
// length, such as an export's causal mask, is cut from the graph, worked out at its true size for
// each call, and fed in as an input.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "executor/state/roles.h"
#include "planner/bound_stage.h"
#include "planner/plan.h"

namespace opscope {

/// For a step that appends: the slot of the past that this output continues, or kNone.
int past_of(const Step& step, std::size_t output);

class Growth {
 public:
  /// The shape of each of the model's inputs, after a past of some length.
  using ShapesAfter = std::function<Shapes(int64_t past)>;

  /// For calls of `tokens` each, after pasts of `first` to `last`. Like the functions below, it
  /// throws the reason if the graph does not allow one plan.
  Growth(const Model& model, const Decoder& decoder, const ShapesAfter& shapes, int64_t tokens,
         int64_t first, int64_t last);

  /// Whether some tensor has a dimension of this size, which the capacity then must not have.
  bool has_size(int64_t size) const { return sizes_.contains(size); }

  /// The model to plan. The tensors that have been cut from it are further inputs.
  const Model& model() const { return model_; }
  bool has_cuts() const { return !cuts_.empty(); }

  /// Their values after a past of this length, from the model's own inputs at their true sizes.
  std::vector<Constant> cut_values(int64_t past, const std::vector<Tensor>& inputs) const;
  std::vector<TensorType> cut_types(int64_t past) const;

  /// Checks that only steps which know of the fill have to do with the cache's length.
  void check(const Plan& plan, int64_t capacity) const;

 private:
  /// A shape that follows the length of the past.
  struct Line {
    Shape at_zero;
    Shape slope;

    Shape at(int64_t past) const;
  };

  /// A node that is evaluated for each call.
  struct Term {
    NodeId node;
    std::vector<ValueId> inputs;
    Line input_shape{};  ///< If it reads nothing but that.
  };

  class Survey;

  Model source_;
  Model model_;
  Decoder decoder_;
  int64_t tokens_;
  std::set<int64_t> sizes_;
  std::vector<Term> terms_;
  std::map<ValueId, Constant> constants_;  // That the terms read.
  std::vector<std::pair<ValueId, Line>> cuts_;
};

}  // namespace opscope
