#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/json/text.h"
#include "opscope/error.h"

namespace opscope {

/// A JSON value and its path, such as "nodes[3].inputs". Each getter throws an error that gives the
/// path, what was expected and what was found.
class JsonField {
 public:
  explicit JsonField(const Json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  const Json& json() const { return *value_; }

  /// Checks that this is an object with no keys but these and "metadata".
  void expect_keys(std::initializer_list<std::string_view> keys) const;

  JsonField at(const std::string& key) const;

  /// Empty if the key is missing or null.
  std::optional<JsonField> find(const std::string& key) const;

  std::vector<JsonField> elements() const;
  std::vector<std::pair<std::string, JsonField>> members() const;

  std::string text() const;
  std::int64_t integer() const;  ///< 3.0 counts as one.
  double real() const;           ///< Also from "NaN", "Infinity" and "-Infinity".
  bool boolean() const;
  std::vector<std::string> texts() const;
  std::vector<std::int64_t> integers() const;

  /// Those of an optional member: none, or "", if it is missing.
  std::vector<JsonField> elements(const std::string& key) const;
  std::vector<std::pair<std::string, JsonField>> members(const std::string& key) const;
  std::string text(const std::string& key) const;

  Error expected(std::string_view what) const;
  Error locate(const Error& error) const { return path_.empty() ? error : error.within(path_); }

 private:
  JsonField child(const std::string& key, const Json& value) const;

  const Json* value_;
  std::string path_;
};

}  // namespace opscope
