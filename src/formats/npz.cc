// NumPy's .npz: a zip archive of .npy files.
#include <zip.h>

#include <array>
#include <deque>

#include "formats/tensor_formats.h"
#include "runtime/errors.h"
#include "runtime/memory.h"

namespace opscope {
namespace {

template <auto kRelease>
struct Releases {
  void operator()(auto* handle) const { kRelease(handle); }
};
using Archive = std::unique_ptr<zip_t, Releases<zip_discard>>;
using Source = std::unique_ptr<zip_source_t, Releases<zip_source_free>>;
using Entry = std::unique_ptr<zip_file_t, Releases<zip_fclose>>;

/// The archive takes a reference of its own to `source`.
Archive open_archive(const Source& source, int flags) {
  if (!source) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive)
    throw invalid("expected a .npz archive, found a truncated or damaged one: {}", reason);
  zip_source_keep(source.get());
  return archive;
}

Bytes read_entry(zip_t* archive, const zip_stat_t& entry, std::size_t archive_size) {
  constexpr std::size_t kBestDeflateRatio = 1032;
  if (entry.size / (entry.comp_method == ZIP_CM_STORE ? 1 : kBestDeflateRatio) > archive_size) {
    throw invalid("it claims {} bytes, more than a file of {} can hold", entry.size, archive_size);
  }
  const Entry file(zip_fopen_index(archive, entry.index, 0));
  if (!file) throw invalid("cannot read it: {}", zip_strerror(archive));
  const Memory memory = allocate(entry.size + 1);
  // Asking for one byte more reaches the end, which is where libzip verifies the checksum.
  std::size_t total = 0;
  for (zip_int64_t count = 1; count > 0 && total <= entry.size; total += count) {
    count = zip_fread(file.get(), memory.get() + total, entry.size + 1 - total);
    if (count < 0) throw invalid("it is damaged: {}", zip_file_strerror(file.get()));
  }
  if (total != entry.size) throw invalid("expected {} bytes, found {}", entry.size, total);
  return {{reinterpret_cast<const char*>(memory.get()), total}, memory};
}

}  // namespace

TensorMap read_npz(const Bytes& content) {
  const Source source(
      zip_source_buffer_create(content.view.data(), content.view.size(), 0, nullptr));
  const Archive archive = open_archive(source, ZIP_RDONLY);
  TensorMap tensors;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), i, 0, &entry) != 0) {
      throw invalid("entry {} is damaged: {}", i, zip_strerror(archive.get()));
    }
    std::string name = entry.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    within(strf("entry '{}'", name), [&] {
      const Tensor tensor = read_npy(read_entry(archive.get(), entry, content.view.size()));
      if (!tensors.emplace(name, tensor).second) throw invalid("expected it once, found it twice");
    });
  }
  return tensors;
}

void write_npz(OutputFile& file, const TensorMap& tensors) {
  if (tensors.empty()) return file.write("PK\x05\x06" + std::string(18, '\0'));
  const Source bytes(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  Archive archive = open_archive(bytes, ZIP_TRUNCATE);
  const auto expect = [&](bool done) {
    if (!done) throw Error(ErrorCode::kSystem, strf("cannot zip: {}", zip_strerror(archive.get())));
  };
  std::deque<NpyParts> arrays;
  for (const auto& [name, tensor] : tensors) {
    NpyParts& parts = arrays.emplace_back(npy_parts(tensor));
    const std::array<zip_buffer_fragment_t, 2> fragments{
        {{reinterpret_cast<zip_uint8_t*>(parts.header.data()), parts.header.size()},
         {static_cast<zip_uint8_t*>(parts.elements.raw_data()), parts.elements.byte_size()}}};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), fragments.data(), 2, 0);
    const std::string entry = (name.empty() ? "arr_0" : name) + ".npy";
    const zip_int64_t index = zip_file_add(archive.get(), entry.c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    expect(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
    // 1 January 1980, as NumPy writes, so that equal tensors give equal files.
    expect(zip_file_set_dostime(archive.get(), index, 0, 0x21, 0) == 0);
  }
  expect(zip_close(archive.get()) == 0);
  [[maybe_unused]] const zip_t* freed_by_close = archive.release();

  if (zip_source_open(bytes.get()) != 0) throw std::bad_alloc();
  std::string block(std::size_t{1} << 20, '\0');
  for (zip_int64_t count = 1; count > 0;) {
    count = zip_source_read(bytes.get(), block.data(), block.size());
    if (count < 0) throw std::bad_alloc();
    file.write(std::string_view(block).substr(0, count));
  }
}

}  // namespace opscope
