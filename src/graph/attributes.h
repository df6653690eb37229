#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "opscope/tensor.h"
#include "runtime/layout.h"

namespace opscope {

struct Graph;
using GraphPtr = std::shared_ptr<const Graph>;

/// In a function's body: the value of the call's attribute of this name.
struct AttributeRef {
  std::string name;
};

using Ints = std::vector<int64_t>;
using Attribute = std::variant<int64_t, double, std::string, Ints, std::vector<double>,
                               std::vector<std::string>, Tensor, GraphPtr, AttributeRef>;

/// A node's attributes. The getters accept any spelling of the right value, such as 3.0 for an
/// integer, and otherwise throw an error that names the attribute. Floats have float32 precision,
/// as in ONNX.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  void set(std::string name, Attribute value);
  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  const std::vector<Entry>& entries() const { return entries_; }

  int64_t integer(std::string_view name, int64_t fallback = 0) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  float real(std::string_view name, float fallback = 0) const;
  std::string text(std::string_view name, std::string fallback = "") const;
  Ints integers(std::string_view name, Ints fallback = {}) const;
  std::vector<double> reals(std::string_view name, std::vector<double> fallback = {}) const;
  std::vector<std::string> texts(std::string_view name) const;  ///< None if missing.
  Tensor tensor(std::string_view name) const;                   ///< Undefined if missing.
  GraphPtr graph(std::string_view name) const;

  /// ONNX's number for a data type, or its name.
  DType dtype(std::string_view name) const;

  /// The position in `choices` of a text attribute; 0 if it is missing.
  int choice(std::string_view name, const std::vector<std::string>& choices) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace opscope
