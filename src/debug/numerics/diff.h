#pragma once

#include <memory>

#include "debug/debug_impl.h"
#include "opscope/numerics.h"

namespace opscope {

/// What a run is compared with.
class Reference {
 public:
  virtual ~Reference() = default;

  virtual std::string description() const = 0;

  /// Those of its tensors that are not inputs or weights, as far as it can tell.
  virtual std::vector<std::string> names() const = 0;

  /// Says which names `take` may be asked for, so that it keeps no others.
  virtual void expect(const std::vector<std::string>& /*names*/) {}

  /// Undefined if it has none. Each is asked for once.
  virtual Tensor take(const std::string& name, const std::vector<int64_t>& trips) = 0;

  /// The value that it was computed from for one of its inputs, if it knows.
  virtual Tensor input(const std::string& name) = 0;

  /// Null for stored tensors.
  virtual const Program* program() const { return nullptr; }

  /// The coarsest type that it computes float32 tensors in.
  virtual DType precision() const { return DType::kFloat32; }
};

/// Another executor, which runs only as far as it is asked. It gets the inputs that it lacks.
std::unique_ptr<Reference> running_reference(const DebugSession& ours, DebugSession& theirs,
                                             const DiffOptions& options);

std::unique_ptr<Reference> stored_reference(TensorMap tensors, std::string description);

/// A dump, a checkpoint or a tensor file.
std::unique_ptr<Reference> stored_reference(const std::filesystem::path& path);

DType precision_of(const ExecutorOptions& options);

DiffReport diff_with(DebugSession& session, Reference& reference, const DiffOptions& options);

}  // namespace opscope
