// What `inspect` says of a model, whether or not it can run.
#pragma once

#include <filesystem>
#include <optional>

#include "graph/stored_tensors.h"
#include "graph/support.h"

namespace opscope {

struct Outline {
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;  ///< One of no known type has "?" for its `foreign_type`.
  std::vector<StoredTensor> weights;
  std::vector<Declaration> foreign_weights;
  std::vector<NodeInfo> nodes;
  std::vector<UnsupportedNode> unsupported{};
  std::vector<Declaration>
      state{};            ///< A .tflite file's variables, which are in neither list above.
  std::string refusal{};  ///< Why it cannot run, if it cannot.
};

Outline outline_of(const Model& model);

/// Whether an input or an output stands for one of a .tflite file's variables.
bool is_own_state(const Model& model, const std::string& name);

/// For a file that `Model::load` has refused with this error. Empty if the file is wrong, and does
/// not just need what opscope lacks.
std::optional<Outline> outline_of_refused(const std::filesystem::path& path, const Error& error);

}  // namespace opscope
