// ONNX's types, and its tensors that are not dense ones of our dtypes.
#pragma once

#include <optional>

#include "formats/onnx/tensor.h"

namespace opscope {

/// Reads a TypeProto into all of a declaration but its name. False if it states no type.
bool read_onnx_type(std::string_view bytes, Declaration& into);

/// The name, type and shape of a TensorProto or a SparseTensorProto, if opscope lacks that type.
std::optional<Declaration> foreign_tensor(std::string_view bytes, bool sparse);

/// A SparseTensorProto's name, and a dense copy.
std::pair<std::string, Tensor> read_sparse_tensor(const Bytes& message, OnnxTensorReader& reader);

}  // namespace opscope
