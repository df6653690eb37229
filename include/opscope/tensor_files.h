// Tensor files: .npy, .npz, .safetensors, ONNX's .pb and TVM's .params. Reading tells the format
// from the content; writing takes it from the extension, and replaces a file only once the new one
// is whole.
#pragma once

#include <filesystem>

#include "opscope/tensor.h"

namespace opscope {

/// Reads a file that holds exactly one tensor.
Tensor load_tensor(const std::filesystem::path& path);

/// Reads every tensor in a file. One that the file does not name is called "".
TensorMap load_tensors(const std::filesystem::path& path);

void save_tensor(const std::filesystem::path& path, const Tensor& tensor);

/// .npy and .pb take exactly one tensor. NumPy's formats hold bfloat16 widened to float32.
void save_tensors(const std::filesystem::path& path, const TensorMap& tensors);

}  // namespace opscope
