// TVM's .params, and the tensor records in it.
#include "formats/json/text.h"
#include "formats/tensor_formats.h"
#include "formats/tvm/binary.h"
#include "runtime/dtype.h"

namespace opscope {
namespace {

constexpr std::uint64_t kFileMagic = 0xF7E58D4F05049CB7;
constexpr std::uint64_t kTensorMagic = 0xDD5E40F096B4A13F;
constexpr std::int32_t kCpu = 1;

template <class... Numbers>
std::string encode(const Numbers&... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
  return bytes;
}

}  // namespace

TvmType TvmType::of(DType dtype) {
  if (is_float8(dtype))
    throw unsupported("expected a dtype that TVM's files hold, found {}", dtype);
  if (dtype == DType::kBool) return {1, 1};
  const int code = dtype == DType::kBFloat16 ? 4 : is_float(dtype) ? 2 : is_unsigned(dtype) ? 1 : 0;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype))};
}

DType TvmType::dtype() const {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (of(static_cast<DType>(i)) == *this) return static_cast<DType>(i);
  }
  throw unsupported(
      "expected bool, integers or 16 to 64-bit floats, found type code {} with {} bits and {} "
      "lanes",
      code, bits, lanes);
}

Tensor TvmReader::tensor() {
  if (number() != kTensorMagic)
    throw invalid("expected a tensor record, found something else; is it damaged?");
  number();
  if (const auto device = number<std::int32_t>(); device != kCpu)
    throw invalid("expected a CPU tensor, found device type {}", device);
  number<std::int32_t>();
  const auto rank = number<std::int32_t>();
  if (rank < 0) throw invalid("expected a rank, found {}", rank);
  TensorType type{number<TvmType>().dtype()};
  for (int axis = 0; axis < rank; ++axis) type.shape.push_back(number<std::int64_t>());
  return tensor_in(content_.part(text()), type);
}

TensorMap TvmReader::tensors(const std::vector<std::string>& names) {
  TensorMap result;
  for (const std::string& name : names) {
    within(strf("tensor '{}'", valid_utf8(name)), [&] {
      if (!result.emplace(valid_utf8(name), tensor()).second)
        throw invalid("expected it once, found it twice");
    });
  }
  return result;
}

bool is_tvm_params(std::string_view content) { return content.starts_with(encode(kFileMagic)); }

TensorMap read_tvm_params(const Bytes& content) {
  TvmReader reader(content);
  if (reader.number() != kFileMagic) throw invalid("expected TVM's .params, found something else");
  reader.number();
  const std::vector<std::string> names = reader.texts();
  if (const std::uint64_t count = reader.number(); count != names.size()) {
    throw invalid("expected {}, one for each name, found {}", count_of(names.size(), "tensor"),
                  count);
  }
  TensorMap tensors = reader.tensors(names);
  if (!reader.done())
    throw invalid("expected nothing after the last tensor, found more; is it damaged?");
  return tensors;
}

void write_tvm_params(OutputFile& file, const TensorMap& tensors) {
  constexpr std::uint64_t kReserved = 0;
  std::string head = encode(kFileMagic, kReserved, tensors.size());
  for (const auto& entry : tensors) head += encode(entry.first.size()) + entry.first;
  file.write(head + encode(tensors.size()));
  for (const auto& entry : tensors) {
    const Tensor& tensor = entry.second;
    std::string record =
        encode(kTensorMagic, kReserved, kCpu, std::int32_t{0},
               static_cast<std::int32_t>(tensor.shape().size()), TvmType::of(tensor.dtype()));
    for (const std::int64_t size : tensor.shape()) record += encode(size);
    file.write(record + encode(tensor.byte_size()));
    file.write(bytes_of(tensor));
    release_pages(tensor.owner(), tensor.raw_data(), tensor.byte_size());
  }
}

}  // namespace opscope
