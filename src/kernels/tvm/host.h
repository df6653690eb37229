// The services that TVM's generated code asks of its host.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "formats/tvm/blob.h"
#include "kernels/tvm/abi.h"
#include "runtime/device.h"

namespace opscope {

/// Memory that is asked for on every call, and so is kept.
class WorkspacePool {
 public:
  /// From the device, or from the host if that is null.
  void* take(std::size_t bytes, Device* device);
  bool give_back(const void* pointer);

  /// Failing code gives nothing back, so its caller marks before and releases after.
  std::size_t mark() const { return taken_.size(); }
  void release_to(std::size_t mark);

 private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
  };

  std::vector<Block> taken_;
  std::vector<Block> free_;  // The smallest first.
};

/// Where a call's CUDA kernels and their workspace go.
struct DeviceContext {
  Device* device = nullptr;
  WorkspacePool* pool = nullptr;
};

/// The arguments of a call by name. Each getter throws unless there is one of that kind.
struct NamedCall {
  std::span<const tvm_abi::Slot> slots;
  std::span<const std::int32_t> codes;

  std::int64_t integer(std::size_t index) const;
  double real(std::size_t index) const;
  void* pointer(std::size_t index) const;
  std::string_view text(std::size_t index) const;
  Tensor tensor(std::size_t index) const;  ///< Borrowed.
};

using NamedFunction = std::function<void(const NamedCall&)>;

/// tvm.contrib.sort's functions; null for any other name.
NamedFunction find_sort_function(std::string_view name);

/// The kernel's parameters, then a number for each launch tag.
void launch_tvm_kernel(const TvmKernel& kernel, const NamedCall& call, Device& device);

/// All but `register_symbol`, which is the loader's.
const tvm_abi::Services& host_services();

/// Throws what the function reports if it fails. `blob` has the kernels that it may launch.
void call_compiled(tvm_abi::Function function, std::span<tvm_abi::Slot> slots,
                   std::span<std::int32_t> codes, const TvmBlob& blob, const DeviceContext& context,
                   tvm_abi::Slot* result = nullptr);

}  // namespace opscope
