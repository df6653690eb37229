// A language model as a folder: from ONNX Runtime GenAI's builder, or downloaded from a hub.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace opscope {

/// The decoder that a folder's genai_config.json names, or else its one ONNX file. Any other path
/// stays as it is.
std::filesystem::path model_file_at(const std::filesystem::path& path);

/// Whether a folder is such a one, rather than a dump.
bool holds_model(const std::filesystem::path& folder);

/// The genai_config.json or config.json that goes with a model's file. Empty if there is none.
std::filesystem::path config_beside(const std::filesystem::path& model);

struct DecoderConfig {
  std::map<std::string, std::string>
      names;  ///< The model's own for "input_ids", "logits" and so on.
  std::map<std::string, std::string> state;  ///< As `ExecutorOptions` has it.
  std::int64_t positions = 0;                ///< These two are 0 if it does not say.
  std::int64_t head_size = 0;
};
DecoderConfig read_decoder_config(const std::filesystem::path& config);

}  // namespace opscope
