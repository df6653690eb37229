#include "casters.h"

#include <nanobind/ndarray.h>

#include "runtime/dtype.h"
#include "runtime/strided.h"

namespace opscope::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_type(DType dtype) {
  const Code code = dtype == DType::kBool       ? Code::Bool
                    : dtype == DType::kBFloat16 ? Code::Bfloat
                    : is_float(dtype)           ? Code::Float
                    : is_signed(dtype)          ? Code::Int
                                                : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

Error not_a_tensor(nb::handle object) {
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  return invalid("expected a tensor of real numbers or bool, found {}{}",
                 std::string(nb::type_name(object.type()).c_str()),
                 dtype.is_none() ? "" : strf(" of {}", std::string(nb::str(dtype).c_str())));
}

/// PyTorch's tensors are exported only without their gradients, and with nothing left pending.
nb::object exportable(nb::handle object, Access access) {
  if (!nb::hasattr(object, "resolve_neg")) return nb::borrow(object);
  nb::object plain = object.attr("detach")();
  return access == Access::kMayCopy ? plain.attr("resolve_neg")().attr("cpu")() : plain;
}

/// Lists and numbers, and arrays in the other byte order or with odd strides.
nb::object through_numpy(nb::handle object) {
  const nb::object array = nb::module_::import_("numpy").attr("asarray")(object);
  return array.attr("astype")(array.attr("dtype").attr("newbyteorder")("="), "C");
}

}  // namespace

Tensor to_tensor(nb::handle object, Access access) {
  const nb::object source = exportable(object, access);
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(source, *array, false) &&
      (access != Access::kMayCopy || !nb::try_cast(through_numpy(source), *array, false))) {
    throw not_a_tensor(object);
  }
  const bool on_device =
      access != Access::kMayCopy && array->device_type() == nb::device::cuda::value;
  if (!on_device && array->device_type() != nb::device::cpu::value &&
      array->device_type() != nb::device::cuda_host::value) {
    throw invalid(
        "expected a tensor in host memory, or CUDA's for a zero-copy call; found one on a device");
  }
  int dtype = 0;
  while (dtype < kDTypeCount && dlpack_type(static_cast<DType>(dtype)) != array->dtype()) ++dtype;
  if (dtype == kDTypeCount) throw not_a_tensor(object);
  const Strided view{static_cast<DType>(dtype),
                     {array->shape_ptr(), array->shape_ptr() + array->ndim()},
                     {array->stride_ptr(), array->stride_ptr() + array->ndim()},
                     static_cast<const std::byte*>(array->data()),
                     array};
  if (access != Access::kMayCopy && array->size() > 0 &&
      !(view.aligned() && is_row_major(view.shape, view.strides))) {
    throw invalid("expected a contiguous, aligned tensor to use in place, found strides {}",
                  view.strides);
  }
  if (nb::ndarray<> writable; access == Access::kWritable && !nb::try_cast(source, writable, false))
    throw invalid("expected a tensor that may be written, found a read-only one");
  return on_device ? Tensor::borrow_on_device(array->device_id(), view.dtype, view.shape, view.data,
                                              array)
                   : view.dense();
}

TensorMap to_tensors(nb::handle mapping) {
  TensorMap tensors;
  for (const nb::handle item : mapping.attr("items")()) {
    std::string name;
    if (!nb::try_cast(item[0], name))
      throw invalid("expected tensors by name, found the key {}",
                    std::string(nb::repr(item[0]).c_str()));
    try {
      tensors[name] = to_tensor(item[1]);
    } catch (const Error& error) {
      throw error.within(strf("'{}'", name));
    }
  }
  return tensors;
}

nb::object to_array(const Tensor& tensor) {
  if (!tensor.defined()) return nb::none();
  if (const DType held = numpy_dtype(tensor.dtype()); held != tensor.dtype() && !tensor.device())
    return to_array(tensor.cast(held));
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  if (const std::optional<int> device = tensor.device()) {
    return nb::cast(nb::ndarray<nb::array_api>(tensor.address(), shape.size(), shape.data(), owner,
                                               nullptr, dlpack_type(tensor.dtype()),
                                               nb::device::cuda::value, *device));
  }
  return nb::cast(nb::ndarray<nb::numpy>(tensor.raw_data(), shape.size(), shape.data(), owner,
                                         nullptr, dlpack_type(tensor.dtype())));
}

nb::object to_arrays(const TensorMap& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = to_array(tensor);
  return arrays;
}

int literal_index(std::string_view signature, nb::handle text) {
  const std::vector<std::string_view> pieces = split(signature, '\'');
  for (int i = 0; 2 * i + 1 < std::ssize(pieces); ++i) {
    if (literal_at(signature, i).equal(text)) return i;
  }
  throw invalid("expected one of {}, found {}", signature, std::string(nb::repr(text).c_str()));
}

nb::object literal_at(std::string_view signature, int index) {
  return nb::cast(split(signature, '\'').at(2 * index + 1));
}

}  // namespace opscope::python
