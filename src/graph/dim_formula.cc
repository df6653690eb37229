// The grammar is that of SymPy and Python, which exporters print their shapes with.
#include "graph/dim_formula.h"

#include <algorithm>
#include <cmath>

#include "runtime/text.h"

namespace opscope {
namespace {

/// SymPy writes floor((n - 1) / 3) as floor(n/3 - 1/3), which must not fall just short.
double round_down(double value) { return std::floor(value + 1e-9); }
double modulo(double a, double b) { return a - b * round_down(a / b); }

class FormulaParser {
 public:
  FormulaParser(std::string_view text, const std::function<double(const std::string&)>& term)
      : rest_(text), term_(term) {}

  /// Empty if the text is no formula.
  std::optional<double> parse() {
    constexpr std::size_t kLongest = 1000;  // Which bounds the recursion.
    if (rest_.size() > kLongest) return std::nullopt;
    const double value = sum();
    skip_spaces();
    return failed_ || !rest_.empty() ? std::nullopt : std::optional(value);
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  double sum() {
    for (double value = product();;) {
      if (take("+")) {
        value += product();
      } else if (take("-")) {
        value -= product();
      } else {
        return value;
      }
    }
  }

  double product() {
    for (double value = factor();;) {
      if (take("*")) {
        value *= factor();
      } else if (take("//")) {
        value = round_down(value / factor());
      } else if (take("/")) {
        value /= factor();
      } else if (take("%")) {
        value = modulo(value, factor());
      } else {
        return value;
      }
    }
  }

  double factor() {
    if (take("-")) return -factor();
    const double base = atom();
    return take("**") ? std::pow(base, factor()) : base;
  }

  double atom() {
    if (take("(")) {
      const double value = sum();
      failed_ |= !take(")");
      return value;
    }
    const std::string word(rest_.substr(0, rest_.find_first_of(" +-*/%(),")));
    rest_.remove_prefix(word.size());
    failed_ |= word.empty();
    if (failed_) return NAN;
    if (word[0] < '0' || word[0] > '9') return take("(") ? call(lower_case(word)) : term_(word);
    const std::optional<double> number = number_in<double>(word);
    failed_ |= !number;
    return number.value_or(NAN);
  }

  double call(const std::string& name) {
    std::vector<double> given{sum()};
    while (take(",")) given.push_back(sum());
    failed_ |= !take(")");
    const bool known =
        std::none_of(given.begin(), given.end(), [](double x) { return std::isnan(x); });
    if (name == "min") return known ? *std::min_element(given.begin(), given.end()) : NAN;
    if (name == "max") return known ? *std::max_element(given.begin(), given.end()) : NAN;
    if (given.size() == 1 && name.starts_with("floor")) return round_down(given[0]);
    if (given.size() == 1 && name.starts_with("ceil")) return -round_down(-given[0]);
    if (given.size() == 2 && name == "floordiv") return round_down(given[0] / given[1]);
    if (given.size() == 2 && name.ends_with("truediv")) return given[0] / given[1];
    if (given.size() == 2 && name.ends_with("mod")) return modulo(given[0], given[1]);
    failed_ = true;
    return NAN;
  }

  std::string_view rest_;
  const std::function<double(const std::string&)>& term_;
  bool failed_ = false;
};

}  // namespace

std::vector<std::string> terms_of(const std::string& formula) {
  std::vector<std::string> terms;
  const std::function<double(const std::string&)> note = [&](const std::string& name) {
    if (name != formula && std::count(terms.begin(), terms.end(), name) == 0) terms.push_back(name);
    return 1.0;
  };
  if (!FormulaParser(formula, note).parse()) terms.clear();
  return terms;
}

std::optional<std::int64_t> evaluate_formula(
    const std::string& formula, const std::function<double(const std::string&)>& term) {
  const double value = round_down(FormulaParser(formula, term).parse().value_or(NAN));
  if (value >= 0 && value <= 0x1p53) return static_cast<std::int64_t>(value);
  return std::nullopt;
}

}  // namespace opscope
