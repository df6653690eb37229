#pragma once

#include <optional>
#include <set>

#include "opscope/debug_executor.h"
#include "runtime/files.h"
#include "runtimes/source_graph.h"

namespace opscope {

/// The model that another runtime runs. opscope must be able to read it, but not to run it.
class SourceModel {
 public:
  SourceModel(const std::filesystem::path& path, const LoadOptions& load);

  const std::string& name() const { return name_; }
  const SourceGraph& graph() const { return *graph_; }
  const GraphFile& file() const { return *file_; }

  /// The model's own file, or else a copy as ONNX.
  std::filesystem::path onnx_file();

  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }  ///< The plain tensors.

  /// Empty if opscope cannot run it.
  const std::optional<Model>& whole() const { return whole_; }

  /// Throws the reason unless it can.
  void expect_whole(std::string_view purpose) const;

  /// The outputs of the nodes that opscope cannot run.
  std::vector<std::string> foreign_tensors() const;

  /// A model in which each such node gives what `known` holds for it. If that lacks a node's, the
  /// node and all that follow it are left out; with `keeps_all`, every node is such a stand-in.
  Model runnable(const TensorMap& inputs, const TensorMap& known, bool keeps_all = false) const;

 private:
  Model with_stand_ins(const TensorMap& inputs, const TensorMap& known, bool for_all) const;

  std::string name_;
  bool is_onnx_ = false;
  std::shared_ptr<const GraphFile> file_;
  std::unique_ptr<const SourceGraph> graph_;
  std::optional<Model> whole_;
  std::string why_not_;
  std::set<std::string> foreign_nodes_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::unique_ptr<TemporaryFolder> copy_;
};

}  // namespace opscope
