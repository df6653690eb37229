#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kernels/kernel.h"
#include "opscope/graph_executor.h"

namespace opscope {

/// An accelerator and its kernels, for one executor.
struct Backend {
  std::shared_ptr<Device> device;
  KernelRegistry kernels;
};

/// "cpu", or an accelerator such as "cuda:1".
struct DeviceName {
  std::string kind;
  int index = 0;

  /// Throws for a kind that is not registered.
  static DeviceName parse(const std::string& text);

  bool is_cpu() const { return kind == "cpu"; }
  bool operator==(const DeviceName&) const = default;
};

/// Where a module that is loaded on first use lies: beside the library.
std::filesystem::path module_path(const char* name);

using OpenBackend = std::function<Backend(int index, const ExecutorOptions&)>;

void register_backend(const std::string& kind, OpenBackend open);
Backend open_backend(const DeviceName& name, const ExecutorOptions& options);

}  // namespace opscope
