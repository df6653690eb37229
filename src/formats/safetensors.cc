// safetensors: the header's length in 8 bytes, a JSON header, then the elements.
#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "formats/json/field.h"
#include "formats/tensor_formats.h"
#include "runtime/dtype.h"
#include "runtime/errors.h"
#include "runtime/layout.h"

namespace opscope {
namespace {

constexpr std::size_t kLengthBytes = 8;

std::string type_code(DType dtype) {
  if (dtype == DType::kBool) return "BOOL";
  if (dtype == DType::kBFloat16) return "BF16";
  if (is_float8(dtype)) {
    constexpr std::array kCodes{"F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ"};
    return kCodes.at(static_cast<int>(dtype) - static_cast<int>(DType::kFloat8E4M3FN));
  }
  return strf("{}{}", is_float(dtype) ? 'F' : is_signed(dtype) ? 'I' : 'U', 8 * size_of(dtype));
}

DType parse_type_code(const std::string& code) {
  for (int i = 0; i < kStoredDTypeCount; ++i) {
    if (type_code(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  }
  throw unsupported("expected bool, integers or floats of 8 to 64 bits, found dtype '{}'", code);
}

/// The format has no 4-bit integers, so they are stored as bytes, with their dtype under this key
/// of the metadata.
std::string dtype_key(const std::string& name) { return "opscope.dtype." + name; }

Tensor with_own_dtype(const Tensor& stored, const std::string& name, const JsonField& header) {
  const std::optional<JsonField> metadata = header.find("__metadata__");
  const std::optional<JsonField> dtype = metadata ? metadata->find(dtype_key(name)) : std::nullopt;
  return dtype ? stored.cast(parse_dtype(dtype->text())) : stored;
}

Tensor read_entry(const JsonField& entry, const Bytes& data) {
  const std::vector<int64_t> range = entry.at("data_offsets").integers();
  if (range.size() != 2 || range[0] < 0 || range[0] > range[1] ||
      range[1] > std::ssize(data.view)) {
    throw invalid("expected a range within the file's {} bytes of data, found {}; is it truncated?",
                  data.view.size(), range);
  }
  return tensor_in(data.part(data.view.substr(range[0], range[1] - range[0])),
                   {parse_type_code(entry.at("dtype").text()), entry.at("shape").integers()});
}

}  // namespace

TensorMap read_safetensors(const Bytes& content) {
  std::uint64_t length = 0;
  std::memcpy(&length, content.view.data(), kLengthBytes);
  if (length > content.view.size() - kLengthBytes) {
    throw invalid("expected a header of {} bytes, found a file of {}", length, content.view.size());
  }
  const Json header =
      within("header", [&] { return parse_json(content.view.substr(kLengthBytes, length)); });
  const Bytes data = content.part(content.view.substr(kLengthBytes + length));
  TensorMap tensors;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == "__metadata__") continue;
    tensors[entry.key()] = within(strf("tensor '{}'", entry.key()), [&] {
      return with_own_dtype(read_entry(JsonField(*entry), data), entry.key(), JsonField(header));
    });
  }
  return tensors;
}

void write_safetensors(OutputFile& file, const TensorMap& tensors,
                       const std::map<std::string, std::string>& metadata) {
  // The format allows no gaps, so the widest elements go first to keep every tensor aligned.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(), [](const auto& a, const auto& b) {
    return size_of(a.second.dtype()) > size_of(b.second.dtype());
  });
  Json entries = Json::object();
  if (!metadata.empty()) entries["__metadata__"] = metadata;
  std::size_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == "__metadata__") throw invalid("safetensors cannot hold a tensor named '{}'", name);
    entries[name] = {{"dtype", type_code(tensor.dtype())},
                     {"shape", tensor.shape()},
                     {"data_offsets", {offset, offset + tensor.byte_size()}}};
    if (is_nibble(tensor.dtype()))
      entries["__metadata__"][dtype_key(name)] = to_string(tensor.dtype());
    offset += tensor.byte_size();
  }
  std::string header = std::string(kLengthBytes, '\0') +
                       entries.dump(-1, ' ', false, Json::error_handler_t::replace);
  header.resize(round_up(std::ssize(header), 64), ' ');
  const std::uint64_t length = header.size() - kLengthBytes;
  std::memcpy(header.data(), &length, kLengthBytes);
  file.write(header);
  for (const auto& entry : ordered) {
    const Tensor& tensor = entry.second;
    file.write(bytes_of(tensor));
    release_pages(tensor.owner(), tensor.raw_data(), tensor.byte_size());
  }
}

}  // namespace opscope
