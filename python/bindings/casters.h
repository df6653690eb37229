// How opscope's value types look in Python: tensors are arrays, and enumerations are strings.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "opscope/opscope.h"
#include "runtime/errors.h"

namespace nb = nanobind;

namespace opscope::python {

enum class Access { kMayCopy, kInPlace, kWritable };

/// From anything with DLPack, or that NumPy makes an array of. It shares their memory if it can.
Tensor to_tensor(nb::handle object, Access access = Access::kMayCopy);
TensorMap to_tensors(nb::handle mapping);

/// A NumPy array that shares the elements; bfloat16, which NumPy lacks, is widened. None for an
/// undefined tensor, and an object with DLPack for one on a device.
nb::object to_array(const Tensor& tensor);
nb::object to_arrays(const TensorMap& tensors);

/// The position of `text` among the quoted words of a Literal's signature, and the reverse.
int literal_index(std::string_view signature, nb::handle text);
nb::object literal_at(std::string_view signature, int index);

/// Converts as the function is called rather than while overloads are tried, so that it may throw
/// an error that says what is wrong. Containers cannot hold such a type as arguments.
template <class T, class Self>
struct LateCaster {
  using Value = T;
  template <class>
  using Cast = T;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle source, std::uint32_t /*flags*/, nb::detail::cleanup_list*) noexcept {
    source_ = source;
    return Self::accepts(source);
  }

  explicit operator T() const { return Self::load(source_); }

  static nb::handle from_cpp(const T& value, nb::rv_policy, nb::detail::cleanup_list*) noexcept {
    try {
      return Self::store(value).release();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception&) {
      PyErr_NoMemory();
    }
    return {};
  }

  static bool accepts(nb::handle /*source*/) { return true; }

 private:
  friend Self;
  LateCaster() = default;

  nb::handle source_;
};

}  // namespace opscope::python

// NOLINTBEGIN(readability-identifier-naming): the names are nanobind's.
namespace nanobind::detail {

template <>
struct type_caster<opscope::Tensor>
    : opscope::python::LateCaster<opscope::Tensor, type_caster<opscope::Tensor>> {
  type_caster() = default;
  static constexpr auto Name =
      io_name("numpy.typing.ArrayLike", "numpy.typing.NDArray[typing.Any]");
  static opscope::Tensor load(handle source) { return opscope::python::to_tensor(source); }
  static object store(const opscope::Tensor& value) { return opscope::python::to_array(value); }
};

template <>
struct type_caster<opscope::TensorMap>
    : opscope::python::LateCaster<opscope::TensorMap, type_caster<opscope::TensorMap>> {
  type_caster() = default;
  static constexpr auto Name = io_name("collections.abc.Mapping[str, numpy.typing.ArrayLike]",
                                       "dict[str, numpy.typing.NDArray[typing.Any]]");
  static bool accepts(handle source) { return hasattr(source, "items"); }
  static opscope::TensorMap load(handle source) { return opscope::python::to_tensors(source); }
  static object store(const opscope::TensorMap& value) { return opscope::python::to_arrays(value); }
};

template <>
struct type_caster<opscope::DType> {
  NB_TYPE_CASTER(opscope::DType, const_name("str"))
  bool from_python(handle, uint32_t, cleanup_list*) noexcept { return false; }
  static handle from_cpp(opscope::DType dtype, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_FromString(to_string(dtype).c_str());
  }
};

template <>
struct type_caster<opscope::NameOrIndex> {
  using Value = opscope::NameOrIndex;
  static constexpr auto Name = const_name("str | int");
  template <class>
  using Cast = Value&&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator Value&&() { return std::move(value); }

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list*) noexcept {
    if (std::int64_t index = 0; PyIndex_Check(source.ptr()) && try_cast(source, index)) {
      value.index = index;
      return true;
    }
    return try_cast(source, value.name);
  }

  Value value = "";
};

// The words are in the order of the enumeration.
#define OPSCOPE_LITERAL(Enum, words)                                                    \
  template <>                                                                           \
  struct type_caster<opscope::Enum>                                                     \
      : opscope::python::LateCaster<opscope::Enum, type_caster<opscope::Enum>> {        \
    type_caster() = default;                                                            \
    static constexpr auto Name = const_name("typing.Literal[" words "]");               \
    static opscope::Enum load(handle source) {                                          \
      return static_cast<opscope::Enum>(opscope::python::literal_index(words, source)); \
    }                                                                                   \
    static object store(opscope::Enum value) {                                          \
      return opscope::python::literal_at(words, static_cast<int>(value));               \
    }                                                                                   \
  };

OPSCOPE_LITERAL(Kernels, "'fast', 'reference'")
OPSCOPE_LITERAL(Precision, "'fp32', 'tf32', 'fp16', 'bf16'")
OPSCOPE_LITERAL(TimingMode, "'isolated', 'in-order'")
OPSCOPE_LITERAL(GroupBy, "'op', 'shape', 'module'")
OPSCOPE_LITERAL(Rounding, "'double', 'single'")

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
