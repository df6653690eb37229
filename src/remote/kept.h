// The executors that a worker makes for its jobs, and keeps for the next.
#pragma once

#include <list>
#include <variant>

#include "remote/job.h"

namespace opscope::remote {

using AnyExecutor = std::variant<DebugExecutor, RuntimeExecutor>;

/// A file of the job; an empty path for "".
std::filesystem::path file_of(const std::string& name);
TensorMap tensors_of(const std::vector<TensorFile>& files);

/// A job says all that its result depends on, so what is kept only saves time.
class Kept {
 public:
  explicit Kept(bool allow_native) : allow_native_(allow_native) {}

  /// The last job's executor, if that can serve, with this subject's tensors.
  AnyExecutor& executor(const Subject& subject);

  /// A new one, on a model that may be loaded already.
  AnyExecutor make(const Subject& subject);

  Model model(const Subject& subject);

 private:
  RuntimeExecutor make_runtime(const Subject& subject, RuntimeOptions options) const;
  Model load(const Subject& subject) const;

  bool allow_native_;
  std::list<std::pair<std::string, Model>> models_;  // The latest first.
  std::unique_ptr<AnyExecutor> executor_;
  Subject subject_;
};

}  // namespace opscope::remote
