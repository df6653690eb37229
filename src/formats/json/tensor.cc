#include "formats/json/tensor.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/elements.h"
#include "runtime/errors.h"
#include "runtime/layout.h"

namespace opscope {
namespace {

OrderedJson double_to_json(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

void flatten(const Json& value, const Shape& shape, int axis, std::vector<const Json*>& leaves) {
  if (axis == rank_of(shape)) return leaves.push_back(&value);
  if (!value.is_array() || std::ssize(value) != shape[axis]) {
    throw JsonField(value).expected(
        strf("a list of {} along axis {} of {}", shape[axis], axis, shape));
  }
  for (const Json& element : value) flatten(element, shape, axis + 1, leaves);
}

std::vector<const Json*> leaves_of(const Json& data, const Shape& shape) {
  std::vector<const Json*> leaves;
  if (!data.is_array()) {
    leaves.push_back(&data);
  } else if (!data.empty() && data[0].is_array()) {
    flatten(data, shape, 0, leaves);
  } else {
    for (const Json& element : data) leaves.push_back(&element);
  }
  if (const int64_t count = element_count(shape); std::ssize(leaves) != count) {
    throw invalid("expected {} for shape {}, found {}", count_of(count, "value"), shape,
                  leaves.size());
  }
  return leaves;
}

/// Whether the value could be stored without changing it, other than by rounding a float.
bool store(const Json& value, const Tensor& tensor, int64_t index) {
  const auto keeps = [&](auto number) {
    store_element(tensor.dtype(), tensor.raw_data(), index, number);
    const auto back = load_element<double>(tensor.dtype(), tensor.raw_data(), index);
    const auto given = static_cast<double>(number);
    return is_float(tensor.dtype()) ? std::isinf(back) == std::isinf(given) : back == given;
  };
  if (value.is_boolean())
    return tensor.dtype() == DType::kBool && keeps(int64_t{value.get<bool>()});
  if (value.is_number_unsigned()) return keeps(value.get<std::uint64_t>());
  if (value.is_number_integer()) return keeps(value.get<int64_t>());
  const std::optional<double> real = number_from_json(value);
  return real && keeps(*real);
}

}  // namespace

std::optional<double> number_from_json(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (value == "NaN") return NAN;
  if (value == "Infinity") return INFINITY;
  if (value == "-Infinity") return -INFINITY;
  return std::nullopt;
}

OrderedJson float_to_json(float value) {
  const std::string digits = strf("{}", value);
  double shortest = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), shortest);
  return double_to_json(static_cast<float>(shortest) == value ? shortest : value);
}

DType dtype_from_json(const JsonField& field) {
  const std::string name = field.text();
  try {
    return parse_dtype(name);
  } catch (const Error& error) {
    throw field.locate(error);
  }
}

Tensor tensor_from_json(const JsonField& field) {
  field.expect_keys({"dtype", "shape", "data"});
  const DType dtype = dtype_from_json(field.at("dtype"));
  const Shape shape = field.at("shape").integers();
  const JsonField data = field.at("data");
  try {
    const std::vector<const Json*> leaves = leaves_of(data.json(), shape);
    Tensor tensor(dtype, shape);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (store(*leaves[i], tensor, i)) continue;
      throw JsonField(*leaves[i]).expected(strf("a {} value as element {}", dtype, i));
    }
    return tensor;
  } catch (const Error& error) {
    throw data.locate(error);
  }
}

OrderedJson tensor_to_json(const Tensor& tensor) {
  OrderedJson data = OrderedJson::array();
  const DType dtype = tensor.dtype();
  with_wide_type(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const T value = load_element<T>(dtype, tensor.raw_data(), i);
      if constexpr (std::is_floating_point_v<T>) {
        data.push_back(dtype == DType::kFloat64 ? double_to_json(value)
                                                : float_to_json(static_cast<float>(value)));
      } else {
        data.push_back(dtype == DType::kBool ? OrderedJson(value != 0) : OrderedJson(value));
      }
    }
  });
  return {{"dtype", to_string(dtype)}, {"shape", tensor.shape()}, {"data", std::move(data)}};
}

TensorInfo info_from_json(const JsonField& field) {
  field.expect_keys({"name", "dtype", "shape", "sequence", "optional"});
  TensorInfo info{field.at("name").text(), dtype_from_json(field.at("dtype"))};
  if (!field.find("shape")) return info;
  std::vector<Dim>& dims = info.shape.emplace();
  for (const JsonField& size : field.elements("shape")) {
    Dim& dim = dims.emplace_back();
    if (size.json().is_string()) {
      dim.symbol = size.text();
    } else if (!size.json().is_null()) {
      dim.size = size.integer();
      if (dim.size < -1) throw size.expected("a size, a symbol or null");
    }
  }
  return info;
}

OrderedJson info_to_json(const TensorInfo& info) {
  OrderedJson shape;
  if (info.shape) {
    shape = OrderedJson::array();
    for (const Dim& dim : *info.shape) {
      shape.push_back(dim.size >= 0        ? OrderedJson(dim.size)
                      : dim.symbol.empty() ? OrderedJson()
                                           : OrderedJson(dim.symbol));
    }
  }
  return {{"name", info.name}, {"dtype", to_string(info.dtype)}, {"shape", std::move(shape)}};
}

}  // namespace opscope
