#pragma once

#include <cstddef>
#include <string>

#include "runtime/memory.h"

namespace opscope {

/// An accelerator as one executor sees it: its own address space, and one queue that runs work in
/// order while the host goes on.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as "cuda:0".
  virtual std::string name() const = 0;

  virtual Memory allocate(std::size_t bytes) = 0;

  /// Host memory that the device copies to and from at full speed.
  virtual Memory allocate_pinned(std::size_t bytes) = 0;

  // Both are queued, so the host's side must stay as it is until `synchronize`.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;

  /// Waits for the queue, and throws if any of its work failed.
  virtual void synchronize() = 0;
};

}  // namespace opscope
