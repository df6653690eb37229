#pragma once

#include "opscope/graph_executor.h"
#include "opscope/inputs.h"

namespace opscope {

/// The position among the model's inputs, without a search through their names.
int input_index(const Model& model, const NameOrIndex& which);

/// What `generate_inputs` gives, if planning has to run the model. Otherwise zeros of the same
/// shapes, which take neither time nor memory until they are read.
TensorMap inputs_for_planning(const Model& model, const TensorMap& given,
                              const GenerateOptions& options);

/// Generates those of the inputs `which` that are undefined. Throws if any other is, and is needed.
void complete_inputs(const Model& model, const std::vector<int>& which,
                     const GenerateOptions& options, std::vector<Tensor>& inputs);

/// The system maps a large block's pages only once they are touched.
Tensor untouched_zeros(DType dtype, const Shape& shape);

}  // namespace opscope
