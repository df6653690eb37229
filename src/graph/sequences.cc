#include "graph/sequences.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "runtime/dtype.h"
#include "runtime/errors.h"
#include "runtime/memory.h"

namespace opscope {
namespace {

Tensor padded_table(int64_t rows, int64_t width) {
  Tensor table = uninitialized({DType::kInt64, {rows, width}});
  std::fill_n(static_cast<int64_t*>(table.raw_data()), table.size(), -1);
  return table;
}

std::byte* element_at(const Tensor& tensor, int64_t index) {
  return static_cast<std::byte*>(tensor.raw_data()) + index * size_of(tensor.dtype());
}

std::span<int64_t> table_row(const Tensor& table, int64_t row) {
  const int64_t width = table.shape()[1];
  return {static_cast<int64_t*>(table.raw_data()) + row * width, static_cast<std::size_t>(width)};
}

/// The deleter of memory with room to grow. All the tensors in it begin at its start.
struct GrowingMemory {
  Memory memory;
  std::size_t capacity;
  std::unique_ptr<std::atomic<std::size_t>> used;

  void operator()(const void*) const {}
};

/// A longer tensor that begins as `start` does, and whose other elements are still to be written.
/// It takes the room after `start` if there is some that no other has taken, so that a loop which
/// appends to a sequence does not copy it on every trip.
Tensor extended(const Tensor& start, const Shape& shape) {
  const std::size_t bytes = byte_count({start.dtype(), shape});
  std::size_t kept = start.byte_size();
  if (const auto* room = std::get_deleter<GrowingMemory>(start.owner());
      room && room->memory.get() == start.raw_data() && bytes <= room->capacity &&
      room->used->compare_exchange_strong(kept, bytes))
    return Tensor::borrow(start.dtype(), shape, start.raw_data(), start.owner());
  const std::size_t capacity = bytes + bytes / 2;
  const Memory memory = allocate(capacity);
  std::memcpy(memory.get(), start.raw_data(), start.byte_size());
  GrowingMemory room{memory, capacity, std::make_unique<std::atomic<std::size_t>>(bytes)};
  return Tensor::borrow(start.dtype(), shape, memory.get(), {memory.get(), std::move(room)});
}

}  // namespace

std::string shapes_name(const std::string& sequence) {
  return sequence.empty() ? "" : sequence + "#shapes";
}

const Shape& absent_shape() {
  static const Shape shape(8, 0);
  return shape;
}

std::vector<TensorInfo> tensors_of(const TensorInfo& info, ValueKind kind) {
  if (!kind.sequence) return {info};
  return {{info.name, info.dtype, std::vector<Dim>(1)},
          {shapes_name(info.name), DType::kInt64, std::vector<Dim>(2)}};
}

std::string type_name(ValueKind kind, std::string element) {
  if (kind.sequence) element = "sequence(" + element + ")";
  return kind.optional ? "optional(" + element + ")" : element;
}

std::pair<ValueKind, DType> parse_type(std::string_view text) {
  const auto unwrap = [&](std::string_view opening) {
    if (!text.starts_with(opening) || !text.ends_with(')')) return false;
    text = text.substr(opening.size(), text.size() - opening.size() - 1);
    return true;
  };
  ValueKind kind;
  kind.optional = unwrap("optional(");
  kind.sequence = unwrap("sequence(");
  return {kind, parse_dtype(text)};
}

Sequence::Sequence(Tensor elements, Tensor shapes)
    : elements_(std::move(elements)), shapes_(std::move(shapes)) {
  if (elements_.shape() == absent_shape())
    throw invalid("expected a sequence, found an empty optional");
  const auto misfit = [&] {
    return invalid(
        "expected a sequence's elements and a table of its shapes, found {} and {}, "
        "which do not fit together",
        elements_.type(), shapes_.type());
  };
  if (elements_.shape().size() != 1 || shapes_.shape().size() != 2 ||
      shapes_.dtype() != DType::kInt64 ||
      (shapes_.size() == 0 && shapes_.shape()[0] != elements_.size()))
    throw misfit();
  if (!is_aligned(shapes_.raw_data(), DType::kInt64)) shapes_ = shapes_.clone();
  const int64_t rows = shapes_.shape()[0];
  const int64_t width = shapes_.shape()[1];
  const int64_t total = elements_.size();
  const auto* row = static_cast<const int64_t*>(shapes_.raw_data());
  starts_.resize(rows + 1);
  for (int64_t i = 0; i < rows; ++i, row += width) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < width && row[axis] >= 0; ++axis) {
      if (__builtin_mul_overflow(count, row[axis], &count)) throw misfit();
    }
    if (count > total - starts_[i]) throw misfit();
    starts_[i + 1] = starts_[i] + count;
  }
  if (starts_.back() != total) throw misfit();
}

