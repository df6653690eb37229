#include "formats/tflite/tensors.h"

#include <algorithm>

#include "formats/tensor_formats.h"
#include "runtime/layout.h"

namespace opscope::tflite {
namespace {

/// Its values lie in the order of nested levels, each an axis or a block's axis. A level is dense,
/// or lists its indices for each position in those above it.
class SparseTensor {
 public:
  SparseTensor(const FlatTable& sparsity, const TensorType& type, std::string_view values)
      : dense_(type.dtype, type.shape), values_(values) {
    const auto order = sparsity.numbers<std::int32_t>(SparsityField::kOrder);
    const auto blocked = sparsity.numbers<std::int32_t>(SparsityField::kBlockedAxes);
    const std::vector<FlatTable> tables = sparsity.tables(SparsityField::kLevels);
    constexpr std::size_t kMostLevels = 16;
    FlatTable::check(order.size() == type.shape.size() + blocked.size() &&
                     tables.size() == order.size() && order.size() <= kMostLevels);
    Shape sizes = type.shape;
    Strides strides = row_major(sizes);
    for (const int axis : blocked) {
      const FlatTable& level =
          one_of(tables, std::ranges::find(order, std::ssize(sizes)) - order.begin(), "level");
      const int64_t block = level.scalar<std::int32_t>(LevelField::kSize);
      FlatTable::check(block > 0 && block <= one_of(sizes, axis, "dimension"));
      sizes[axis] /= block;
      sizes.push_back(block);
      strides.push_back(strides[axis]);
      strides[axis] *= block;
    }
    for (std::size_t i = 0; i < order.size(); ++i) {
      FlatTable::check(std::ranges::count(order, order[i]) == 1);
      levels_.push_back({one_of(sizes, order[i], "dimension"), strides[order[i]],
                         tables[i].scalar<std::uint8_t>(LevelField::kIsListed) != 0,
                         indices(tables[i], LevelField::kStartsType),
                         indices(tables[i], LevelField::kIndicesType)});
    }
    if (dense_.size() > 0) fill(0, 0, 0);
  }

  const Tensor& dense() const { return dense_; }

 private:
  struct Level {
    int64_t size;
    int64_t stride;
    bool is_listed;
    Ints starts;
    Ints indices;
  };

  static Ints indices(const FlatTable& level, int type_field) {
    const FlatTable list = level.table(type_field + 1);
    const auto widened = [](const auto& values) { return Ints(values.begin(), values.end()); };
    const auto type = level.scalar<std::uint8_t>(type_field);
    return type == 1   ? widened(list.numbers<std::int32_t>(0))
           : type == 2 ? widened(list.numbers<std::uint16_t>(0))
                       : widened(list.numbers<std::uint8_t>(0));
  }

  void fill(std::size_t depth, int64_t position, int64_t at) {
    if (depth == levels_.size()) {
      const std::size_t size = size_of(dense_.dtype());
      FlatTable::check((position + 1) * size <= values_.size());
      std::memcpy(static_cast<char*>(dense_.raw_data()) + at * size, &values_[position * size],
                  size);
      return;
    }
    const Level& level = levels_[depth];
    const int64_t begin =
        level.is_listed ? one_of(level.starts, position, "segment") : position * level.size;
    const int64_t end =
        level.is_listed ? one_of(level.starts, position + 1, "segment") : begin + level.size;
    FlatTable::check(end - begin <= level.size && begin <= INT32_MAX);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t index =
          level.is_listed ? one_of(level.indices, i, "sparse position") : i - begin;
      FlatTable::check(index >= 0 && index < level.size);
      fill(depth + 1, i, at + index * level.stride);
    }
  }

  Tensor dense_;
  std::string_view values_;
  std::vector<Level> levels_;
};

}  // namespace

Tensors::Tensors(const FlatTable& subgraph, const std::vector<FlatTable>& buffers,
                 const Bytes& content, const std::string& prefix)
    : tables_(subgraph.tables(SubgraphField::kTensors)), buffers_(buffers), content_(content) {
  std::vector<Node> named;
  named.reserve(tables_.size());
  for (const FlatTable& tensor : tables_)
    named.push_back({.name = std::string(tensor.bytes(TensorField::kName)), .op = "tensor"});
  names_ = unique_node_names(named);
  for (std::string& name : names_) name.insert(0, prefix);
}

bool Tensors::is_complex(int index) const {
  return index >= 0 && at(index).scalar<std::uint8_t>(TensorField::kType) == kComplexKind;
}

Declaration Tensors::declare(int index) const {
  const auto kind = at(index).scalar<std::uint8_t>(TensorField::kType);
  Declaration declared{{name(index)}, {}};
  if (kind == kComplexKind || (kind < kTensorKinds.size() && kTensorKinds[kind].dtype)) {
    declared.dtype = kTensorKinds[kind].dtype.value_or(DType::kUInt64);
  } else {
    declared.foreign_type =
        kind < kTensorKinds.size() ? kTensorKinds[kind].name : strf("number {}", kind);
  }
  return declared;
}

Shape Tensors::shape(int index) const {
  const std::vector<std::int32_t> sizes = at(index).numbers<std::int32_t>(TensorField::kShape);
  const Shape shape(sizes.begin(), sizes.end());
  within(strf("tensor '{}'", name(index)), [&] { element_count(shape); });
  return shape;
}

Tensor Tensors::stored(int index) const {
  if (at(index).scalar<std::uint32_t>(TensorField::kExternal) != 0)
    throw unsupported("expected weights in the file, found them in another");
  const auto number = at(index).scalar<std::uint32_t>(TensorField::kBuffer);
  if (number == 0) return {};
  const FlatTable& buffer = one_of(buffers_, number, "buffer");
  std::string_view bytes = buffer.bytes(BufferField::kData);
  if (const auto offset = buffer.scalar<std::uint64_t>(BufferField::kOffset); offset > 1) {
    const auto size = buffer.scalar<std::uint64_t>(BufferField::kSize);
    FlatTable::check(offset <= content_.view.size() && size <= content_.view.size() - offset);
    bytes = content_.view.substr(offset, size);
  }
  const FlatTable sparsity = at(index).table(TensorField::kSparsity);
  if (bytes.empty() && !sparsity) return {};
  const TensorType type{declare(index).dtype, shape(index)};
  if (sparsity) return SparseTensor(sparsity, type, bytes).dense();
  const TensorType held = stored_type(type);
  if (bytes.size() < byte_count(held))
    throw invalid("expected {} bytes for {}, found {}", byte_count(held), type, bytes.size());
  return unpacked_nibbles(tensor_in(content_.part(bytes.substr(0, byte_count(held))), held), type);
}

}  // namespace opscope::tflite
