#include "graph/attributes.h"

#include <algorithm>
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
T exactly(const Attribute* value, std::string_view name, std::string_view expected) {
  if (!value) return {};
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

const Attribute* AttributeReader::find(std::string_view name) const {
  const Attribute* value = given_->find(name);
  return value || !defaults_ ? value : defaults_->find(name);
}

const Attribute& AttributeReader::at(std::string_view name) const {
  if (const Attribute* value = find(name)) return *value;
  throw internal_error("attribute '{}' was read, but has neither a value nor a default", name);
}

int64_t AttributeReader::integer(std::string_view name) const {
  const Attribute* value = &at(name);
  if (const auto* real = std::get_if<double>(value); real && is_whole(*real)) {
    return static_cast<int64_t>(*real);
  }
  return exactly<int64_t>(value, name, "an integer");
}

bool AttributeReader::flag(std::string_view name) const { return is_set(name); }

float AttributeReader::real(std::string_view name) const {
  const Attribute* value = &at(name);
  if (const auto* whole = std::get_if<int64_t>(value)) return static_cast<float>(*whole);
  if (const auto* text = std::get_if<std::string>(value)) {
    if (*text == "NaN") return NAN;
    if (*text == "Infinity") return INFINITY;
    if (*text == "-Infinity") return -INFINITY;
  }
  return static_cast<float>(exactly<double>(value, name, "a number"));
}

std::string AttributeReader::text(std::string_view name) const {
  return exactly<std::string>(&at(name), name, "a string");
}

DType AttributeReader::dtype(std::string_view name) const {
  if (const auto* text = std::get_if<std::string>(&at(name))) return parse_dtype(*text);
  return dtype_from_onnx(integer(name));
}

int AttributeReader::choice(std::string_view name, const std::vector<std::string>& choices) const {
  const std::string chosen = text(name);
  if (chosen.empty()) return 0;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (choices[i] == chosen) return static_cast<int>(i);
  }
  throw invalid("attribute '{}': expected one of {}, found '{}'", name, quoted_list(choices),
                chosen);
}

std::vector<double> AttributeReader::reals(std::string_view name) const {
  const Attribute* value = find(name);
  if (const auto* list = std::get_if<Ints>(value)) return {list->begin(), list->end()};
  return exactly<std::vector<double>>(value, name, "a list of numbers");
}

std::vector<std::string> AttributeReader::texts(std::string_view name) const {
  const Attribute* value = find(name);
  if (const auto* list = std::get_if<Ints>(value); list && list->empty()) return {};
  return exactly<std::vector<std::string>>(value, name, "a list of strings");
}

Tensor AttributeReader::tensor(std::string_view name) const {
  return exactly<Tensor>(find(name), name, "a tensor");
}

GraphPtr AttributeReader::graph(std::string_view name) const {
  return exactly<GraphPtr>(find(name), name, "a graph");
}

int64_t AttributeReader::integer_or(std::string_view name, int64_t otherwise) const {
  return find(name) ? integer(name) : otherwise;
}

float AttributeReader::real_or(std::string_view name, float otherwise) const {
  return find(name) ? real(name) : otherwise;
}

std::string AttributeReader::text_or(std::string_view name, std::string otherwise) const {
  return find(name) ? text(name) : std::move(otherwise);
}

Ints AttributeReader::integers_or(std::string_view name, Ints otherwise) const {
  const Attribute* value = find(name);
  if (!value) return otherwise;
  if (const auto* list = std::get_if<std::vector<double>>(value)) {
    Ints whole;
    for (const double real : *list) {
      if (!is_whole(real)) throw wrong_type(name, "a list of integers", *value);
      whole.push_back(static_cast<int64_t>(real));
    }
    return whole;
  }
  return exactly<Ints>(value, name, "a list of integers");
}

Attributes AttributeReader::all_but(std::initializer_list<std::string_view> names) const {
  Attributes rest;
  for (const Attributes* source : {given_, defaults_}) {
    if (!source) continue;
    for (const auto& [name, value] : source->entries()) {
      if (!rest.has(name) && std::ranges::count(names, name) == 0) rest.set(name, value);
    }
  }
  return rest;
}

}  // namespace opscope
