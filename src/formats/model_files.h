// Reading and writing graphs.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "graph/graph.h"
#include "runtime/files.h"

namespace opscope {

class TvmLibrary;
struct ResolvedGraph;

inline constexpr int kGraphJsonVersion = 1;

struct ReadOptions {
  std::filesystem::path folder;  ///< What the names of weight files are relative to.

  /// The caller has weights, so a missing `params` file is no error.
  bool params_optional = false;

  // For a TVM graph.
  std::shared_ptr<const TvmLibrary> library{};
  bool for_cuda = false;

  /// Told the name of each file of weights that is read.
  std::function<void(const std::string&)> opened{};
};

/// Tells the format from the content.
GraphFile read_graph(const Bytes& content, const ReadOptions& options);

GraphFile read_graph_json(std::string_view text, const ReadOptions& options);
GraphFile read_onnx(const Bytes& content, const ReadOptions& options);

bool is_tflite(std::string_view content);
GraphFile read_tflite(const Bytes& content);

/// For a graph whose nodes are all of the domain "tflite", and in order. `types` has those of its
/// inputs and of its nodes' outputs.
std::string tflite_bytes(const GraphFile& file, const std::map<std::string, TensorType>& types);

/// Writes graph JSON, and any weights to a .safetensors file beside it.
void write_graph_json(const GraphFile& file, const std::filesystem::path& path);

struct OnnxOptions {
  bool external_weights = false;  ///< In a file beside it, whose name has ".data" added.
  bool keeps_producer = false;    ///< Else that is opscope, and the graph's goes into the metadata.
};

/// With its functions inlined and its nodes in order, as ONNX requires.
void write_onnx(const ResolvedGraph& graph, const std::vector<TensorInfo>& outputs,
                const std::filesystem::path& path, const OnnxOptions& options = {});

/// As JSON is, and an ONNX file is not.
bool is_text(std::string_view content);

/// "a Git LFS pointer" and the like, for content that is often given by mistake.
std::optional<std::string> recognize_content(std::string_view content);

/// `folder / name`. Throws if the name is absolute or climbs out of the folder. Symbolic links are
/// followed, because model caches are made of them.
std::filesystem::path path_inside(const std::filesystem::path& folder, const std::string& name);

}  // namespace opscope
