#include "formats/model_files.h"

#include <algorithm>

#include "formats/tensor_formats.h"
#include "runtime/errors.h"

namespace opscope {

bool is_text(std::string_view content) {
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) return true;
  const std::string_view start = content.substr(0, 64);
  const auto is_control = [](char c) { return c > 0 && c < ' ' && (c < '\t' || c > '\r'); };
  return std::none_of(start.begin(), start.end(), is_control);
}

std::optional<std::string> recognize_content(std::string_view content) {
  if (content.empty()) return "an empty file";
  if (content.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; `git lfs pull` fetches the file itself";
  }
  const std::string start = lower_case(content.substr(0, 256));
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  if (first != std::string::npos &&
      (start.find("<!doctype html") == first || start.find("<html") == first)) {
    return "an HTML page, perhaps saved in place of a download";
  }
  if (is_tflite(content)) return "a .tflite model";
  if (content.starts_with("\x89HDF")) return "an HDF5 file";
  if (content.starts_with(std::string_view("\x12\x01\0\0\0\0\0\0", 8))) return "MXNet's .params";
  if (content.starts_with("GGUF")) return "a GGUF file";
  if (content.starts_with("\x1F\x8B")) return "a gzip archive";
  if (content.starts_with("\177ELF")) return "a program or shared library";
  if (content.starts_with("\x80\x02\x8A\x0A") ||
      (is_npz(content) && start.find("data.pkl") != std::string::npos)) {
    return "a PyTorch file; torch.onnx.export writes a model, and safetensors its weights";
  }
  return std::nullopt;
}

GraphFile read_graph(const Bytes& content, const ReadOptions& options) {
  if (is_tflite(content.view)) return read_tflite(content);
  std::optional<std::string> other = recognize_content(content.view);
  if (!other && is_npy(content.view)) other = "a NumPy array";
  if (!other && is_tvm_params(content.view)) other = "TVM's .params, which has no graph";
  if (!other && is_npz(content.view)) other = "a zip or .npz archive";
  if (!other && is_safetensors(content.view)) other = "a safetensors file, which has no graph";
  if (other) throw invalid("expected graph JSON or an ONNX model, found {}", *other);
  return is_text(content.view) ? read_graph_json(content.view, options)
                               : read_onnx(content, options);
}

std::filesystem::path path_inside(const std::filesystem::path& folder, const std::string& name) {
  const std::filesystem::path relative = std::filesystem::path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      name.find('\0') != std::string::npos) {
    throw invalid("expected a file inside the model's folder, found '{}'", name);
  }
  return folder / relative;
}

}  // namespace opscope
