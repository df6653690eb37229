#include "kernels/weight_cache.h"

#include <xxhash.h>

#include <mutex>
#include <unordered_map>

#include "runtime/elements.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace opscope {
namespace {

thread_local int sharing_by_value = 0;

/// Sources are told apart by address, so an entry keeps them from being freed and reused.
struct Entry {
  std::vector<Constant> sources;
  std::shared_ptr<const void> made;
};

template <class T>
void append_bytes(std::string& key, const T* values, std::size_t count) {
  key.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

void append_identity(std::string& key, const Constant& source) {
  key += source ? static_cast<char>(source->dtype) : '-';
  if (!source) return;
  if (sharing_by_value > 0 && is_compact(source->shape, source->strides)) {
    const XXH128_hash_t hash =
        XXH3_128bits(source->data, byte_count({source->dtype, source->shape}));
    append_bytes(key += '#', &hash, 1);
  } else {
    const auto address = reinterpret_cast<std::uintptr_t>(source->data);
    append_bytes(key += '@', &address, 1);
  }
  key += static_cast<char>(source->shape.size());
  append_bytes(key, source->shape.data(), source->shape.size());
  append_bytes(key, source->strides.data(), source->strides.size());
}

}  // namespace

SharingByValue::SharingByValue() { ++sharing_by_value; }
SharingByValue::~SharingByValue() { --sharing_by_value; }

std::shared_ptr<const void> find_or_make_weights(
    std::string format, const std::vector<Constant>& sources,
    const std::function<std::shared_ptr<const void>()>& make) {
  static std::recursive_mutex mutex;
  static std::unordered_map<std::string, std::weak_ptr<const void>> entries;
  static std::size_t sweep_at = 1024;

  std::string key = std::move(format);
  for (const Constant& source : sources) append_identity(key, source);
  const std::lock_guard lock(mutex);
  if (std::shared_ptr<const void> found = entries[key].lock()) return found;

  const auto entry = std::make_shared<const Entry>(Entry{sources, make()});
  std::shared_ptr<const void> result(entry, entry->made.get());
  entries[key] = result;
  for (const Constant& source : sources) {
    if (!source || !is_compact(source->shape, source->strides)) continue;
    release_pages(source->owner, source->data, byte_count({source->dtype, source->shape}));
  }
  if (entries.size() >= sweep_at) {
    std::erase_if(entries, [](const auto& each) { return each.second.expired(); });
    sweep_at = 2 * entries.size() + 1024;
  }
  return result;
}

Memory store_as(const Strided& source, const Strides& strides, Device* device, DType dtype) {
  const std::size_t bytes = byte_count({dtype, source.shape});
  Memory host;
  const std::byte* elements = source.data;
  if (!device || !same_strides(source.shape, source.strides, strides)) {
    host = allocate(byte_count({source.dtype, source.shape}));
    StridedCopy(size_of(source.dtype), source.shape, source.strides, strides)(elements, host.get());
    elements = host.get();
  }
  if (dtype != source.dtype) {
    const Memory converted = allocate(bytes);
    convert_elements(source.dtype, elements, dtype, converted.get(), element_count(source.shape));
    host = converted;
    elements = host.get();
  }
  if (!device) return host;
  Memory remote = device->allocate(bytes);
  device->upload(remote.get(), elements, bytes);
  device->synchronize();
  return remote;
}

std::shared_ptr<const void> weights_as(const Constant& constant, const Strides& strides,
                                       Device* device, std::optional<DType> dtype) {
  const DType wanted = dtype.value_or(constant->dtype);
  const auto stored =
      cached_weights(strf("{} {} on {}", wanted, strides, device ? device->name() : "the host"),
                     {constant}, [&] { return store_as(*constant, strides, device, wanted); });
  return {stored, stored->get()};
}

}  // namespace opscope
