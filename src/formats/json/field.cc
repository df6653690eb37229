#include "formats/json/field.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/errors.h"

namespace opscope {

Error JsonField::expected(std::string_view what) const {
  constexpr std::size_t kLongestShown = 60;
  std::string found = value_->dump(-1, ' ', true);
  if (found.size() > kLongestShown) found = found.substr(0, kLongestShown) + "...";
  return locate(invalid("expected {}, found {}", what, found));
}

JsonField JsonField::child(const std::string& key, const Json& value) const {
  return JsonField(value, path_.empty() ? key : path_ + "." + key);
}

void JsonField::expect_keys(std::initializer_list<std::string_view> keys) const {
  if (!value_->is_object()) throw expected("an object");
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    const std::string& key = member.key();
    if (key == "metadata" || std::find(keys.begin(), keys.end(), key) != keys.end()) continue;
    std::vector<std::string> known(keys.begin(), keys.end());
    known.emplace_back("metadata");
    const std::string suggestion = did_you_mean(key, known);
    throw locate(invalid(
        "unknown key '{}'{}", key,
        suggestion.empty() ? "; expected one of " + quoted_list(known, known.size()) : suggestion));
  }
}

std::optional<JsonField> JsonField::find(const std::string& key) const {
  if (!value_->is_object()) throw expected("an object");
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return child(key, *member);
}

JsonField JsonField::at(const std::string& key) const {
  if (std::optional<JsonField> member = find(key)) return std::move(*member);
  throw locate(invalid("expected the key '{}', found none", key));
}

std::vector<JsonField> JsonField::elements() const {
  if (!value_->is_array()) throw expected("a list");
  std::vector<JsonField> result;
  for (const Json& element : *value_) {
    result.emplace_back(element, strf("{}[{}]", path_, result.size()));
  }
  return result;
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (!value_->is_object()) throw expected("an object");
  std::vector<std::pair<std::string, JsonField>> result;
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    result.emplace_back(member.key(), child(member.key(), *member));
  }
  return result;
}

std::vector<JsonField> JsonField::elements(const std::string& key) const {
  const std::optional<JsonField> member = find(key);
  return member ? member->elements() : std::vector<JsonField>{};
}

std::vector<std::pair<std::string, JsonField>> JsonField::members(const std::string& key) const {
  const std::optional<JsonField> member = find(key);
  if (!member) return {};
  return member->members();
}

std::string JsonField::text(const std::string& key) const {
  const std::optional<JsonField> member = find(key);
  return member ? member->text() : "";
}

std::string JsonField::text() const {
  if (!value_->is_string()) throw expected("a string");
  return value_->get<std::string>();
}

std::int64_t JsonField::integer() const {
  if (value_->is_number_float()) {
    const auto real = value_->get<double>();
    if (real == std::trunc(real) && std::abs(real) <= 0x1p53) return static_cast<int64_t>(real);
  }
  if (!value_->is_number_integer() ||
      (value_->is_number_unsigned() && value_->get<std::uint64_t>() > INT64_MAX)) {
    throw expected("an integer");
  }
  return value_->get<std::int64_t>();
}

double JsonField::real() const {
  if (value_->is_number()) return value_->get<double>();
  if (*value_ == "NaN") return NAN;
  if (*value_ == "Infinity") return INFINITY;
  if (*value_ == "-Infinity") return -INFINITY;
  throw expected("a number");
}

bool JsonField::boolean() const {
  if (!value_->is_boolean()) throw expected("true or false");
  return value_->get<bool>();
}

std::vector<std::string> JsonField::texts() const {
  std::vector<std::string> result;
  for (const JsonField& element : elements()) result.push_back(element.text());
  return result;
}

std::vector<std::int64_t> JsonField::integers() const {
  std::vector<std::int64_t> result;
  for (const JsonField& element : elements()) result.push_back(element.integer());
  return result;
}

}  // namespace opscope
