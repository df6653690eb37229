// Matching concrete shapes against declared ones.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "opscope/model.h"

namespace opscope {

/// Throws, saying what was expected and found, unless `type` fits the declaration.
void check_fits(const TensorInfo& declared, const TensorType& type, std::string_view role);

/// The sizes that the names of dimensions stand for. Exporters put one name on unequal sizes, so a
/// name may have several.
class DimBindings {
 public:
  /// Gives a name its size outright, as --dim does.
  void set(const std::string& symbol, std::int64_t size) { stated_[symbol] = size; }

  /// Notes the size of each name in an input's declaration, from a shape that fits it.
  void bind(const TensorInfo& input, const Shape& shape);

  /// Works out each name that is the one unknown term of a formula whose size has been noted.
  void solve();

  /// The size of a dimension on this axis of its input, else -1. A name with several sizes has the
  /// one that it has on the same axis of other inputs.
  std::int64_t size_of(const Dim& dim, std::size_t axis) const;

  /// The names that a dimension of no known size is waiting for: its own, or some of its terms.
  std::vector<std::string> open_names(const std::string& symbol) const;

  /// Throws if inputs have the name, and none with the size that was set.
  void check_set(const std::string& symbol) const;

  /// By name: a sentence for each whose sizes differ, among themselves or from its formula's.
  std::map<std::string, std::string> disagreements() const;

 private:
  struct Use {
    std::int64_t size;
    std::size_t axis;
    std::string input;
  };

  /// NaN if there is none, or more than one.
  double size_of_name(const std::string& symbol) const;
  std::int64_t size_of_formula(const std::string& symbol) const;

  std::map<std::string, std::int64_t> stated_;
  std::map<std::string, std::vector<Use>> uses_;
};

}  // namespace opscope
