#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/errors.h"

namespace opscope {

/// Reads one protobuf message in place. Unlike protozero, it checks each field's wire type, and
/// takes repeated numbers both packed and unpacked.
class ProtoReader {
 public:
  explicit ProtoReader(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() { return reader_.next(); }
  std::uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::int64_t integer() {
    expect(Wire::varint);
    return reader_.get_int64();
  }

  float real() {
    expect(Wire::fixed32);
    return reader_.get_float();
  }

  std::string_view bytes() {
    expect(Wire::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  std::string text() { return std::string(bytes()); }

  void append_integers(std::vector<std::int64_t>& list) {
    if (!packed()) return list.push_back(integer());
    for (const std::int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }

  void append_floats(std::vector<double>& list) {
    if (!packed()) return list.push_back(real());
    for (const float value : reader_.get_packed_float()) list.push_back(value);
  }

  void append_doubles(std::vector<double>& list) {
    if (packed()) {
      for (const double value : reader_.get_packed_double()) list.push_back(value);
    } else {
      expect(Wire::fixed64);
      list.push_back(reader_.get_double());
    }
  }

  /// A StringStringEntryProto.
  std::pair<std::string, std::string> key_and_value() {
    std::pair<std::string, std::string> entry;
    for (ProtoReader in(bytes()); in.next();) {
      std::string& half = in.field() == 1 ? entry.first : entry.second;
      half = in.text();
    }
    return entry;
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool packed() const { return reader_.wire_type() == Wire::length_delimited; }

  void expect(Wire type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  }

  protozero::pbf_reader reader_;
};

/// Calls `read`, and turns protozero's exceptions into errors about `what`.
template <class Read>
auto read_protobuf(std::string_view what, const Read& read) {
  try {
    return read();
  } catch (const protozero::end_of_buffer_exception&) {
    throw invalid("expected {}, found a file that is truncated or of another kind", what);
  } catch (const protozero::exception&) {
    throw invalid("expected {}, found a file that is damaged or of another kind", what);
  }
}

}  // namespace opscope
