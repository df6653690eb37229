#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/cuda/gpu.h"

namespace opscope::testing {

/// The device "sim": the CUDA back end's own planning and kernel bodies, with everything below the
/// Gpu interface played by the host.
///
/// Its memory cannot be touched outside its queue, and the queue runs only when it is waited for.
/// Under a SimulatedTime, queueing costs the host `kLaunchNs`, a kernel takes the device
/// `kKernelNs`, a transfer `kTransferNs`, and the op Spend as long as it says.
class SimulatedGpu final : public cuda::Gpu {
 public:
  static constexpr int64_t kLaunchNs = 5000;
  static constexpr int64_t kKernelNs = 1000;
  static constexpr int64_t kTransferNs = 2000;
  static constexpr int kMostEvents = 1024;

  /// Makes "sim" a device that executors can name.
  static void install();

  /// That of the newest executor, which must still be alive.
  static SimulatedGpu& latest();

  using Gpu::Gpu;

  std::size_t largest_allocation = SIZE_MAX;
  int64_t mark_ns = 0;             ///< What taking an event costs the device.
  bool libraries_fuse = true;      ///< Whether they take on any of an epilogue.
  bool threads_backwards = false;  ///< A body must not care in which order its threads run.
  double closed_rows = 0;    ///< What their attention gives a query whose keys are all masked.
  std::string failing_step;  ///< Its kernels fail as they run.
  std::function<std::function<void()>(const ForeignLaunch&)> foreign;  ///< Gives a launch's work.
  std::map<std::string, int> counts;
  std::vector<std::uintptr_t> followed;
  std::vector<std::string> ranges;  ///< Every one that was pushed.

  std::string name() const override { return "sim:0"; }
  int index() const override { return 0; }
  std::string description() const override { return "a simulated GPU"; }
  Ceiling ceiling() override { return {name(), 1e12, {{1 << 20, 1e11}}}; }
  double peak_in(DType /*dtype*/) override { return 8e12; }
  void wait_for_all() override { ++counts["waits for all"]; }
  Memory allocate(std::size_t bytes) override;
  Memory allocate_pinned(std::size_t bytes) override;
  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void follow(std::uintptr_t stream) override { followed.push_back(stream); }
  void launch_foreign(const ForeignLaunch& launch) override {
    submit({launch.name, kKernelNs, foreign(launch)});
  }
  Recording record(const std::function<void()>& queue) override;
  void reserve_events(int count) override;
  void mark(int event) override;
  double elapsed_us(int from, int to) override;
  void evict_cache() override { ++counts["evictions"]; }
  void push_range(const std::string& label) override { ranges.push_back(step_ = label); }
  void pop_range() override { step_.clear(); }
  std::vector<DeviceKernel> trace(const std::function<void()>& queue) override;

  void launch(const cuda::Body& body) override;
  std::optional<cuda::LibraryCall> prepare(const cuda::BlasProblem& problem) override;
  std::optional<cuda::LibraryCall> prepare(const cuda::ConvProblem& problem) override;
  std::optional<cuda::LibraryCall> prepare(const cuda::AttentionProblem& problem) override;

 private:
  struct Work {
    std::string kernel;  // Empty for a transfer or a mark.
    int64_t ns = 0;
    std::function<void()> run;
    std::string step{};
    int64_t queued_ns = 0;
  };

  void wait() override;
  void submit(Work work);
  void queue_now(std::vector<Work> batch);
  void outside_recording(const char* call);
  std::optional<cuda::LibraryCall> library(
      const char* kernel, const cuda::Extras& extras,
      const std::function<void(const cuda::Operands&)>& compute);

  std::deque<Work> queue_;
  std::vector<Work>* recording_ = nullptr;
  std::vector<int64_t> events_;
  std::string step_;
  int64_t device_ns_ = 0;
};

}  // namespace opscope::testing
