#include "formats/onnx/tensor.h"

#include <protozero/pbf_writer.hpp>

#include "formats/model_files.h"
#include "formats/onnx/protobuf.h"
#include "formats/tensor_formats.h"
#include "runtime/elements.h"
#include "runtime/layout.h"
#include "runtime/memory.h"

namespace opscope {
namespace {

enum TensorField : std::uint32_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUInt64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

struct TensorMessage {
  std::string name;
  Shape dims;
  int64_t data_type = 0;
  std::optional<std::string_view> raw;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  std::map<std::string, std::string> external;
  bool is_external = false;
};

TensorMessage parse(std::string_view bytes) {
  TensorMessage message;
  for (ProtoReader in(bytes); in.next();) {
    switch (in.field()) {
      case kDims: in.append_integers(message.dims); break;
      case kDataType: message.data_type = in.integer(); break;
      case kFloatData: in.append_floats(message.reals); break;
      case kDoubleData: in.append_doubles(message.reals); break;
      case kInt32Data:
      case kInt64Data:
      case kUInt64Data: in.append_integers(message.integers); break;
      case kName: message.name = in.text(); break;
      case kRawData: message.raw = in.bytes(); break;
      case kExternalData: message.external.insert(in.key_and_value()); break;
      case kDataLocation: message.is_external = in.integer() == 1; break;
      default: in.skip();
    }
  }
  return message;
}

Tensor from_typed_fields(const TensorMessage& message, const TensorType& type) {
  const DType dtype = type.dtype;
  const bool from_reals = dtype == DType::kFloat32 || dtype == DType::kFloat64;
  const std::size_t found = from_reals ? message.reals.size() : message.integers.size();
  const int64_t count = element_count(type.shape);
  if (found != static_cast<std::size_t>(count)) {
    throw invalid("expected {} for {}{}, found {}", count_of(count, "value"), dtype, type.shape,
                  found);
  }
  Tensor tensor(dtype, type.shape);
  if (count == 0) return tensor;
  if (from_reals) {
    convert_elements(DType::kFloat64, message.reals.data(), dtype, tensor.raw_data(), count);
  } else {  // Narrower floats are stored as their bits.
    const DType bits = is_float8(dtype) ? DType::kUInt8 : DType::kUInt16;
    convert_elements(DType::kInt64, message.integers.data(), is_float(dtype) ? bits : dtype,
                     tensor.raw_data(), count);
  }
  return tensor;
}

std::string without_elements(const std::string& name, const Tensor& tensor) {
  std::string message;
  protozero::pbf_writer out(message);
  for (const int64_t size : tensor.shape()) out.add_int64(kDims, size);
  out.add_int32(kDataType, onnx_code(tensor.dtype()));
  if (!name.empty()) out.add_string(kName, name);
  return message;
}

std::size_t parse_size(const std::string& key, const std::string& text) {
  if (const auto size = number_in<std::size_t>(text)) return *size;
  throw invalid("expected a number as the external data's {}, found '{}'", key, text);
}

}  // namespace

std::pair<std::string, Tensor> OnnxTensorReader::read(const Bytes& bytes) {
  const TensorMessage message = parse(bytes.view);
  try {
    const TensorType type{dtype_from_onnx(message.data_type), message.dims};
    const TensorType stored = stored_type(type);
    const Tensor elements =
        message.is_external
            ? tensor_in(external_bytes(message.external, byte_count(stored)), stored)
        : message.raw ? tensor_in(bytes.part(*message.raw), stored)
                      : from_typed_fields(message, stored);
    return {message.name, unpacked_nibbles(elements, type)};
  } catch (const Error& error) {
    throw error.within(message.name.empty() ? "a tensor" : strf("tensor '{}'", message.name));
  }
}

Bytes OnnxTensorReader::external_bytes(std::map<std::string, std::string> keys,
                                       std::size_t expected) {
  const std::string& location = keys["location"];
  const std::filesystem::path path = path_inside(options_.folder, location);
  const std::size_t offset = keys.contains("offset") ? parse_size("offset", keys["offset"]) : 0;
  // ONNX's own readers take a length of 0 as none given.
  std::size_t length = keys.contains("length") ? parse_size("length", keys["length"]) : 0;
  if (length == 0) length = expected;
  if (length == 0) return {};  // Some writers make no file for it.
  if (!files_.contains(location)) {
    files_[location] = map_file(path);
    if (options_.opened) options_.opened(location);
  }
  const Bytes& file = files_[location];
  if (offset > file.view.size() || length > file.view.size() - offset) {
    const std::optional<std::string> other = recognize_content(file.view);
    throw invalid("expected {} bytes at offset {} of '{}', found a file of {} bytes{}", length,
                  offset, path, file.view.size(), other ? ": " + *other : "");
  }
  return file.part(file.view.substr(offset, length));
}

TensorMap read_tensor_proto(const Bytes& content, const std::filesystem::path& folder) {
  return read_protobuf(kTensorFormats, [&] {
    if (parse(content.view).data_type == 0) throw protozero::invalid_tag_exception();
    return TensorMap{OnnxTensorReader({folder}).read(content)};
  });
}

std::string tensor_proto(const std::string& name, const Tensor& tensor) {
  std::string message = without_elements(name, tensor);
  const Tensor stored = packed_nibbles(tensor);
  protozero::pbf_writer(message).add_bytes(kRawData, static_cast<const char*>(stored.raw_data()),
                                           stored.byte_size());
  return message;
}

std::string ExternalData::add(const std::string& name, const Tensor& tensor) {
  constexpr std::size_t kAlignment = 64;  // So that a reader can use them where they are mapped.
  const std::size_t offset = (size_ + kAlignment - 1) / kAlignment * kAlignment;
  const Tensor stored = packed_nibbles(tensor);
  file_.write(std::string(offset - size_, '\0'));
  file_.write(bytes_of(stored));
  size_ = offset + stored.byte_size();
  std::string message = without_elements(name, tensor);
  protozero::pbf_writer out(message);
  for (const auto& [key, value] : {std::pair{"location", location_},
                                   {"offset", std::to_string(offset)},
                                   {"length", std::to_string(stored.byte_size())}}) {
    protozero::pbf_writer entry(out, kExternalData);
    entry.add_string(1, key);
    entry.add_string(2, value);
  }
  out.add_int32(kDataLocation, 1);
  return message;
}

void write_tensor_proto(OutputFile& file, const std::string& name, const Tensor& tensor) {
  if (tensor.byte_size() >= INT32_MAX) {
    throw invalid("expected a tensor under 2 GiB for a .pb file, found {}", tensor.type());
  }
  file.write(tensor_proto(name, tensor));
}

}  // namespace opscope
