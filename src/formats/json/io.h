// One list of a struct's members serves to write it as JSON and to read it back:
//
//   template <class Io> void fields(Io& io, Span& it) { FIELD(name), FIELD(track); ... }
//
// A report has its list in its public header. Reading is lenient: an unknown member is passed
// over, and a missing one keeps its default.
#pragma once

#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "formats/json/field.h"
#include "opscope/numerics.h"
#include "runtime/dtype.h"
#include "runtime/errors.h"
#include "runtime/fields.h"

// Lists a member of `it` under its own name.
#define FIELD(name) io(#name, it.name)

namespace opscope {

template <class T>
concept JsonList = !std::is_same_v<T, std::string> && requires(T list) { list.data(); };

template <class T>
concept JsonMap = requires { typename T::mapped_type; };

template <class T>
concept JsonOptional = requires(T value) { value.has_value(); };

struct JsonWriter {
  OrderedJson object = OrderedJson::object();

  template <class T>
  void operator()(const char* key, const T& value) {
    object[key] = write(value);
  }

  /// JSON has no infinities, so they are strings. NaN is null.
  template <class T>
  static OrderedJson write(const T& value) {
    if constexpr (std::is_same_v<T, DType>) {
      return to_string(value);
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<int>(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      return std::isinf(value) ? OrderedJson(value > 0 ? "Infinity" : "-Infinity")
                               : OrderedJson(value);
    } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
      return value;
    } else if constexpr (JsonOptional<T>) {
      return value ? write(*value) : OrderedJson();
    } else if constexpr (JsonList<T>) {
      OrderedJson list = OrderedJson::array();
      for (const auto& element : value) list.push_back(write(element));
      return list;
    } else {
      JsonWriter inner;
      if constexpr (JsonMap<T>) {
        for (const auto& [key, member] : value) inner(key.c_str(), member);
      } else {
        fields(inner, const_cast<T&>(value));
      }
      return std::move(inner.object);
    }
  }
};

struct JsonReader {
  const JsonField& object;

  template <class T>
  void operator()(const char* key, T& value) const {
    if (const std::optional<JsonField> member = object.find(key)) return read(*member, value);
    if constexpr (std::is_floating_point_v<T>) {
      if (object.json().contains(key)) value = kNotMeasured;  // It is null.
    }
  }

  template <class T>
  static void read(const JsonField& field, T& value) {
    if constexpr (std::is_same_v<T, DType>) {
      value = parse_dtype(field.text());
    } else if constexpr (std::is_same_v<T, bool>) {
      value = field.boolean();
    } else if constexpr (std::is_floating_point_v<T>) {
      value = field.json().is_null() ? kNotMeasured : field.real();
    } else if constexpr (std::is_same_v<T, std::uint64_t>) {  // A seed may not fit a signed one.
      value = field.json().is_number_unsigned() ? field.json().get<T>()
                                                : static_cast<T>(field.integer());
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(field.integer());
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = field.text();
    } else if constexpr (JsonOptional<T>) {
      read(field, value.emplace(typename T::value_type{}));
    } else if constexpr (JsonList<T>) {
      const std::vector<JsonField> elements = field.elements();
      if constexpr (requires { value.resize(0); }) value.resize(elements.size());
      if (elements.size() != value.size()) throw field.expected(count_of(value.size(), "number"));
      for (std::size_t i = 0; i < elements.size(); ++i) read(elements[i], value[i]);
    } else if constexpr (JsonMap<T>) {
      for (const auto& [key, member] : field.members()) read(member, value[key]);
    } else {
      JsonReader inner{field};
      fields(inner, value);
    }
  }
};

/// A member that is not written where it is empty.
template <class Io, class T>
void if_any(Io& io, const char* key, T& value) {
  if constexpr (std::is_same_v<Io, JsonWriter> && requires { value.empty(); }) {
    if (value.empty()) return;
  } else if constexpr (std::is_same_v<Io, JsonWriter> && JsonOptional<T>) {
    if (!value) return;
  }
  io(key, value);
}

template <class Io, ListsFields T>
void fields(Io& io, T& record) {
  for_each_field(record, [&](const FieldName& field, auto& member) {
    field.only_if_any ? if_any(io, field.name.c_str(), member) : io(field.name.c_str(), member);
  });
}

}  // namespace opscope
