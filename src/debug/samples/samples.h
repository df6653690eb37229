#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "opscope/model.h"

namespace opscope {

/// The sets of inputs in a folder, each read when it is asked for.
class Samples {
 public:
  /// `path` may also be one sample.
  Samples(const std::filesystem::path& path, std::vector<TensorInfo> inputs);

  /// Just these tensors.
  explicit Samples(TensorMap only) : paths_(1), shared_(std::move(only)) {}

  /// Adds these to each sample that lacks them.
  void share(TensorMap tensors) { shared_ = std::move(tensors); }

  int size() const { return static_cast<int>(paths_.size()); }
  std::string name(int index) const { return paths_[index].filename().string(); }

  /// Throws unless it gives the same inputs as the first.
  TensorMap load(int index) const;

 private:
  TensorMap read(const std::filesystem::path& path) const;
  TensorMap read_folder(const std::filesystem::path& folder) const;

  std::vector<std::filesystem::path> paths_;
  std::vector<TensorInfo> inputs_;
  std::vector<std::string> names_;  // Of those.
  std::vector<std::string> given_;  // By the first sample.
  TensorMap shared_;
};

}  // namespace opscope
