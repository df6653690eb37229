// Matching concrete shapes against declared ones.
#pragma once

#include <map>
#include <string>

#include "opscope/model.h"

namespace opscope {

/// Throws, saying what was expected and found, unless `type` fits the declaration.
void check_fits(const TensorInfo& declared, const TensorType& type, std::string_view role);

/// The sizes that symbolic dimensions have been given, and by what.
class DimBindings {
 public:
  /// Throws if the symbol already has another size.
  void bind(const std::string& symbol, std::int64_t size, const std::string& origin);

  /// Binds each symbol of an input's declaration from a shape that fits it.
  void bind(const TensorInfo& input, const Shape& shape);

  /// The dimension's fixed or bound size, else -1.
  std::int64_t size_of(const Dim& dim) const;

 private:
  std::map<std::string, std::pair<std::int64_t, std::string>> sizes_;
};

}  // namespace opscope
