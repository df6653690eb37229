#include "vectors/data_text.h"

#include <cmath>
#include <utility>

#include "formats/json/text.h"
#include "runtime/errors.h"
#include "runtime/layout.h"

namespace opscope {
namespace {

constexpr std::string_view kSeparators = ",; \t\"";

/// Takes the next one off the front of `text`; empty at the end.
std::string_view take_word(std::string_view& text, std::string_view separators) {
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(word.size());
  return word;
}

template <class T>
bool parse(std::string_view word, T& value) {
  if (word.starts_with('+')) word.remove_prefix(1);
  const std::optional<T> number = number_in<T>(word);
  if (number) value = *number;
  return number.has_value();
}

std::string shown(std::string_view text) { return valid_utf8(std::string(text.substr(0, 40))); }

void check_shape(std::string_view line, const Shape& expected) {
  const std::string_view whole = line;
  const std::string separators = std::string(kSeparators) + "#()[]x";
  bool is_shape = line[line.find_first_not_of(kSeparators)] == '#';
  Shape shape;
  for (std::string_view word; !(word = take_word(line, separators)).empty();)
    is_shape = is_shape && parse(word, shape.emplace_back());
  if (!is_shape)
    throw invalid("expected \"# \" and the shape {} first, found '{}'", expected, shown(whole));
  if (shape != expected) throw invalid("expected the shape {}, found {}", expected, shape);
}

}  // namespace

std::string to_data_text(const Tensor& tensor) {
  const std::string shape = to_string(tensor.shape());
  std::string text = strf("# {}\n", shape.substr(1, shape.size() - 2));
  for (int64_t count = 0; const float value : tensor.data<float>())
    text += strf("{}{}", value, ++count % tensor.shape().back() == 0 ? '\n' : ',');
  return text;
}

Tensor from_data_text(std::string_view bytes, const Shape& expected) {
  const std::string text = to_utf8(bytes);
  std::vector<float> values;
  bool has_shape = false;
  for (std::size_t start = 0, end = 0, number = 1; start < text.size(); start = end + 1, ++number) {
    end = std::min(text.find_first_of("\r\n", start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    if (text.compare(end, 2, "\r\n") == 0) ++end;
    if (line.find_first_not_of(kSeparators) == std::string_view::npos) continue;
    if (!std::exchange(has_shape, true)) check_shape(line, expected);
    line = line.substr(0, line.find('#'));
    for (std::string_view word; !(word = take_word(line, kSeparators)).empty();) {
      double value = 0;
      if (!parse(word, value) || !std::isfinite(static_cast<float>(value)))
        throw invalid("line {}: expected a finite number, found '{}'", number, shown(word));
      values.push_back(static_cast<float>(value));
    }
  }
  if (std::ssize(values) != element_count(expected)) {
    throw invalid("expected {} for the shape {}, found {}",
                  count_of(element_count(expected), "value"), expected, values.size());
  }
  return Tensor::from(expected, values);
}

}  // namespace opscope
