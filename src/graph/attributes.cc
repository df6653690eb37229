#include "graph/attributes.h"

#include <array>
#include <cmath>

#include "runtime/dtype.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Error wrong_type(std::string_view name, std::string_view expected, const Attribute& found) {
  constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kKinds{
      "an integer",         "a float",          "a string",
      "a list of integers", "a list of floats", "a list of strings",
      "a tensor",           "a graph",          "a reference outside a function"};
  std::string what(kKinds[found.index()]);
  if (const auto* text = std::get_if<std::string>(&found)) what = strf("the string '{}'", *text);
  if (const auto* real = std::get_if<double>(&found)) what = strf("{}", *real);
  return invalid("attribute '{}': expected {}, found {}", name, expected, what);
}

bool is_whole(double value) { return value == std::trunc(value) && std::abs(value) < 0x1p63; }

template <class T>
T exactly(const Attribute* value, std::string_view name, std::string_view expected, T fallback) {
  if (!value) return fallback;
  if (const T* held = std::get_if<T>(value)) return *held;
  throw wrong_type(name, expected, *value);
}

}  // namespace

void Attributes::set(std::string name, Attribute value) {
  if (has(name)) throw invalid("attribute '{}' is given twice; expected it once", name);
  entries_.emplace_back(std::move(name), std::move(value));
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  const Attribute* value = find(name);
  if (const auto* real = std::get_if<double>(value); real && is_whole(*real)) {
    return static_cast<int64_t>(*real);
  }
  return exactly(value, name, "an integer", fallback);
}

float Attributes::real(std::string_view name, float fallback) const {
  const Attribute* value = find(name);
  if (const auto* whole = std::get_if<int64_t>(value)) return static_cast<float>(*whole);
  if (const auto* text = std::get_if<std::string>(value)) {
    if (*text == "NaN") return NAN;
    if (*text == "Infinity") return INFINITY;
    if (*text == "-Infinity") return -INFINITY;
  }
  return static_cast<float>(exactly<double>(value, name, "a number", fallback));
}

std::string Attributes::text(std::string_view name, std::string fallback) const {
  return exactly(find(name), name, "a string", std::move(fallback));
}

std::vector<std::string> Attributes::texts(std::string_view name) const {
  const Attribute* value = find(name);
  if (const auto* list = std::get_if<Ints>(value); list && list->empty()) return {};
  return exactly<std::vector<std::string>>(value, name, "a list of strings", {});
}

Ints Attributes::integers(std::string_view name, Ints fallback) const {
  const Attribute* value = find(name);
  if (const auto* list = std::get_if<std::vector<double>>(value)) {
    Ints whole;
    for (const double real : *list) {
      if (!is_whole(real)) throw wrong_type(name, "a list of integers", *value);
      whole.push_back(static_cast<int64_t>(real));
    }
    return whole;
  }
  return exactly(value, name, "a list of integers", std::move(fallback));
}

std::vector<double> Attributes::reals(std::string_view name, std::vector<double> fallback) const {
  const Attribute* value = find(name);
  if (const auto* list = std::get_if<Ints>(value)) return {list->begin(), list->end()};
  return exactly(value, name, "a list of numbers", std::move(fallback));
}

Tensor Attributes::tensor(std::string_view name) const {
  return exactly(find(name), name, "a tensor", Tensor());
}

GraphPtr Attributes::graph(std::string_view name) const {
  return exactly(find(name), name, "a graph", GraphPtr());
}

DType Attributes::dtype(std::string_view name) const {
  if (const auto* text = std::get_if<std::string>(find(name))) return parse_dtype(*text);
  return dtype_from_onnx(integer(name));
}

int Attributes::choice(std::string_view name, const std::vector<std::string>& choices) const {
  const std::string chosen = text(name);
  if (chosen.empty()) return 0;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (choices[i] == chosen) return static_cast<int>(i);
  }
  throw invalid("attribute '{}': expected one of {}, found '{}'", name, quoted_list(choices),
                chosen);
}

}  // namespace opscope
