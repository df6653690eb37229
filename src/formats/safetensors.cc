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
  return strf("{}{}", is_float(dtype) ? 'F' : is_signed(dtype) ? 'I' : 'U', 8 * size_of(dtype));
}

DType parse_type_code(const std::string& code) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (type_code(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  }
  throw unsupported("expected bool, integers or 16 to 64-bit floats, found dtype '{}'", code);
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
    tensors[entry.key()] = within(strf("tensor '{}'", entry.key()),
                                  [&] { return read_entry(JsonField(*entry), data); });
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
