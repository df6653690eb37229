// Reads NumPy's .npz: a zip archive of .npy files.
#include <zip.h>

#include <algorithm>

#include "formats/tensor_formats.h"
#include "runtime/errors.h"
#include "runtime/limits.h"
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
Archive open_archive(const Source& source) {
  if (!source) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), ZIP_RDONLY, &error));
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
  constexpr std::size_t kHeaderRoom = 1 << 16;
  if (entry.size > kHeaderRoom + limits().tensor_bytes)
    throw_over_limit(&Limits::tensor_bytes, strf("{} bytes", entry.size));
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

TensorMap read_npz(const Bytes& content, const std::vector<std::string>& needed,
                   std::vector<std::string>& passed_over) {
  const Source source(
      zip_source_buffer_create(content.view.data(), content.view.size(), 0, nullptr));
  const Archive archive = open_archive(source);
  TensorMap tensors;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), i, 0, &entry) != 0) {
      throw invalid("entry {} is damaged: {}", i, zip_strerror(archive.get()));
    }
    std::string name = entry.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    const bool named_npy = name.ends_with(".npy");
    if (named_npy) name.resize(name.size() - 4);
    within(strf("entry '{}'", name), [&] {
      const Bytes bytes = read_entry(archive.get(), entry, content.view.size());
      const bool is_other = is_npy(bytes.view) ? !holds_numbers(bytes.view) : !named_npy;
      if (is_other && std::ranges::count(needed, name) == 0) {
        passed_over.push_back(name);
      } else if (!tensors.emplace(name, read_npy(bytes)).second) {
        throw invalid("expected it once, found it twice");
      }
    });
  }
  return tensors;
}

}  // namespace opscope
