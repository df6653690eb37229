// Writes .npz as a zip archive of stored entries, front to back. libzip needs to seek, so for a
// pipe or a replacement it would have to hold the whole archive in memory.
#include <zlib.h>

#include <algorithm>

#include "formats/json/text.h"
#include "formats/tensor_formats.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

constexpr std::uint64_t kMost32 = 0xFFFFFFFF;
constexpr std::uint64_t kMost16 = 0xFFFF;
constexpr std::uint64_t kZip64Version = 45;

/// Little-endian numbers, each with its width in bytes.
std::string numbers(std::initializer_list<std::pair<std::uint64_t, int>> fields) {
  std::string bytes;
  for (const auto& [value, width] : fields)
    bytes.append(reinterpret_cast<const char*>(&value), width);
  return bytes;
}

std::uint64_t crc_of(std::uint64_t before, std::string_view bytes) {
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

// Every entry has its sizes in a Zip64 field, as NumPy's do. Its date is 1 January 1980, so that
// equal tensors give equal files.
void write_npz(OutputFile& file, const TensorMap& tensors) {
  constexpr std::uint64_t kUtf8Names = 0x800;
  std::string directory;
  std::uint64_t offset = 0;
  for (const auto& [key, tensor] : tensors) {
    const std::string name = (key.empty() ? "arr_0" : valid_utf8(key)) + ".npy";
    if (name.size() > kMost16)
      throw invalid("expected names of under 64 KiB for .npz, found one of {} bytes", key.size());
    const NpyParts parts = npy_parts(tensor);
    const std::string_view elements = bytes_of(parts.elements);
    const std::uint64_t size = parts.header.size() + elements.size();
    const std::string common = numbers({{kZip64Version, 2},
                                        {kUtf8Names, 2},
                                        {0, 2},
                                        {0, 2},
                                        {0x21, 2},
                                        {crc_of(crc_of(0, parts.header), elements), 4},
                                        {kMost32, 4},
                                        {kMost32, 4},
                                        {name.size(), 2}});
    const std::string local = join({"PK\x03\x04", common, numbers({{20, 2}}), name,
                                    numbers({{1, 2}, {16, 2}, {size, 8}, {size, 8}})},
                                   "");
    file.write(local + parts.header);
    file.write(elements);
    release_pages(tensor.owner(), tensor.raw_data(), tensor.byte_size());
    directory += join({"PK\x01\x02", numbers({{kZip64Version, 2}}), common,
                       numbers({{28, 2}, {0, 2}, {0, 2}, {0, 2}, {0, 4}, {kMost32, 4}}), name,
                       numbers({{1, 2}, {24, 2}, {size, 8}, {size, 8}, {offset, 8}})},
                      "");
    offset += local.size() + size;
  }
  const std::uint64_t count = tensors.size();
  const std::uint64_t length = directory.size();
  if (count >= kMost16 || offset + length >= kMost32) {
    directory += "PK\x06\x06" + numbers({{44, 8},
                                         {kZip64Version, 2},
                                         {kZip64Version, 2},
                                         {0, 8},
                                         {count, 8},
                                         {count, 8},
                                         {length, 8},
                                         {offset, 8}});
    directory += "PK\x06\x07" + numbers({{0, 4}, {offset + length, 8}, {1, 4}});
  }
  file.write(directory + "PK\x05\x06" +
             numbers({{0, 4},
                      {std::min(count, kMost16), 2},
                      {std::min(count, kMost16), 2},
                      {std::min(length, kMost32), 4},
                      {std::min(offset, kMost32), 4},
                      {0, 2}}));
}

}  // namespace opscope
