#include "debug/profiling/modules.h"

#include <nlohmann/json.hpp>
#include <set>

#include "formats/json/text.h"
#include "runtime/text.h"

namespace opscope {
namespace {

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

/// The metadata is a Python list of the modules around the node, and then the node's own name.
std::optional<std::string> module_in_metadata(const Metadata& metadata) {
  static const std::string key = "pkg.torch.onnx.name_scopes";
  if (metadata.find(key) == std::string::npos) return std::nullopt;
  const Json json = Json::parse(metadata, nullptr, false);
  if (!json.is_object() || !json.contains(key) || !json[key].is_string()) return std::nullopt;
  const std::vector<std::string_view> pieces = split(json[key].get_ref<const std::string&>(), '\'');
  return std::string(pieces.size() < 5 ? "" : pieces[pieces.size() - 4]);
}

/// A member of a Sequential repeats its container's name, and then takes its place. A fused op of a
/// .tflite file has several names, with semicolons between.
std::string module_in_name(const std::string& name) {
  std::vector<std::string_view> parts =
      split(std::string_view(name).substr(0, name.find(';')), '/');
  if (parts.size() < 2) return "";
  parts.pop_back();
  std::vector<std::string> path;
  for (const std::string_view part : parts) {
    if (!path.empty() && part.starts_with(path.back() + ".")) path.pop_back();
    if (!part.empty()) path.emplace_back(part);
  }
  return join(path, ".");
}

}  // namespace

std::vector<std::string> modules_of(const ResolvedGraph& graph) {
  std::vector<const Node*> nodes;
  nodes.reserve(graph.nodes.size());
  for (const ResolvedNode& node : graph.nodes) nodes.push_back(node.source);
  return modules_of(nodes);
}

std::vector<std::string> modules_of(const std::vector<const Node*>& nodes) {
  std::vector<std::string> modules;
  std::vector<std::size_t> from_names;
  for (const Node* node : nodes) {
    const std::optional<std::string> stated = module_in_metadata(node->metadata);
    if (!stated) from_names.push_back(modules.size());
    modules.push_back(stated ? *stated : module_in_name(node->name));
  }
  // The legacy exporter calls the second use of "relu" "relu_1"; but "ln_1" is a name of its own.
  const std::set<std::string> all(modules.begin(), modules.end());
  for (const std::size_t index : from_names) {
    std::string& module = modules[index];
    const std::size_t cut = module.rfind('_');
    if (cut != std::string::npos && is_number(module.substr(cut + 1)) &&
        all.contains(module.substr(0, cut))) {
      module.erase(cut);
    }
  }
  return modules;
}

std::string merge_repeats(const std::string& module) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(module, '.'))
    parts.emplace_back(is_number(part) ? "*" : part);
  return join(parts, ".");
}

}  // namespace opscope
