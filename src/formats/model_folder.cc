#include "formats/model_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/json/field.h"
#include "formats/json/text.h"
#include "formats/model_files.h"
#include "runtime/errors.h"
#include "runtime/files.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGenAiConfig = "genai_config.json";

template <class Read>
auto from_config(const fs::path& path, const Read& read) {
  const Bytes content = map_file(path);
  return within(path.string(), [&] {
    const Json json = parse_json(content.view);
    return read(JsonField(json));
  });
}

std::string layer_pattern(std::string name) {
  if (const std::size_t at = name.find("%d"); at != std::string::npos) name.replace(at, 2, "*");
  return name;
}

DecoderConfig genai_config(const JsonField& model) {
  DecoderConfig config;
  if (const auto length = model.find("context_length")) config.positions = length->integer();
  if (const auto size = model.at("decoder").find("head_size")) config.head_size = size->integer();
  for (const char* list : {"inputs", "outputs"}) {
    const std::optional<JsonField> names = model.at("decoder").find(list);
    if (!names) continue;
    for (const auto& [role, name] : names->members()) {
      if (name.json().is_string()) config.names[role] = name.text();
    }
  }
  for (const auto& [role, name] : config.names) {
    const auto present = role.starts_with("past_") ? config.names.find("present" + role.substr(4))
                                                   : config.names.end();
    if (present != config.names.end())
      config.state[layer_pattern(name)] = layer_pattern(present->second);
  }
  return config;
}

/// A hub keeps them at the top, or in a folder of their own.
std::vector<std::string> onnx_files_in(const fs::path& path) {
  std::vector<std::string> found;
  for (const fs::path& folder : {path, path / "onnx"}) {
    if (!fs::is_directory(folder)) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (entry.is_regular_file() && lower_case(entry.path().extension().string()) == ".onnx" &&
          !entry.path().filename().string().starts_with("._"))
        found.push_back(entry.path().string());
    }
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace

bool holds_model(const fs::path& folder) {
  return !fs::exists(folder / "manifest.json") &&
         (fs::exists(folder / kGenAiConfig) || !onnx_files_in(folder).empty());
}

fs::path model_file_at(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  if (fs::exists(path / kGenAiConfig)) {
    return from_config(path / kGenAiConfig, [&](const JsonField& config) {
      return path_inside(path, config.at("model").at("decoder").at("filename").text());
    });
  }
  const std::vector<std::string> found = onnx_files_in(path);
  if (found.size() == 1) return found[0];
  throw invalid(
      "{}: expected a model's file, or a folder with {} or one ONNX file; found a folder with {}",
      path, kGenAiConfig, found.empty() ? "neither" : quoted_list(found));
}

fs::path config_beside(const fs::path& model) {
  const fs::path folder = model.parent_path();
  std::error_code ignored;
  for (const fs::path& path :
       {folder / kGenAiConfig, folder / "config.json",
        folder.filename() == "onnx" ? folder.parent_path() / "config.json" : fs::path()}) {
    if (fs::is_regular_file(path, ignored)) return path;
  }
  return {};
}

DecoderConfig read_decoder_config(const fs::path& config) {
  if (config.empty()) return {};
  return from_config(config, [&](const JsonField& json) {
    if (config.filename() == kGenAiConfig) return genai_config(json.at("model"));
    DecoderConfig found;
    for (const char* key : {"max_position_embeddings", "max_target_positions"}) {
      if (const std::optional<JsonField> positions =
              json.json().is_object() ? json.find(key) : std::nullopt)
        found.positions = positions->integer();
    }
    return found;
  });
}

}  // namespace opscope
