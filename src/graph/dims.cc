#include "graph/dims.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "graph/dim_formula.h"
#include "runtime/errors.h"

namespace opscope {

void check_fits(const TensorInfo& declared, const TensorType& type, std::string_view role) {
  bool fits = declared.dtype == type.dtype;
  if (declared.shape) {
    const std::vector<Dim>& dims = *declared.shape;
    fits &= dims.size() == type.shape.size();
    for (std::size_t i = 0; fits && i < dims.size(); ++i) {
      fits = dims[i].size < 0 || dims[i].size == type.shape[i];
    }
  }
  if (!fits) {
    throw invalid("{} '{}': expected {}, found {}", role, declared.name, to_string(declared), type);
  }
}

void DimBindings::bind(const TensorInfo& input, const Shape& shape) {
  if (!input.shape || input.shape->size() != shape.size()) return;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::string& symbol = (*input.shape)[i].symbol;
    if (!symbol.empty()) uses_[symbol].push_back({shape[i], i, input.name});
  }
}

double DimBindings::size_of_name(const std::string& symbol) const {
  if (const auto stated = stated_.find(symbol); stated != stated_.end())
    return static_cast<double>(stated->second);
  const auto uses = uses_.find(symbol);
  if (uses == uses_.end()) return NAN;
  const std::int64_t size = uses->second[0].size;
  const auto agrees = [&](const Use& use) { return use.size == size; };
  return std::all_of(uses->second.begin(), uses->second.end(), agrees) ? static_cast<double>(size)
                                                                       : NAN;
}

std::int64_t DimBindings::size_of_formula(const std::string& symbol) const {
  const auto term = [&](const std::string& name) { return size_of_name(name); };
  return evaluate_formula(symbol, term).value_or(-1);
}

// The formula is taken for a straight line in its unknown, and the answer is then checked.
void DimBindings::solve() {
  std::vector<std::string> formulas = keys_of(uses_);
  for (const auto& entry : stated_) formulas.push_back(entry.first);
  std::erase_if(formulas, [](const std::string& symbol) { return terms_of(symbol).empty(); });
  for (bool progress = true; std::exchange(progress, false);) {
    for (const std::string& formula : formulas) {
      std::vector<std::string> open = terms_of(formula);
      std::erase_if(open, [&](const auto& name) { return !std::isnan(size_of_name(name)); });
      if (open.size() != 1 || uses_.contains(open[0])) continue;
      const auto size_at = [&](double unknown) {
        const auto term = [&](const std::string& name) {
          return name == open[0] ? unknown : size_of_name(name);
        };
        const std::optional<std::int64_t> size = evaluate_formula(formula, term);
        return size ? static_cast<double>(*size) : NAN;
      };
      const double wanted = size_of_name(formula);
      constexpr double kFar = 720720;  // Far enough out to be a size, and a multiple of 1 to 16.
      const double slope = (size_at(2 * kFar) - size_at(kFar)) / kFar;
      const double answer = std::round(kFar + (wanted - size_at(kFar)) / slope);
      if (!(answer >= 0 && answer <= 0x1p53) || size_at(answer) != wanted) continue;
      stated_[open[0]] = static_cast<std::int64_t>(answer);
      progress = true;
    }
  }
}

std::int64_t DimBindings::size_of(const Dim& dim, std::size_t axis) const {
  if (dim.size >= 0 || dim.symbol.empty()) return dim.size;
  if (const auto stated = stated_.find(dim.symbol); stated != stated_.end()) return stated->second;
  const auto uses = uses_.find(dim.symbol);
  if (uses == uses_.end()) return size_of_formula(dim.symbol);
  const bool has_one_size = !std::isnan(size_of_name(dim.symbol));
  std::set<std::int64_t> sizes;
  for (const Use& use : uses->second) {
    if (has_one_size || use.axis == axis) sizes.insert(use.size);
  }
  return sizes.size() == 1 ? *sizes.begin() : -1;
}

std::vector<std::string> DimBindings::open_names(const std::string& symbol) const {
  std::vector<std::string> open = terms_of(symbol);
  std::erase_if(open, [&](const std::string& name) { return !std::isnan(size_of_name(name)); });
  return open.empty() ? std::vector{symbol} : open;
}

void DimBindings::check_set(const std::string& symbol) const {
  const auto uses = uses_.find(symbol);
  if (uses == uses_.end()) return;
  const std::int64_t size = stated_.at(symbol);
  const auto agrees = [&](const Use& use) { return use.size == size; };
  if (std::any_of(uses->second.begin(), uses->second.end(), agrees)) return;
  throw invalid("dimension '{}': expected {} as in --dim, found {} in input '{}'", symbol, size,
                uses->second[0].size, uses->second[0].input);
}

std::map<std::string, std::string> DimBindings::disagreements() const {
  std::map<std::string, std::string> sentences;
  for (const auto& [symbol, uses] : uses_) {
    const Use& first = uses[0];
    const auto other = std::find_if(uses.begin(), uses.end(),
                                    [&](const Use& use) { return use.size != first.size; });
    const std::int64_t worked_out = size_of_formula(symbol);
    if (other == uses.end() && (worked_out < 0 || worked_out == first.size)) continue;
    sentences[symbol] =
        strf("dimension '{}' is {} in input '{}', and {}", symbol, first.size, first.input,
             other == uses.end() ? strf("{} by its terms", worked_out)
                                 : strf("{} in input '{}'", other->size, other->input));
  }
  return sentences;
}

}  // namespace opscope
