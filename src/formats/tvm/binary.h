// TVM's binary encoding: little-endian, unpadded, with a 64-bit count before each string and list.
#pragma once

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "opscope/tensor.h"
#include "runtime/errors.h"
#include "runtime/files.h"

namespace opscope {

/// DLPack's DLDataType as TVM uses it, where a boolean is an unsigned integer of one bit.
struct TvmType {
  std::uint8_t code = 0;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;

  static TvmType of(DType dtype);
  DType dtype() const;

  bool operator==(const TvmType&) const = default;
};

class TvmReader {
 public:
  explicit TvmReader(Bytes content) : content_(std::move(content)), rest_(content_.view) {}

  std::string_view bytes(std::uint64_t count) {
    if (count > rest_.size()) {
      throw invalid("expected {} more bytes at offset {}, found {}; is it truncated?", count,
                    content_.view.size() - rest_.size(), rest_.size());
    }
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class T = std::uint64_t>
  T number() {
    T value{};
    bytes(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::string_view text() { return bytes(number()); }

  /// Each item takes some bytes, so a false count runs out of them before it costs any memory.
  template <class Read>
  auto list(const Read& read) {
    std::vector<decltype(read())> items;
    for (std::uint64_t count = number(); count > 0; --count) items.push_back(read());
    return items;
  }

  std::vector<std::string> texts() {
    return list([this] { return std::string(text()); });
  }

  /// In place, so possibly misaligned.
  Tensor tensor();

  /// A record for each name.
  TensorMap tensors(const std::vector<std::string>& names);

  bool done() const { return rest_.empty(); }

 private:
  Bytes content_;
  std::string_view rest_;
};

}  // namespace opscope
