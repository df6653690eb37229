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

/// A composite op makes its small constants anew for each plan, so those are told apart by value.
constexpr std::size_t kMostBytesByValue = 256;

/// Other sources are told apart by address, so an entry keeps them from being freed and reused.
struct Entry {
  std::vector<Constant> sources;
  std::mutex making;
  std::shared_ptr<const void> made;
};

template <class T>
void append_bytes(std::string& key, const T* values, std::size_t count) {
  key.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

void append_identity(std::string& key, const Constant& source) {
  key += source ? static_cast<char>(source->dtype) : '-';
  if (!source) return;
  const std::size_t bytes = byte_count({source->dtype, source->shape});
  const bool compact = is_compact(source->shape, source->strides);
  // Memory with no owner cannot be kept, so its address may come back with other values.
  if (!source->owner || (compact && (sharing_by_value > 0 || bytes <= kMostBytesByValue))) {
    const Tensor copy = compact ? Tensor() : source->copy();
    const XXH128_hash_t hash = XXH3_128bits(compact ? source->data : copy.raw_data(), bytes);
    append_bytes(key += '#', &hash, 1);
  } else {
    const auto address = reinterpret_cast<std::uintptr_t>(source->data);
    append_bytes(key += '@', &address, 1);
  }
  key += static_cast<char>(source->shape.size());
  append_bytes(key, source->shape.data(), source->shape.size());
  append_bytes(key, source->strides.data(), source->strides.size());
}

std::shared_ptr<Entry> entry_for(const std::string& key, const std::vector<Constant>& sources) {
  static std::mutex mutex;
  static std::unordered_map<std::string, std::weak_ptr<Entry>> entries;
  static std::size_t sweep_at = 1024;
  const std::lock_guard lock(mutex);
  if (entries.size() >= sweep_at) {
    std::erase_if(entries, [](const auto& each) { return each.second.expired(); });
    sweep_at = 2 * entries.size() + 1024;
  }
  std::weak_ptr<Entry>& known = entries[key];
  std::shared_ptr<Entry> entry = known.lock();
  if (entry) return entry;
  known = entry = std::make_shared<Entry>();
  entry->sources = sources;
  return entry;
}

}  // namespace

SharingByValue::SharingByValue() { ++sharing_by_value; }
SharingByValue::~SharingByValue() { --sharing_by_value; }

std::shared_ptr<const void> find_or_make_weights(
    std::string format, const std::vector<Constant>& sources,
    const std::function<std::shared_ptr<const void>()>& make) {
  std::string key = std::move(format);
  for (const Constant& source : sources) append_identity(key, source);
  const std::shared_ptr<Entry> entry = entry_for(key, sources);
  const std::lock_guard lock(entry->making);
  if (entry->made) return {entry, entry->made.get()};
  entry->made = make();
  for (const Constant& source : sources) {
    if (!source || !is_compact(source->shape, source->strides)) continue;
    release_pages(source->owner, source->data, byte_count({source->dtype, source->shape}));
  }
  return {entry, entry->made.get()};
}

std::shared_ptr<const void> find_weights(const std::string& format,
                                         const std::vector<Constant>& sources) {
  std::string key = format;
  for (const Constant& source : sources) append_identity(key, source);
  const std::shared_ptr<Entry> entry = entry_for(key, sources);
  const std::lock_guard lock(entry->making);
  return entry->made ? std::shared_ptr<const void>(entry, entry->made.get()) : nullptr;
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

Constant row_major_weights(const Constant& constant) {
  const Strides strides = row_major(constant->shape);
  const std::shared_ptr<const void> data = weights_as(constant, strides, nullptr);
  return std::make_shared<const Strided>(Strided{constant->dtype, constant->shape, strides,
                                                 static_cast<const std::byte*>(data.get()), data});
}

}  // namespace opscope
