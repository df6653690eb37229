// The field numbers are those of onnx.proto.
#include "formats/onnx/types.h"

#include <cstring>

#include "formats/onnx/protobuf.h"
#include "graph/sequences.h"
#include "runtime/elements.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

void set_element_type(int64_t code, Declaration& into) {
  for (int i = 0; i < kStoredDTypeCount; ++i) {
    if (onnx_code(static_cast<DType>(i)) != code) continue;
    into.dtype = static_cast<DType>(i);
    return;
  }
  static const std::map<int64_t, const char*> names{
      {8, "string"},      {14, "complex64"}, {15, "complex128"}, {23, "float4e2m1"},
      {24, "float8e8m0"}, {25, "uint2"},     {26, "int2"}};
  into.foreign_type = names.contains(code) ? names.at(code) : strf("onnx_type_{}", code);
}

std::string name_of_type(const Declaration& declared) {
  return declared.foreign_type.empty() ? type_name(declared.kind, to_string(declared.dtype))
                                       : declared.foreign_type;
}

std::vector<Dim> read_shape(std::string_view bytes) {
  std::vector<Dim> dims;
  for (ProtoReader shape(bytes); shape.next();) {
    Dim& dim = dims.emplace_back();
    for (ProtoReader in(shape.bytes()); in.next();) {
      switch (in.field()) {
        case 1: dim.size = std::max<int64_t>(in.integer(), -1); break;
        case 2: dim.symbol = in.text(); break;
        default: in.skip();
      }
    }
    if (dim.symbol == "?") dim.symbol.clear();  // Some converters' word for "unknown".
  }
  return dims;
}

bool read_tensor_type(std::string_view bytes, Declaration& into) {
  int64_t code = 0;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: code = in.integer(); break;
      case 2: into.shape = read_shape(in.bytes()); break;
      default: in.skip();
    }
  }
  if (code != 0) set_element_type(code, into);
  return code != 0;
}

bool read_type_at(std::string_view bytes, Declaration& into, int depth);

/// A sequence's or an optional's.
bool read_container_type(std::string_view bytes, ValueKind container, Declaration& into,
                         int depth) {
  bool typed = false;
  for (ProtoReader in(bytes); in.next();) {
    if (in.field() == 1) {
      typed = read_type_at(in.bytes(), into, depth + 1);
    } else {
      in.skip();
    }
  }
  if (!into.foreign_type.empty() || into.kind.optional ||
      (into.kind.sequence && container.sequence))
    into.foreign_type = type_name(container, name_of_type(into));
  into.kind = {into.kind.sequence || container.sequence, container.optional};
  return typed;
}

std::string map_type_name(std::string_view bytes, int depth) {
  Declaration key;
  Declaration value;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: set_element_type(in.integer(), key); break;
      case 2: read_type_at(in.bytes(), value, depth + 1); break;
      default: in.skip();
    }
  }
  return strf("map({},{})", name_of_type(key), name_of_type(value));
}

bool read_type_at(std::string_view bytes, Declaration& into, int depth) {
  check_nesting(depth / 4);  // A type's levels are small, and even a low limit must let some by.
  bool typed = false;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1:
      case 8: typed = read_tensor_type(in.bytes(), into); break;  // A sparse tensor is made dense.
      case 4: typed = read_container_type(in.bytes(), {.sequence = true}, into, depth); break;
      case 5: into.foreign_type = map_type_name(in.bytes(), depth); break;
      case 7:
        into.foreign_type = "opaque";
        in.skip();
        break;
      case 9: typed = read_container_type(in.bytes(), {.optional = true}, into, depth); break;
      default: in.skip();
    }
  }
  return typed || !into.foreign_type.empty();
}

struct SparseParts {
  std::string_view values;
  std::string_view indices;
  Shape shape;
};

SparseParts sparse_parts(std::string_view bytes) {
  SparseParts parts{bytes.substr(0, 0), bytes.substr(0, 0), {}};
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: parts.values = in.bytes(); break;
      case 2: parts.indices = in.bytes(); break;
      case 3: in.append_integers(parts.shape); break;
      default: in.skip();
    }
  }
  return parts;
}

/// The indices are flat, or else a row of coordinates for each value.
Tensor scattered(const Tensor& values, const Tensor& indices, const Shape& shape) {
  Tensor dense(values.dtype(), shape);
  const Shape bounds = indices.shape().size() == 1 ? Shape{dense.size()} : shape;
  if (is_float(indices.dtype()) || indices.size() != values.size() * std::ssize(bounds)) {
    throw invalid("expected an index for each of {} in a sparse tensor of shape {}, found {}",
                  count_of(values.size(), "value"), shape, indices.type());
  }
  const std::size_t size = size_of(values.dtype());
  int64_t next = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t place = 0;
    for (const int64_t bound : bounds) {
      const auto index = load_element<int64_t>(indices.dtype(), indices.raw_data(), next++);
      if (index < 0 || index >= bound)
        throw invalid("index {} is out of range for a sparse tensor of shape {}", index, shape);
      place = place * bound + index;
    }
    std::memcpy(static_cast<std::byte*>(dense.raw_data()) + place * size,
                static_cast<const std::byte*>(values.raw_data()) + i * size, size);
  }
  return dense;
}

}  // namespace

bool read_onnx_type(std::string_view bytes, Declaration& into) {
  return read_type_at(bytes, into, 0);
}

std::optional<Declaration> foreign_tensor(std::string_view bytes, bool sparse) {
  const SparseParts parts = sparse ? sparse_parts(bytes) : SparseParts{bytes, {}, {}};
  Declaration declared;
  Shape shape;
  int64_t code = 0;
  for (ProtoReader in(parts.values); in.next();) {
    switch (in.field()) {
      case 1: in.append_integers(shape); break;
      case 2: code = in.integer(); break;
      case 8: declared.name = in.text(); break;
      default: in.skip();
    }
  }
  if (code != 0) set_element_type(code, declared);
  if (declared.foreign_type.empty()) return std::nullopt;
  std::vector<Dim>& dims = declared.shape.emplace();
  for (const int64_t size : sparse ? parts.shape : shape) dims.push_back({size});
  return declared;
}

std::pair<std::string, Tensor> read_sparse_tensor(const Bytes& message, OnnxTensorReader& reader) {
  const SparseParts parts = sparse_parts(message.view);
  std::pair<std::string, Tensor> named = reader.read(message.part(parts.values));
  within(named.first.empty() ? "a tensor" : strf("tensor '{}'", named.first), [&] {
    named.second =
        scattered(named.second, reader.read(message.part(parts.indices)).second, parts.shape);
  });
  return named;
}

}  // namespace opscope
