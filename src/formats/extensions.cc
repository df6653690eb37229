#include "formats/extensions.h"

#include <algorithm>

#include "runtime/errors.h"

namespace opscope {
namespace {

constexpr std::string_view kKnownExtensions =
    // Models.
    "onnx ort onnxtxt pt pth pt2 pte ptl ts torchscript ckpt pb pbtxt prototxt textproto tflite "
    "lite litertlm h5 hdf5 keras caffemodel gguf ggml mlmodel mlpackage mlir vmfb engine plan trt "
    "uff dlc rknn mnn ncnn param nnef rten pdmodel pdparams xmodel hef om bin so dll dylib wasm "
    // Data.
    "npy npz safetensors params pkl pickle joblib mat msgpack parquet arrow feather db sqlite "
    // Text.
    "json jsonl ndjson yaml yml toml xml csv tsv html htm trace pftrace ipynb dot py c h cc cpp "
    "hpp "
    // Documents, pictures, sound and archives.
    "pdf xls xlsx ods doc docx pptx tex png jpg jpeg gif bmp tif tiff webp svg wav mp3 mp4 "
    "zip tar tgz gz bz2 xz zst 7z";

bool promises_another(const std::filesystem::path& path, std::string_view own) {
  const std::string extension = lower_case(path.extension().string());
  const auto is_in = [&](std::string_view list) {
    return std::ranges::count(split(list, ' '), std::string_view(extension).substr(1)) > 0;
  };
  return extension.size() > 1 && is_in(kKnownExtensions) && !is_in(own);
}

std::string dotted(std::string_view own) {
  std::vector<std::string> endings;
  for (const std::string_view each : split(own, ' ')) endings.push_back(strf(".{}", each));
  return join(endings, " or ");
}

}  // namespace

void check_extension(const std::filesystem::path& path, std::string_view own,
                     std::string_view content) {
  if (!promises_another(path, own)) return;
  throw invalid("{}: cannot write {} as {}; expected a name ending in {}", path, content,
                path.extension(), dotted(own));
}

void check_folder_name(const std::filesystem::path& path, std::string_view own) {
  std::error_code absent;
  if (!promises_another(path, "") || std::filesystem::is_directory(path, absent)) return;
  throw invalid("{}: this would be a folder, not a {} file; expected a folder's name{}", path,
                path.extension(), own.empty() ? "" : ", or one ending in " + dotted(own));
}

}  // namespace opscope
