#pragma once

#include "formats/tflite/flat_table.h"
#include "formats/tflite/schema.h"
#include "graph/graph.h"
#include "runtime/files.h"

namespace opscope::tflite {

/// Throws for an index that the file has got wrong.
template <class T>
const T& one_of(const std::vector<T>& all, int64_t index, std::string_view what) {
  if (index < 0 || index >= std::ssize(all))
    throw invalid("expected one of {}, found the index {}", count_of(all.size(), what), index);
  return all[index];
}

/// The tensors of a subgraph, under names that are unique.
class Tensors {
 public:
  Tensors(const FlatTable& subgraph, const std::vector<FlatTable>& buffers, const Bytes& content,
          const std::string& prefix = "");

  const FlatTable& at(int index) const { return one_of(tables_, index, "tensor"); }
  const std::string& name(int index) const { return one_of(names_, index, "tensor"); }
  const std::vector<std::string>& names() const { return names_; }

  /// A complex64 is held as the uint64 of its bits.
  Declaration declare(int index) const;
  bool is_complex(int index) const;
  Shape shape(int index) const;

  FlatTable quantization(int index) const { return at(index).table(TensorField::kQuantization); }
  double scale(int index) const { return first<float>(index, QuantizationField::kScales); }
  int64_t zero(int index) const { return first<int64_t>(index, QuantizationField::kZeroPoints); }

  /// Undefined unless the file has its elements. A sparse one is made dense.
  Tensor stored(int index) const;

 private:
  template <class T>
  T first(int index, int field) const {
    const std::string_view all = index < 0 ? "" : quantization(index).bytes<T>(field);
    T value = 0;
    all.copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::vector<FlatTable> tables_;
  const std::vector<FlatTable>& buffers_;
  const Bytes& content_;
  std::vector<std::string> names_;
};

}  // namespace opscope::tflite
