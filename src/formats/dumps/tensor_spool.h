#pragma once

#include <filesystem>
#include <map>

#include "opscope/tensor.h"

namespace opscope {

/// Makes one file of many tensors without holding them in memory: they wait in a file with no name.
class TensorSpool {
 public:
  explicit TensorSpool(std::filesystem::path path);
  TensorSpool(const TensorSpool&) = delete;
  TensorSpool& operator=(const TensorSpool&) = delete;
  ~TensorSpool();

  /// A name that is taken gets an apostrophe.
  void add(std::string name, const Tensor& tensor);
  void finish();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::size_t bytes_ = 0;
  std::map<std::string, std::pair<TensorType, std::size_t>> places_;
};

}  // namespace opscope
