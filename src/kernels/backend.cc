#include "kernels/backend.h"

#include <dlfcn.h>

#include <map>

#include "runtime/errors.h"

namespace opscope {
namespace {

Error load_error(std::string_view what) {
  return {ErrorCode::kDevice, strf("{}: {}", what, std::string(dlerror()))};
}

// The driver is looked for first: that takes no time, and is what is most often missing.
Backend open_cuda(int index, const ExecutorOptions& options) {
  if (!dlopen("libcuda.so.1", RTLD_NOW)) throw load_error("no NVIDIA driver was found");
  const std::filesystem::path path = module_path("libopscope_cuda.so");
  if (!std::filesystem::exists(path)) {
    throw Error(ErrorCode::kDevice, strf("opscope was built without CUDA: there is no '{}'", path));
  }
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* entry = module ? dlsym(module, "opscope_open_cuda") : nullptr;
  if (!entry) throw load_error("the CUDA back end could not be loaded");
  Backend backend;
  reinterpret_cast<void (*)(int, const ExecutorOptions&, Backend&)>(entry)(index, options, backend);
  return backend;
}

std::map<std::string, OpenBackend>& backends() {
  static std::map<std::string, OpenBackend> known{{"cuda", open_cuda}};
  return known;
}

}  // namespace

std::filesystem::path module_path(const char* name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&open_backend), &self);
  return std::filesystem::canonical(self.dli_fname).replace_filename(name);
}

DeviceName DeviceName::parse(const std::string& text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  DeviceName name{lower_case(text.substr(0, colon))};
  bool valid = name.is_cpu() || backends().contains(name.kind);
  if (colon < text.size()) {
    name.index = number_in<int>(text.substr(colon + 1)).value_or(-1);
    valid &= name.index >= 0;
  }
  if (!valid) throw invalid("unknown device '{}'; expected cpu, cuda or cuda:N", text);
  return name;
}

void register_backend(const std::string& kind, OpenBackend open) {
  backends()[kind] = std::move(open);
}

Backend open_backend(const DeviceName& name, const ExecutorOptions& options) {
  return backends().at(name.kind)(name.index, options);
}

}  // namespace opscope
