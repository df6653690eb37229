#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <string_view>
#include <vector>

#include "runtime/errors.h"

namespace opscope::tflite {

/// A table of a FlatBuffer, whose fields go by their positions. The library's verifier checks each
/// as it is read, so no schema is compiled. A missing table has only defaults.
class FlatTable {
 public:
  FlatTable(const flatbuffers::Table* table, flatbuffers::Verifier& verifier)
      : table_(table), verifier_(&verifier) {
    if (table) check(table->VerifyTableStart(verifier) && verifier.EndTable());
  }

  explicit operator bool() const { return table_ != nullptr; }

  template <class T>
  T scalar(int field, T fallback = 0) const {
    if (!table_) return fallback;
    check(table_->VerifyField<T>(*verifier_, offset(field), sizeof(T)));
    return table_->GetField<T>(offset(field), fallback);
  }

  /// The elements of a vector or a string, in place and in any alignment.
  template <class T = char>
  std::string_view bytes(int field) const {
    const auto* vector = pointer<flatbuffers::Vector<std::uint8_t>>(field);
    if (!vector) return {};
    check(
        verifier_->VerifyVectorOrString(reinterpret_cast<const std::uint8_t*>(vector), sizeof(T)));
    return {reinterpret_cast<const char*>(vector->Data()), vector->size() * sizeof(T)};
  }

  template <class T>
  std::vector<T> numbers(int field) const {
    const std::string_view all = bytes<T>(field);
    std::vector<T> values(all.size() / sizeof(T));
    if (!all.empty()) std::memcpy(values.data(), all.data(), all.size());
    return values;
  }

  FlatTable table(int field) const { return {pointer<flatbuffers::Table>(field), *verifier_}; }

  std::vector<FlatTable> tables(int field) const {
    const std::string_view offsets = bytes<flatbuffers::uoffset_t>(field);
    std::vector<FlatTable> all;
    for (std::size_t at = 0; at < offsets.size(); at += sizeof(flatbuffers::uoffset_t)) {
      const auto* from = reinterpret_cast<const std::uint8_t*>(offsets.data() + at);
      const flatbuffers::uoffset_t ahead = verifier_->VerifyOffset(from, 0);
      check(ahead != 0);
      all.emplace_back(reinterpret_cast<const flatbuffers::Table*>(from + ahead), *verifier_);
    }
    return all;
  }

  static void check(bool is_sound) {
    if (!is_sound)
      throw invalid("expected a .tflite model, found a file that is truncated or damaged");
  }

  static flatbuffers::voffset_t offset(int field) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
  }

 private:
  template <class T>
  const T* pointer(int field) const {
    if (!table_) return nullptr;
    check(table_->VerifyOffset(*verifier_, offset(field)));
    return table_->GetPointer<const T*>(offset(field));
  }

  const flatbuffers::Table* table_;
  flatbuffers::Verifier* verifier_;
};

}  // namespace opscope::tflite
