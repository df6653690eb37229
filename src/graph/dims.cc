#include "graph/dims.h"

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

void DimBindings::bind(const std::string& symbol, std::int64_t size, const std::string& origin) {
  const auto& earlier = sizes_.try_emplace(symbol, size, origin).first->second;
  if (earlier.first != size) {
    throw invalid("dimension '{}': expected {} as in {}, found {} in {}", symbol, earlier.first,
                  earlier.second, size, origin);
  }
}

void DimBindings::bind(const TensorInfo& input, const Shape& shape) {
  if (!input.shape) return;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::string& symbol = (*input.shape)[i].symbol;
    if (!symbol.empty()) bind(symbol, shape[i], "input '" + input.name + "'");
  }
}

std::int64_t DimBindings::size_of(const Dim& dim) const {
  const auto bound = sizes_.find(dim.symbol);
  return bound == sizes_.end() ? dim.size : bound->second.first;
}

}  // namespace opscope
