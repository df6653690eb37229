// The tensor file formats. Readers use the file's bytes in place where they can, so their tensors
// are read-only and may be misaligned.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "opscope/tensor.h"
#include "runtime/files.h"

namespace opscope {

inline constexpr std::string_view kTensorFormats =
    "a .npy, .npz, .safetensors, TVM .params or ONNX .pb tensor";

/// Reads any of them. An entry of an .npz that holds no numbers, such as a label, is passed over
/// with a warning, unless its name is among `needed`.
TensorMap map_tensors(const std::filesystem::path& path,
                      const std::vector<std::string>& needed = {});

/// The same, into memory of their own.
TensorMap load_tensors(const std::filesystem::path& path, const std::vector<std::string>& needed);

/// Throws unless `save_tensors` writes the format that this name asks for.
void check_tensor_extension(const std::filesystem::path& path);

/// The tensor that `bytes` hold. Throws unless they are exactly as many as its type needs.
Tensor tensor_in(const Bytes& bytes, const TensorType& type);

inline std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw_data()), tensor.byte_size()};
}

inline bool is_npy(std::string_view content) { return content.starts_with("\x93NUMPY"); }
Tensor read_npy(const Bytes& content);

/// False for an array of text, dates, records or pickled objects.
bool holds_numbers(std::string_view npy);

/// A .npy file's header and elements.
struct NpyParts {
  std::string header;
  Tensor elements;
};
NpyParts npy_parts(const Tensor& tensor);

inline bool is_npz(std::string_view content) {
  return content.starts_with("PK\x03\x04") || content.starts_with("PK\x05\x06");
}
TensorMap read_npz(const Bytes& content, const std::vector<std::string>& needed,
                   std::vector<std::string>& passed_over);
void write_npz(OutputFile& file, const TensorMap& tensors);

inline bool is_safetensors(std::string_view content) {
  return content.size() > 9 && content[8] == '{' && content.substr(4, 4) == std::string(4, '\0');
}
TensorMap read_safetensors(const Bytes& content);
void write_safetensors(OutputFile& file, const TensorMap& tensors,
                       const std::map<std::string, std::string>& metadata = {});

bool is_tvm_params(std::string_view content);
TensorMap read_tvm_params(const Bytes& content);
void write_tvm_params(OutputFile& file, const TensorMap& tensors);

TensorMap read_tensor_proto(const Bytes& content, const std::filesystem::path& folder);
void write_tensor_proto(OutputFile& file, const std::string& name, const Tensor& tensor);

// In ONNX and .tflite files, 4-bit integers lie two to a byte, the earlier in the low half. Each of
// these leaves any other tensor as it is.
TensorType stored_type(const TensorType& type);
Tensor unpacked_nibbles(const Tensor& stored, const TensorType& type);
Tensor packed_nibbles(const Tensor& tensor);

}  // namespace opscope
