// Tensors and their types in JSON.
#pragma once

#include "formats/json/field.h"
#include "opscope/model.h"

namespace opscope {

/// A number, or one of the strings "NaN", "Infinity" and "-Infinity".
std::optional<double> number_from_json(const Json& value);

/// With the fewest digits that give the same float32 back.
OrderedJson float_to_json(float value);

DType dtype_from_json(const JsonField& field);

/// {"dtype", "shape", "data"}, with the data flat or nested.
Tensor tensor_from_json(const JsonField& field);
OrderedJson tensor_to_json(const Tensor& tensor);

/// {"name", "dtype", "shape"}. A dimension is a size, a symbol or null, and so is the shape null.
TensorInfo info_from_json(const JsonField& field);
OrderedJson info_to_json(const TensorInfo& info);

}  // namespace opscope
