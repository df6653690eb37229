#include "executor/tvm_loading.h"

#include <algorithm>

#include "executor/model_impl.h"
#include "formats/tensor_formats.h"
#include "formats/tvm/graph.h"
#include "kernels/tvm/library.h"

namespace opscope {
namespace {

struct TvmParts {
  Bytes graph;
  std::shared_ptr<const TvmLibrary> library{};
  std::optional<TensorMap> weights{};
};

void expect_allowed(const LoadOptions& options) {
  if (options.allow_native) return;
  throw invalid(
      "this is a compiled library, and loading it runs its code; expected --allow-native "
      "(allow_native) to permit that");
}

void take_embedded(TvmParts& parts) {
  const TvmBlob& blob = parts.library->blob();
  if (blob.graph.empty())
    throw invalid(
        "expected a library with its graph embedded, found none; give the graph's JSON, and this "
        "as --lib");
  parts.graph = {blob.graph, nullptr};
}

/// A tvmc package, a Model Library Format archive, or the objects of a library with its graph.
/// Without leave to load a package's library, its graph can still be inspected.
void read_archive(const Bytes& content, const LoadOptions& options, TvmParts& parts) {
  const std::map<std::string, Bytes> members = unpack(content);
  const auto find = [&](std::initializer_list<std::string_view> endings) {
    return std::find_if(members.begin(), members.end(), [&](const auto& member) {
      return !std::filesystem::path(member.first).filename().string().starts_with("._") &&
             std::any_of(endings.begin(), endings.end(),
                         [&](std::string_view ending) { return member.first.ends_with(ending); });
    });
  };
  const auto graph = find({"mod.json", "graph.json", ".graph"});
  if (graph == members.end()) {
    if (find({".o", ".c"}) == members.end() || members.contains("metadata.json")) {
      throw invalid("expected a tvmc package or another archive with a graph, found {}",
                    quoted_list(keys_of(members)));
    }
    expect_allowed(options);
    parts.library = TvmLibrary::load(link_objects(members), {});
    return take_embedded(parts);
  }
  parts.graph = graph->second;
  if (const auto params = find({".params"}); params != members.end()) {
    parts.weights = within(params->first, [&] { return read_tvm_params(params->second); });
  }
  if (const auto library = find({"mod.so", "mod.tar"});
      library != members.end() && options.allow_native && !parts.library) {
    parts.library = within(library->first, [&] { return TvmLibrary::load(library->second, {}); });
  }
}

void link_weights(GraphFile& file, const TvmLibrary& library) {
  for (const int id : file.tvm->arguments) {
    const TvmGraph::Entry& entry = file.tvm->nodes[id].outputs[0];
    if (const void* data = library.linked_weight(entry.storage_id)) {
      file.graph.constants[entry.tensor] = Tensor::borrow(entry.type.dtype, entry.type.shape, data);
    }
  }
}

}  // namespace

void apply_tvm_params(GraphFile& file, const TensorMap& params) {
  if (params.empty()) return;
  for (const int id : file.tvm->arguments) {
    const TvmGraph::Node& node = file.tvm->nodes[id];
    if (node.name == node.outputs[0].tensor || !params.contains(node.name)) continue;
    throw invalid("'{}' names several nodes, so it cannot name a weight; expected one such as '{}'",
                  node.name, node.outputs[0].tensor);
  }
  check_params(params, {file.graph.inputs.begin(), file.graph.inputs.end()});
  for (const auto& [name, tensor] : params) file.graph.constants[name] = tensor;
}

std::vector<std::string> weight_files(const std::filesystem::path& model) {
  const Bytes content = map_file(model);
  if (is_tar(content.view) || is_shared_object(content.view)) return {};
  std::vector<std::string> names;
  within(model.string(), [&] {
    read_graph(content, {.folder = model.parent_path(),
                         .params_optional = true,
                         .opened = [&](const std::string& name) { names.push_back(name); }});
  });
  return names;
}

GraphFile read_model(const Bytes& content, const std::filesystem::path& path,
                     const LoadOptions& options) {
  TvmParts parts{content};
  if (!options.lib.empty()) {
    const Bytes library = map_file(options.lib);
    parts.library =
        within(options.lib.string(), [&] { return TvmLibrary::load(library, options.lib); });
  }
  if (is_tar(content.view)) {
    read_archive(content, options, parts);
  } else if (is_shared_object(content.view)) {
    expect_allowed(options);
    if (parts.library) throw invalid("expected a graph to go with --lib, found a second library");
    parts.library = TvmLibrary::load(content, path);
    take_embedded(parts);
  }
  GraphFile file = read_graph(
      parts.graph, {path.parent_path(), !options.params.empty() || options.weights, parts.library,
                    parts.library && !parts.library->blob().kernels.empty()});
  if (!file.tvm && (parts.library || parts.weights))
    throw invalid("expected a graph compiled by TVM to go with a library, found another kind");
  if (parts.library) {
    check_functions_exist(file.graph);
    link_weights(file, *parts.library);
    apply_tvm_params(file, parts.library->blob().weights);
  }
  if (parts.weights) apply_tvm_params(file, *parts.weights);
  return file;
}

}  // namespace opscope
