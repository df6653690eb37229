#include "formats/json/graph_pair.h"

#include <nlohmann/json.hpp>

#include "formats/extensions.h"
#include "formats/json/text.h"
#include "formats/tensor_formats.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

/// In the weights' metadata: the name of the graph that they were written with.
constexpr const char* kGraphKey = "opscope.graph";

std::string quoted_name(const fs::path& path) {
  return Json(valid_utf8(path.filename().string())).dump();
}

/// Whether either file names the other. `model.safetensors` beside `model.onnx` is often the
/// checkpoint that the model was exported from.
bool are_a_pair(const fs::path& graph, const fs::path& weights) {
  constexpr std::size_t kMostHeader = 1 << 24;
  const auto has = [](const fs::path& path, const std::string& text, std::size_t most) {
    return fs::is_regular_file(path) &&
           map_own_file(path).view.substr(0, most).find(text) != std::string_view::npos;
  };
  return has(graph, quoted_name(weights), SIZE_MAX) ||
         has(weights, strf("\"{}\":{}", kGraphKey, quoted_name(graph)), kMostHeader);
}

}  // namespace

fs::path weights_beside(const fs::path& graph) {
  return fs::path(graph).replace_extension(".safetensors");
}

void write_graph_pair(const fs::path& graph, std::string_view text, const TensorMap& weights) {
  check_extension(graph, "json onnx", "a model");
  OutputGroup pair;
  OutputFile graph_file(graph);
  if (!weights.empty()) {
    const fs::path path = weights_beside(graph);
    OutputFile file(path);
    if (fs::is_regular_file(path) && !are_a_pair(graph, path)) {
      throw invalid(
          "the weights would replace '{}', which does not belong to '{}'; move it away, or choose "
          "another name",
          path, graph);
    }
    write_safetensors(file, weights, {{kGraphKey, graph.filename().string()}});
    file.commit();
  }
  graph_file.write(text);
  graph_file.commit();
  pair.commit();
}

}  // namespace opscope
