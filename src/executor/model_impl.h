#pragma once

#include <filesystem>

#include "opscope/model.h"
#include "planner/program.h"
#include "runtime/errors.h"

namespace opscope {

struct Model::Impl {
  std::string source;            ///< The file's name, for messages; empty for a model from memory.
  std::filesystem::path config;  ///< See `config_beside`.
  std::shared_ptr<const GraphFile> file;
  std::shared_ptr<const Program> program;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::shared_ptr<const Model> exact;  ///< If this one emulates half precision: the original.

  const ResolvedGraph& graph() const { return *program->graph; }
};

/// A graph that was put together in memory, and has no stored value for any input.
Model model_of(GraphFile file);

/// The outputs' types, as far as they follow from the declared inputs. Throws a shape error that no
/// choice of the symbolic dimensions would avoid.
std::vector<TensorInfo> infer_outputs(const Program& program,
                                      const std::vector<TensorInfo>& inputs);

/// Checks that there is something in `params`, and that each tensor is one of `weights` and fits.
void check_params(const TensorMap& params, const std::vector<TensorInfo>& weights);

/// What one of a graph's inputs is when it is left out. Undefined unless it is optional.
Tensor absent_input(const ResolvedGraph& graph, std::size_t index);

/// The declaration that only tensors of this type fit.
TensorInfo info_of(const std::string& name, const TensorType& type);

}  // namespace opscope