Sequence Sequence::of(DType dtype, const std::vector<Tensor>& tensors) {
  int64_t total = 0;
  int64_t width = 0;
  for (const Tensor& tensor : tensors) {
    total += tensor.size();
    width = std::max<int64_t>(width, std::ssize(tensor.shape()));
  }
  const Tensor elements = uninitialized({dtype, {total}});
  const Tensor shapes = padded_table(std::ssize(tensors), width);
  int64_t start = 0;
  int64_t row = 0;
  for (const Tensor& tensor : tensors) {
    std::memcpy(element_at(elements, start), tensor.raw_data(), tensor.byte_size());
    std::copy(tensor.shape().begin(), tensor.shape().end(), table_row(shapes, row++).begin());
    start += tensor.size();
  }
  return {elements, shapes};
}

Tensor Sequence::operator[](int64_t index) const {
  const std::span<int64_t> row = table_row(shapes_, index);
  const auto end = std::find_if(row.begin(), row.end(), [](int64_t size) { return size < 0; });
  return Tensor::borrow(elements_.dtype(), {row.begin(), end},
                        element_at(elements_, starts_[index]), elements_.owner());
}

Sequence Sequence::spliced(int64_t first, int64_t end, const Sequence& other) const {
  const int64_t total = elements_.size() - (starts_[end] - starts_[first]) + other.elements_.size();
  const int64_t width = std::max(shapes_.shape()[1], other.shapes_.shape()[1]);
  const int64_t rows = size() - (end - first) + other.size();
  const bool grows = first == size() && width == shapes_.shape()[1];
  const Tensor elements =
      grows ? extended(elements_, {total}) : uninitialized({elements_.dtype(), {total}});
  const Tensor shapes = grows ? extended(shapes_, {rows, width}) : padded_table(rows, width);
  int64_t start = grows ? elements_.size() : 0;
  int64_t row = grows ? size() : 0;
  std::fill_n(table_row(shapes, row).data(), grows ? other.size() * width : 0, -1);
  const auto append = [&](const Sequence& source, int64_t from, int64_t to) {
    const int64_t count = source.starts_[to] - source.starts_[from];
    std::memcpy(element_at(elements, start), element_at(source.elements_, source.starts_[from]),
                count * size_of(elements.dtype()));
    start += count;
    // Rows of one width go in one piece.
    const int64_t their_width = source.shapes_.shape()[1];
    const int64_t run = their_width == width ? to - from : 1;
    for (int64_t i = from; i < to; i += run, row += run) {
      std::copy_n(table_row(source.shapes_, i).data(), run * their_width,
                  table_row(shapes, row).data());
    }
  };
  if (!grows) append(*this, 0, first);
  append(other, 0, other.size());
  append(*this, end, size());
  return {elements, shapes};
}

std::vector<std::pair<std::string, Tensor>> with_sequences_unpacked(
    const std::vector<std::pair<std::string, Tensor>>& tensors) {
  std::vector<std::pair<std::string, Tensor>> result;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, tensor] = tensors[i];
    const bool is_sequence = i + 1 < tensors.size() && tensors[i + 1].first == shapes_name(name);
    const Tensor shapes = is_sequence ? tensors[++i].second : Tensor();
    if (!is_sequence || shapes.shape().empty() || shapes.shape()[0] == 0) {
      result.emplace_back(name, tensor);
      continue;
    }
    const Sequence sequence(tensor, shapes);
    for (int64_t at = 0; at < sequence.size(); ++at)
      result.emplace_back(strf("{}.{}", name, at), sequence[at]);
  }
  return result;
}

}  // namespace opscope
