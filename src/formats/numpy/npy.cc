// NumPy's .npy, versions 1 to 3: a magic string, a header that is a Python dict, then the elements.
#include <algorithm>
#include <bit>
#include <cstring>

#include "formats/tensor_formats.h"
#include "runtime/dtype.h"
#include "runtime/errors.h"
#include "runtime/strided.h"

namespace opscope {
namespace {

static_assert(std::endian::native == std::endian::little, "the file formats assume little-endian");

constexpr std::size_t kMagicAndVersion = 8;

std::string npy_type_code(DType dtype) {
  const char kind = is_float(dtype) ? 'f' : is_signed(dtype) ? 'i' : is_unsigned(dtype) ? 'u' : 'b';
  return strf("{}{}", kind, size_of(dtype));
}

/// The header from the start of a key's value.
std::string_view value_of(std::string_view header, std::string_view key) {
  std::size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find_first_not_of("'\": ", at + key.size());
  if (at == std::string_view::npos) throw invalid("expected '{}' in the header, found none", key);
  return header.substr(at);
}

DType parse_npy_type_code(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype != DType::kBFloat16 && npy_type_code(dtype) == code) return dtype;
  }
  throw unsupported("expected an array of bool, integers or floats, found dtype '{}'{}", descr,
                    code.starts_with('O') ? " (pickled objects)" : "");
}

Shape parse_shape(std::string_view text) {
  const std::size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos) {
    throw invalid("expected a tuple as the header's shape");
  }
  Shape shape;
  for (std::string_view size : split(text.substr(1, close - 1), ',')) {
    size.remove_prefix(std::min(size.find_first_not_of(' '), size.size()));
    size = size.substr(0, size.find_last_not_of(" L") + 1);  // Python 2 wrote "3L".
    if (size.empty()) continue;
    const std::optional<int64_t> number = number_in<int64_t>(size);
    if (!number) throw invalid("expected a size in the header's shape, found '{}'", size);
    shape.push_back(*number);
  }
  return shape;
}

Tensor swap_bytes(const Tensor& tensor) {
  Tensor swapped = tensor.clone();
  auto* bytes = static_cast<char*>(swapped.raw_data());
  const std::size_t size = size_of(tensor.dtype());
  for (std::size_t at = 0; at < tensor.byte_size(); at += size) {
    std::reverse(bytes + at, bytes + at + size);
  }
  return swapped;
}

Tensor from_fortran_order(const Tensor& tensor) {
  Strided view = Strided::of(tensor);
  view.strides = row_major({view.shape.rbegin(), view.shape.rend()});
  std::reverse(view.strides.begin(), view.strides.end());
  return view.copy();
}

std::string_view npy_header(std::string_view bytes) {
  if (!is_npy(bytes)) throw invalid("expected a .npy array, found something else");
  const int version = bytes.size() > 6 ? static_cast<std::uint8_t>(bytes[6]) : 1;
  if (version < 1 || version > 3)
    throw unsupported("expected .npy version 1 to 3, found {}", version);
  const std::size_t start = kMagicAndVersion + (version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  if (bytes.size() >= start)
    std::memcpy(&length, &bytes[kMagicAndVersion], start - kMagicAndVersion);
  if (bytes.size() < start + length) {
    throw invalid("expected a header of {} bytes, found a file of {}", start + length,
                  bytes.size());
  }
  return bytes.substr(start, length);
}

}  // namespace

bool holds_numbers(std::string_view npy) {
  const std::string_view descr = value_of(npy_header(npy), "descr");
  const std::size_t kind = descr.find_first_not_of("<>|=");
  return descr.find_first_of("USOMm[") != kind;
}

Tensor read_npy(const Bytes& content) {
  const std::string_view header = npy_header(content.view);
  const std::string_view elements = content.view.substr(header.end() - content.view.begin());
  std::string_view descr = value_of(header, "descr");
  if (descr.starts_with('[')) throw unsupported("expected a plain array, found a structured one");
  descr = descr.substr(0, descr.find_first_of("'\""));
  Tensor tensor = tensor_in(content.part(elements),
                            {parse_npy_type_code(descr), parse_shape(value_of(header, "shape"))});
  if (descr.starts_with('>')) tensor = swap_bytes(tensor);
  const std::string_view fortran = value_of(header, "fortran_order");
  if (fortran.starts_with("True")) return from_fortran_order(tensor);
  if (!fortran.starts_with("False")) throw invalid("expected True or False as fortran_order");
  return tensor;
}

NpyParts npy_parts(const Tensor& tensor) {
  const DType stored = numpy_dtype(tensor.dtype());
  const Tensor elements = stored == tensor.dtype() ? tensor : tensor.cast(stored);
  std::string shape;
  for (const int64_t size : tensor.shape()) shape += strf("{}, ", size);
  std::string dict =
      strf("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
           size_of(elements.dtype()) == 1 ? '|' : '<', npy_type_code(elements.dtype()), shape);
  constexpr int64_t kStart = kMagicAndVersion + 2;
  dict.resize(round_up(kStart + std::ssize(dict) + 1, 64) - kStart, ' ');
  dict.back() = '\n';
  if (dict.size() > UINT16_MAX)
    throw invalid("rank {} is too high for .npy", tensor.shape().size());
  const std::string prefix{'\x01', '\0', static_cast<char>(dict.size() & 0xFF),
                           static_cast<char>(dict.size() >> 8)};
  return {"\x93NUMPY" + prefix + dict, elements};
}

}  // namespace opscope
