#pragma once

#include <optional>

#include "graph/resolved.h"
#include "kernels/backend.h"
#include "opscope/graph_executor.h"
#include "planner/tuning.h"
#include "runtime/isa.h"

namespace opscope {

/// Whose memory, or whose turn to work.
enum Side : std::uint8_t { kHost, kDevice };

inline Side side_of(const Tensor& tensor) { return tensor.device() ? kDevice : kHost; }

/// Where and how one executor runs: its options, and the accelerator that they or a node name.
class Target {
 public:
  /// `choices`, if there are any, take the place of the tuning file's.
  Target(const ResolvedGraph& graph, ExecutorOptions options, KernelChoices choices = {});

  const ExecutorOptions& options() const { return options_; }

  IsaSet isa_cap() const { return isa_cap_; }

  /// Whether the CPU's convolutions and products round their factors to bfloat16.
  bool rounds_factors() const { return options_.precision == Precision::kBf16 && !device(); }

  /// Null if everything runs on the CPU.
  Device* device() const { return backend_.device.get(); }
  const KernelRegistry& device_kernels() const { return backend_.kernels; }

  Checkpoints& checkpoints() const { return *checkpoints_; }

  bool wants_device(const ResolvedNode& node) const;
  bool fuses(std::string_view fusion) const;

  Tuning& tuning() const { return *tuning_; }

  /// Null unless caches grow in place. That must be settled before the first plan.
  const CacheFill* cache() const { return cache_.get(); }
  void grow_in_place(std::shared_ptr<const CacheFill> cache) { cache_ = std::move(cache); }

  /// The host's is pinned, if there is a device to copy it to.
  Memory allocate(Side side, std::size_t bytes) const;
  Tensor allocate_tensor(const TensorType& type, Side side = kHost) const;

  /// Between tensors of one type, on either side. It has ended when this returns.
  void copy(const Tensor& from, const Tensor& to) const;

  /// The tensor itself if it is on that side, and otherwise a copy there.
  Tensor on(Side side, const Tensor& tensor) const;

 private:
  ExecutorOptions options_;
  IsaSet isa_cap_;
  std::shared_ptr<Tuning> tuning_;
  bool default_on_device_ = false;
  Backend backend_;
  std::shared_ptr<Checkpoints> checkpoints_;
  std::shared_ptr<const CacheFill> cache_;
};

}  // namespace opscope
