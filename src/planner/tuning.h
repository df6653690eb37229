// Choosing CPU kernels by measurement rather than by rule.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "opscope/graph_executor.h"

namespace opscope {

/// The kernel to try first, by `step_key`. The key "" stands for every step.
using KernelChoices = std::map<std::string, std::string>;

/// "Conv [1,64,56,56] [64,64,3,3] -> [1,64,56,56]": the shapes of its first two inputs and its
/// output.
std::string step_key(const std::string& op, const std::vector<Shape>& inputs, const Shape& output);

/// This machine's CPU, as tuning files name it.
std::string cpu_name();

/// One executor's choices, and what has become of them.
class Tuning {
 public:
  /// Without `choices`, those in `options.tuning` for this CPU and number of threads.
  Tuning(const ExecutorOptions& options, KernelChoices choices);
  Tuning(const Tuning&) = delete;
  Tuning& operator=(const Tuning&) = delete;
  ~Tuning();

  bool empty() const { return choices_.empty(); }

  /// The name of the kernel to try first, or "".
  std::string kernel_for(const std::string& key) const;

  /// A step has been given `kernel`, and these are the reasons why others declined.
  void note_step(const std::string& key, const std::string& kernel,
                 const std::vector<std::string>& declined);

  /// Warns, once, of the file's choices that no step so far has taken. The destructor does too.
  void warn_of_unused();

 private:
  std::filesystem::path file_;
  KernelChoices choices_;
  std::map<std::string, std::string> unused_;  // By key: why the kernel declined, or "" if unmet.
  bool planned_ = false;
};

}  // namespace opscope
