#include "vectors/families.h"

#include <nlohmann/json.hpp>
#include <set>

#include "runtime/errors.h"
#include "vectors/spec_case.h"

namespace opscope {
namespace {

/// As part of a name: [3, 5] is "3x5".
std::string spelled(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return value.dump();
  std::vector<std::string> parts;
  for (const Json& element : value) parts.push_back(spelled(element));
  return join(parts, "x");
}

/// A string that is just a placeholder becomes the value, of whatever type.
void substitute(Json& value, const Json& values, std::set<std::string>& used) {
  if (value.is_structured()) {
    for (Json& member : value) substitute(member, values, used);
  }
  if (!value.is_string()) return;
  std::string text = value.get<std::string>();
  for (std::size_t start = 0; (start = text.find("${", start)) != std::string::npos;) {
    const std::size_t end = text.find('}', start);
    if (end == std::string::npos)
      throw invalid("expected a }} to close the placeholder in '{}'", text);
    const std::string name = text.substr(start + 2, end - start - 2);
    if (!values.contains(name)) throw invalid("expected a value for '{}', found none", name);
    used.insert(name);
    if (text.size() == name.size() + 3) {
      value = values[name];
      return;
    }
    const std::string part = spelled(values[name]);
    text.replace(start, end + 1 - start, part);
    start += part.size();
  }
  value = text;
}

/// A list has an object for each member. An object has lists, and gives every combination.
std::vector<Json> substitutions_of(const JsonField& field) {
  std::vector<Json> sets;
  if (!field.json().is_object()) {
    for (const JsonField& element : field.elements()) {
      if (!element.json().is_object()) throw element.expected("an object");
      sets.push_back(element.json());
    }
    return sets;
  }
  sets.push_back(Json::object());
  for (const auto& [name, choices] : field.members()) {
    const std::vector<JsonField> values = choices.elements();
    if (sets.size() * values.size() > kMostCases)
      throw field.locate(invalid("expected at most {} combinations, found more", kMostCases));
    std::vector<Json> wider;
    for (const Json& set : sets) {
      for (const JsonField& value : values) wider.emplace_back(set)[name] = value.json();
    }
    sets = std::move(wider);
  }
  return sets;
}

}  // namespace

std::vector<Json> expand_family(const JsonField& entry) {
  if (!entry.find("template") && !entry.find("substitutions"))
    return std::vector<Json>(1, entry.json());
  entry.expect_keys({"template", "substitutions"});
  const JsonField pattern = entry.at("template");
  if (!pattern.json().is_object()) throw pattern.expected("an object");
  const JsonField substitutions = entry.at("substitutions");
  std::vector<Json> members;
  for (const Json& values : substitutions_of(substitutions)) {
    Json& member = members.emplace_back(pattern.json());
    std::set<std::string> used;
    try {
      substitute(member, values, used);
    } catch (const Error& error) {
      throw substitutions.locate(error);
    }
    const Json op = values.value("op", member.value("op", Json()));
    for (const auto& item : values.items()) {
      if (is_case_key(item.key(), op) || !used.contains(item.key()))
        member[item.key()] = item.value();
    }
  }
  if (members.empty()) throw substitutions.expected("at least one substitution");
  return members;
}

}  // namespace opscope
