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

/// Attributes as a file states them. AttributeReader gives their values.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  void set(std::string name, Attribute value);
  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

/// A view of a node's attributes, with its op's defaults for those that it leaves out. The getters
/// accept any spelling of the right value, such as 3.0 for an integer, and otherwise throw an error
/// that names the attribute. Floats have float32 precision, as in ONNX.
class AttributeReader {
 public:
  explicit AttributeReader(const Attributes& given, const Attributes* defaults = nullptr)
      : given_(&given), defaults_(defaults) {}

  /// Whether the node itself states it.
  bool has(std::string_view name) const { return given_->has(name); }
  bool has_or_defaults(std::string_view name) const { return find(name) != nullptr; }

  // For these, an attribute with neither a value nor a default is an internal error.
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const;
  float real(std::string_view name) const;
  std::string text(std::string_view name) const;
  DType dtype(std::string_view name) const;  ///< From ONNX's number for it, or its name.

  /// The position of a text in `choices`. An empty text is the first.
  int choice(std::string_view name, const std::vector<std::string>& choices) const;

  // For these, it is empty.
  Ints integers(std::string_view name) const { return integers_or(name, {}); }
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  GraphPtr graph(std::string_view name) const;

  // Where the definition can state no default: it follows from shapes or dtypes, or the caller also
  // serves ops that lack the attribute.
  bool is_set(std::string_view name) const { return integer_or(name, 0) != 0; }
  int64_t integer_or(std::string_view name, int64_t otherwise) const;
  float real_or(std::string_view name, float otherwise) const;
  std::string text_or(std::string_view name, std::string otherwise) const;
  Ints integers_or(std::string_view name, Ints otherwise) const;

  /// With the defaults written out, to pass on to another op.
  Attributes all() const { return all_but({}); }
  Attributes all_but(std::initializer_list<std::string_view> names) const;

 private:
  const Attribute* find(std::string_view name) const;
  const Attribute& at(std::string_view name) const;

  const Attributes* given_;
  const Attributes* defaults_;
};

}  // namespace opscope
