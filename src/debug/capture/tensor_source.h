#pragma once

#include <memory>

#include "debug/debug_impl.h"

namespace opscope {

/// Something that gives tensors by name: an executor, stored tensors, or another runtime. `diff`
/// takes one for either side, and `check` for the run that it looks at.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  virtual std::string description() const = 0;

  /// Those of its tensors that are not inputs or weights, as far as it can tell.
  virtual std::vector<std::string> names() const = 0;

  /// Says which names `take` may be asked for, so that it keeps no others.
  virtual void expect(const std::vector<std::string>& /*names*/) {}

  /// Undefined if it has none. Each is asked for once.
  virtual Tensor take(const std::string& name, const std::vector<int64_t>& trips) = 0;

  /// The value that it was computed from for one of its inputs, if it knows.
  virtual Tensor input(const std::string& name) = 0;

  /// Has one that runs go on to its end.
  virtual void finish() {}

  /// Null for stored tensors.
  virtual const Program* program() const { return nullptr; }

  /// Whether it runs on this machine's fastest kernels, and so rounds where another such run does.
  virtual bool has_fast_kernels() const { return false; }

  virtual bool is_another_runtime() const { return false; }

  /// The coarsest type that it computes float32 tensors in.
  virtual DType precision() const { return DType::kFloat32; }
};

/// An executor, which runs only as far as it is asked.
std::unique_ptr<TensorSource> running_source(DebugImpl& executor);

std::unique_ptr<TensorSource> stored_source(TensorMap tensors, std::string description);

/// A dump, a checkpoint or a tensor file.
std::unique_ptr<TensorSource> stored_source(const std::filesystem::path& path);

bool has_fast_kernels(const ExecutorOptions& options);
DType precision_of(const ExecutorOptions& options);

}  // namespace opscope
