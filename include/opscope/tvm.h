// For programs and scripts that were written for TVM's graph executor and its debugger.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "opscope/debug_executor.h"

namespace opscope::tvm {

/// Nothing, a number, text or bytes, a tensor, or a profile.
using Value = std::variant<std::monostate, std::int64_t, double, std::string, Tensor, Profile>;

struct Function {
  std::function<Value(const std::vector<Value>&)> call{};

  template <class... Args>
  Value operator()(Args&&... args) const {
    return call({Value(std::forward<Args>(args))...});
  }
};

/// One of TVM's named functions, with TVM 0.19's arguments, node ids and input indices. It works on
/// `executor`, which must outlive it and stay where it is.
Function get_function(DebugExecutor& executor, const std::string& name);

// A report on `model` as TVM's profiler writes one.
std::string to_json(const Model& model, const Profile& profile);
std::string to_csv(const Model& model, const Profile& profile);

/// A timing as a profile of its medians, for those two.
Profile as_profile(const TimingReport& timing);

/// Writes the folder that TVM's debugger writes, under `root`, and returns it. For a TVM graph.
std::filesystem::path dump(DebugExecutor& executor, const std::filesystem::path& root,
                           const CaptureOptions& options = {});

}  // namespace opscope::tvm
