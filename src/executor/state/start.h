// What a model with state is given on its first call.
#pragma once

#include "executor/state/roles.h"
#include "opscope/inputs.h"

namespace opscope {

/// The part that state has in generating a model's inputs.
class StateStart {
 public:
  StateStart(const Model& model, const GenerateOptions& options);

  /// Adds the shapes and sizes that a fresh state has, and that a decoder's other inputs have with
  /// it. `size_of` gives a dimension's as far as it is known so far, and otherwise -1.
  void add_shapes(std::map<std::string, Shape>& shapes,
                  const std::function<int64_t(const Dim&, std::size_t axis)>& size_of) const;

  /// Puts the values that they start with in place of the arbitrary ones in `made`.
  void replace_values(const TensorMap& given, TensorMap& made) const;

 private:
  const std::string& name(int input) const { return model_.inputs()[input].name; }
  void add_head_sizes(std::map<std::string, Shape>& shapes) const;

  const Model& model_;
  bool decodes_;
  std::unique_ptr<const Decoder> decoder_;
  std::vector<StatePair> fresh_;  // The state that starts empty, or as zeros.
};

}  // namespace opscope
