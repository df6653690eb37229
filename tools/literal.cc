#include "literal.h"

#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/elements.h"
#include "terminal.h"
#include "vectors/small_graph.h"

namespace opscope::command {
namespace {

void add_literal(const nlohmann::json& value, std::size_t axis, const Tensor& into, int64_t& next) {
  const Shape& shape = into.shape();
  if (axis < shape.size() ? !value.is_array() || std::ssize(value) != shape[axis]
                          : !value.is_number() && !value.is_boolean())
    throw invalid("expected numbers in the shape {}, found {}", shape, value.dump());
  if (axis < shape.size()) {
    for (const nlohmann::json& item : value) add_literal(item, axis + 1, into, next);
    return;
  }
  const double number = value.is_boolean() ? (value.get<bool>() ? 1 : 0) : value.get<double>();
  value.is_number_integer() && !is_float(into.dtype())
      ? store_element(into.dtype(), into.raw_data(), next, value.get<int64_t>())
      : store_element(into.dtype(), into.raw_data(), next, number);
  const auto stored = load_element<double>(into.dtype(), into.raw_data(), next++);
  if (is_float(into.dtype()) ? !std::isfinite(stored) : stored != number)
    throw invalid("expected {}, found {}", into.dtype(), value.dump());
}

}  // namespace

Tensor parse_literal(const std::string& text, const TensorInfo& input) {
  constexpr std::size_t kMostAxes = 16;
  std::string plain = " " + lower_case(text) + " ";
  for (std::size_t at = plain.find('.'); at != std::string::npos; at = plain.find('.', at + 2)) {
    const bool before = std::isdigit(static_cast<unsigned char>(plain[at - 1])) != 0;
    const bool after = std::isdigit(static_cast<unsigned char>(plain[at + 1])) != 0;
    if (before != after) plain.insert(before ? at + 1 : at, "0");  // JSON has no "1." or ".5".
  }
  const nlohmann::json list = nlohmann::json::parse("[" + plain + "]", nullptr, false);
  if (list.is_discarded() || list.empty()) return {};
  const nlohmann::json& value = list.size() == 1 ? list[0] : list;
  Shape shape;
  for (const nlohmann::json* item = &value; item && item->is_array();
       item = item->empty() ? nullptr : &item->front()) {
    shape.push_back(std::ssize(*item));
    if (shape.size() > kMostAxes) throw invalid("expected at most {} axes", kMostAxes);
  }
  const Tensor tensor(input.dtype, shape);
  int64_t next = 0;
  add_literal(value, 0, tensor, next);
  while (input.shape && shape.size() < input.shape->size()) shape.insert(shape.begin(), 1);
  notice(strf("set input '{}' to {}, as {}{}", input.name, value.dump(), input.dtype, shape));
  return reshaped(tensor, shape);
}

}  // namespace opscope::command
