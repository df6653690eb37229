// libopscope_tvm.so, loaded when a compiled library or a package is. Only then do TVM's names
// become global, for libraries that import them, and only then is libarchive linked.
#include <archive.h>
#include <archive_entry.h>

#include <cstdio>
#include <memory>

#include "kernels/tvm/abi.h"

namespace {

namespace tvm_abi = opscope::tvm_abi;

bool unpack(const void* data, std::size_t bytes, tvm_abi::Member member, void* context,
            char (&message)[256]) {
  constexpr std::size_t kBestDeflateRatio = 1032;
  const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(),
                                                                      archive_read_free);
  const auto fail = [&](const char* reason) {
    std::snprintf(message, sizeof(message), "%s", reason ? reason : "it ends early");
    return false;
  };
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_format_tar(reader.get());
  if (archive_read_open_memory(reader.get(), data, bytes) != ARCHIVE_OK)
    return fail(archive_error_string(reader.get()));
  for (archive_entry* entry = nullptr;;) {
    const int status = archive_read_next_header(reader.get(), &entry);
    if (status == ARCHIVE_EOF) return true;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
      return fail(archive_error_string(reader.get()));
    if (archive_entry_filetype(entry) != AE_IFREG || !archive_entry_pathname(entry)) continue;
    const auto size = static_cast<std::size_t>(archive_entry_size(entry));
    const bool compressed = archive_filter_count(reader.get()) > 1;
    if (size / (compressed ? kBestDeflateRatio : 1) > bytes)
      return fail("a member claims more bytes than there are");
    void* destination = member(context, archive_entry_pathname(entry), size);
    if (destination &&
        archive_read_data(reader.get(), destination, size) != static_cast<la_ssize_t>(size)) {
      return fail(archive_error_string(reader.get()));
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): the names are TVM's.
extern "C" {

tvm_abi::Module opscope_tvm_module{{}, unpack};

// The c target's calls by name refer to this without defining it.
void* __tvm_module_ctx = nullptr;

void TVMAPISetLastError(const char* message) {
  opscope_tvm_module.services.set_last_error(message);
}

void* TVMBackendAllocWorkspace(int type, int id, std::uint64_t bytes, int code, int bits) {
  return opscope_tvm_module.services.alloc_workspace(type, id, bytes, code, bits);
}

int TVMBackendFreeWorkspace(int type, int id, void* pointer) {
  return opscope_tvm_module.services.free_workspace(type, id, pointer);
}

int TVMBackendParallelLaunch(tvm_abi::Task task, void* closure, int tasks) {
  return opscope_tvm_module.services.parallel_launch(task, closure, tasks);
}

int TVMBackendParallelBarrier(int task, tvm_abi::Group* group) {
  return opscope_tvm_module.services.parallel_barrier(task, group);
}

int TVMBackendGetFuncFromEnv(void* context, const char* name, void** handle) {
  return opscope_tvm_module.services.get_func_from_env(context, name, handle);
}

int TVMFuncCall(void* handle, tvm_abi::Slot* arguments, int* codes, int count,
                tvm_abi::Slot* result, int* result_code) {
  return opscope_tvm_module.services.func_call(handle, arguments, codes, count, result,
                                               result_code);
}

int TVMBackendRegisterSystemLibSymbol(const char* name, void* address) {
  return opscope_tvm_module.services.register_symbol(name, address);
}

// Older libraries count on TVM's runtime for these two.
std::uint16_t __gnu_f2h_ieee(float value) { return opscope_tvm_module.services.to_float16(value); }
float __gnu_h2f_ieee(std::uint16_t bits) { return opscope_tvm_module.services.from_float16(bits); }
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)
