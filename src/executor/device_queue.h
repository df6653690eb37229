#pragma once

#include "planner/plan.h"
#include "runtime/errors.h"
#include "runtime/watch.h"

namespace opscope {

/// The steps that a device may still be working on, so that a late failure can name them.
class DeviceQueue {
 public:
  explicit DeviceQueue(Device* device) : device_(device) {}

  void note(const Step& first, const Step& last) {
    if (!first_) first_ = &first;
    last_ = &last;
  }

  /// Queues a recording of those steps.
  void launch(const Recording& recording, const Step& first, const Step& last) {
    note(first, last);
    recording();
  }

  /// Waits for the device, if it has been given work.
  void drain() {
    if (first_) wait(*std::exchange(first_, nullptr));
  }

 private:
  void wait(const Step& first) const try {
    const Watched watched([&](Watcher& watcher) { watcher.enter(first.name, first.op); });
    device_->synchronize();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDevice) throw;  // Bad input, which names its node already.
    throw error.within(&first == last_ ? strf("step '{}'", first.name)
                                       : strf("a step from '{}' to '{}'", first.name, last_->name));
  }

  Device* device_;
  const Step* first_ = nullptr;
  const Step* last_ = nullptr;
};

}  // namespace opscope
