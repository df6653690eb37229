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

}  // namespace opscope
