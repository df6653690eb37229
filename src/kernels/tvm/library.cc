#include "kernels/tvm/library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <xxhash.h>

#include <mutex>
#include <set>

#include "formats/tvm/graph.h"
#include "kernels/backend.h"
#include "kernels/tvm/host.h"

namespace opscope {
namespace {

thread_local std::map<std::string, void*>* registering = nullptr;

int register_symbol(const char* name, void* address) {
  if (registering) (*registering)[name] = address;
  return 0;
}

const tvm_abi::Module& tvm_module() {
  static const tvm_abi::Module& module = []() -> tvm_abi::Module& {
    void* handle = dlopen(module_path("libopscope_tvm.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
    auto* found =
        static_cast<tvm_abi::Module*>(handle ? dlsym(handle, "opscope_tvm_module") : nullptr);
    if (!found)
      throw Error(ErrorCode::kSystem, strf("the module for TVM's libraries could not be loaded: {}",
                                           std::string(dlerror())));
    found->services = host_services();
    found->services.register_symbol = register_symbol;
    return *found;
  }();
  return module;
}

/// The loader maps what the headers promise, and a program that touches a missing page is killed.
void check_whole(std::string_view content) {
  const auto expect = [&](std::uint64_t offset, std::uint64_t bytes) {
    if (offset <= content.size() && bytes <= content.size() - offset) return;
    throw invalid("expected {} bytes at offset {}, found a library of {}; is it truncated?", bytes,
                  offset, content.size());
  };
  ElfW(Ehdr) header{};
  expect(0, sizeof(header));
  std::memcpy(&header, content.data(), sizeof(header));
  if (header.e_ident[EI_CLASS] != ELFCLASS64)
    throw unsupported("expected a 64-bit library, found one for another kind of machine");
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&register_symbol), &self);
  if (const auto ours = static_cast<const ElfW(Ehdr)*>(self.dli_fbase)->e_machine;
      header.e_machine != ours) {
    throw unsupported("expected a library for this machine (ELF machine {}), found one for {}{}",
                      ours, header.e_machine,
                      header.e_machine == EM_AARCH64  ? ", 64-bit Arm"
                      : header.e_machine == EM_X86_64 ? ", x86-64"
                                                      : "");
  }
  expect(header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize);
  expect(header.e_phoff, header.e_phnum * sizeof(ElfW(Phdr)));
  for (std::size_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    std::memcpy(&segment, content.data() + header.e_phoff + i * sizeof(segment), sizeof(segment));
    if (segment.p_type == PT_LOAD) expect(segment.p_offset, segment.p_filesz);
  }
}

/// From an address in a loaded library to the end of its segment.
std::string_view rest_of_segment(const void* address) {
  std::span<const char> rest(static_cast<const char*>(address), std::size_t{0});
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* context) {
        auto& view = *static_cast<std::span<const char>*>(context);
        for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          const std::uintptr_t into =
              reinterpret_cast<std::uintptr_t>(view.data()) - library->dlpi_addr - segment.p_vaddr;
          if (segment.p_type == PT_LOAD && into < segment.p_memsz)
            view = {view.data(), segment.p_memsz - into};
        }
        return 0;
      },
      &rest);
  return {rest.data(), rest.size()};
}

/// A name under which the loader finds these bytes, for the life of the process.
std::string anonymous_file(std::string_view content) {
  const int descriptor = memfd_create("tvm-library", MFD_CLOEXEC);
  if (descriptor < 0) throw file_error("hold", "a library in memory", errno);
  write_all(descriptor, content, "a library in memory");
  return strf("/proc/self/fd/{}", descriptor);
}

}  // namespace

bool is_shared_object(std::string_view content) { return content.starts_with("\177ELF"); }

bool is_tar(std::string_view content) {
  constexpr std::size_t kMagicOffset = 257;
  return content.starts_with("\x1F\x8B") ||
         (content.size() > kMagicOffset && content.substr(kMagicOffset).starts_with("ustar"));
}

std::map<std::string, Bytes> unpack(const Bytes& archive) {
  using Members = std::map<std::string, Bytes>;
  Members members;
  const auto add = [](void* context, const char* name, std::size_t bytes) -> void* {
    const Memory memory = allocate(bytes);
    (*static_cast<Members*>(context))[std::filesystem::path(name).lexically_normal().string()] = {
        {reinterpret_cast<const char*>(memory.get()), bytes}, memory};
    return memory.get();
  };
  char message[256] = "";
  if (tvm_module().unpack(archive.view.data(), archive.view.size(), add, &members, message))
    return members;
  throw invalid("expected a tar archive, found a truncated or damaged one: {}",
                std::string(message));
}

