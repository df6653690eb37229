#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opscope/tensor.h"

namespace opscope {

/// One dimension of a declared shape: a size, a symbol such as "batch", or neither.
struct Dim {
  std::int64_t size = -1;  ///< -1 unless fixed.
  std::string symbol{};

  bool operator==(const Dim&) const = default;
};

/// What is known about a tensor before any input is given.
struct TensorInfo {
  std::string name{};
  DType dtype = DType::kFloat32;
  std::optional<std::vector<Dim>> shape{};  ///< Empty when even the rank is unknown.
};

/// "float32[batch,3,?,?]", without the name.
std::string to_string(const TensorInfo& info);

struct NodeInfo {
  std::string name{};  ///< Unique: a repeated name gets "#INDEX", and a missing one is "OP#INDEX".
  std::string op{};
  std::string domain{};
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};
  std::int64_t index = 0;  ///< Its position in the file. In a TVM graph, placeholders count too.
};

struct LoadOptions {
  /// A tensor file that supplies weights which the model lacks, or replaces those that it has.
  std::filesystem::path params{};

  /// Supplies weights that are linked into the program. It is asked once for each weight, and
  /// returns `Tensor()` for those it does not have. Its tensors are used in place.
  std::function<Tensor(const std::string& name)> weights{};

  /// Permits the model's file to be native code: a library that TVM compiled, or a package that
  /// holds one. Loading such a library runs it.
  bool allow_native = false;

  /// The compiled library of a TVM graph. Naming it permits loading it.
  std::filesystem::path lib{};
};

/// A checked graph and its weights. Immutable, cheap to copy, and safe to share between threads.
/// Its files are mapped, so they must not be rewritten in place while it lives.
class Model {
 public:
  /// Reads graph JSON, ONNX or a TVM model, telling which from the content. A folder stands for
  /// the decoder that its genai_config.json names, or for its one ONNX file.
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});

  /// The same from memory. Files that the model names are relative to the working directory.
  static Model parse(std::string_view content, const LoadOptions& options = {});

  /// Writes ONNX if the name ends in .onnx. Otherwise graph JSON, and the weights beside it as a
  /// .safetensors file of the same stem.
  void save(const std::filesystem::path& path) const;

  /// The inputs that a run needs. An input with a stored value counts as a weight.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  std::vector<TensorInfo> weights() const;

  /// In the file's order, followed by the nodes of inlined functions.
  std::vector<NodeInfo> nodes() const;

  // For opscope's own use.
  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  const Impl& impl() const { return *impl_; }

 private:
  std::shared_ptr<const Impl> impl_;
};

}  // namespace opscope