TvmLibrary::TvmLibrary(const std::string& path) {
  const tvm_abi::Services& services = tvm_module().services;
  registering = &registered_;
  handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  registering = nullptr;
  if (!handle_) throw invalid("it could not be loaded: {}", std::string(dlerror()));
  const auto provide = [&](const char* name, auto* service) {
    if (void* variable = symbol(name)) *static_cast<decltype(service)*>(variable) = service;
  };
  provide("__TVMAPISetLastError", services.set_last_error);
  provide("__TVMBackendAllocWorkspace", services.alloc_workspace);
  provide("__TVMBackendFreeWorkspace", services.free_workspace);
  provide("__TVMBackendParallelLaunch", services.parallel_launch);
  provide("__TVMBackendParallelBarrier", services.parallel_barrier);
  provide("__TVMBackendGetFuncFromEnv", services.get_func_from_env);
  provide("__TVMFuncCall", services.func_call);
  provide("__tvm_module_ctx", this);
  if (const void* embedded = symbol("__tvm_dev_mblob")) {
    blob_ = within("its embedded modules",
                   [&] { return read_tvm_blob({rest_of_segment(embedded), nullptr}); });
  }
}

std::shared_ptr<const TvmLibrary> TvmLibrary::load(const Bytes& content,
                                                   const std::filesystem::path& path) {
  if (is_tar(content.view)) return load(link_objects(unpack(content)), {});
  if (!is_shared_object(content.view))
    throw invalid("expected a shared library or a tar of objects, found something else");
  check_whole(content.view);
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::uint64_t, std::shared_ptr<const TvmLibrary>>();
  static std::set<std::string> paths;
  const std::lock_guard lock(mutex);
  std::shared_ptr<const TvmLibrary>& library =
      loaded[XXH3_64bits(content.view.data(), content.view.size())];
  if (library) return library;
  // The loader would answer a path that it has seen with what was there then.
  const bool by_path = std::filesystem::is_regular_file(path) &&
                       paths.insert(std::filesystem::canonical(path).string()).second;
  library = std::make_shared<const TvmLibrary>(by_path ? std::filesystem::canonical(path).string()
                                                       : anonymous_file(content.view));
  return library;
}

// Only its own: dlsym would also find what it depends on, such as the C library's functions.
void* TvmLibrary::symbol(const std::string& name) const {
  if (const auto found = registered_.find(name); found != registered_.end()) return found->second;
  void* address = dlsym(handle_, name.c_str());
  link_map* own = nullptr;
  link_map* holder = nullptr;
  Dl_info info{};
  if (!address || dlinfo(handle_, RTLD_DI_LINKMAP, &own) != 0 ||
      dladdr1(address, &info, reinterpret_cast<void**>(&holder), RTLD_DL_LINKMAP) == 0)
    return nullptr;
  return holder == own ? address : nullptr;
}

tvm_abi::Function TvmLibrary::function(const std::string& name) const {
  const bool is_data = name.starts_with("__tvm_") || name.starts_with("__TVM");
  return is_data ? nullptr : reinterpret_cast<tvm_abi::Function>(symbol(name));
}

const void* TvmLibrary::linked_weight(int64_t storage_id) const {
  const tvm_abi::Function look_up = function("_lookup_linked_param");
  if (!look_up || storage_id < 0) return nullptr;
  tvm_abi::Slot id{.integer = storage_id};
  std::int32_t code = tvm_abi::kInt;
  tvm_abi::Slot result{};
  call_compiled(look_up, {&id, 1}, {&code, 1}, blob_, {}, &result);
  return result.pointer;
}

void check_functions_exist(const Graph& graph) {
  std::set<std::string> missing;
  bool has_library = false;
  for (const Node& node : graph.nodes) {
    const CompiledFunction* compiled = node.definition ? node.definition->compiled.get() : nullptr;
    if (!compiled || compiled->is_built_in()) continue;
    has_library = compiled->library != nullptr;
    if (!has_library || !compiled->library->function(compiled->name))
      missing.insert(compiled->name);
  }
  if (missing.empty()) return;
  const std::string names = quoted_list({missing.begin(), missing.end()}, 20);
  if (has_library)
    throw invalid("the library lacks {} that the graph names: {}; were they built together?",
                  count_of(missing.size(), "function"), names);
  throw invalid(
      "a TVM graph names compiled functions, and needs their library to run (--lib FILE, or "
      "--allow-native for a package's own); {} missing: {}",
      missing.size(), names);
}

}  // namespace opscope
