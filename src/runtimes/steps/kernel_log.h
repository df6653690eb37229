// What another runtime's profiler says, in its own names.
#pragma once

#include <unordered_map>

#include "formats/json/field.h"
#include "graph/resolved.h"

namespace opscope {

struct ForeignKernel {
  std::string name{};
  std::string op{};
  std::string kernel{};
  std::string provider{};
  std::string precision{};
  std::vector<std::string> layers{};  ///< Source nodes or tensors that it says it computes.
  std::vector<std::string> inputs{};  ///< In the optimised graph, where some names survive.
  std::vector<std::string> outputs{};
  std::vector<TensorType> input_types{};
  std::vector<TensorType> output_types{};
  int parent = kNone;  ///< The If or Loop that it runs in.
};

struct KernelLog {
  struct Call {
    int kernel = 0;
    double start_us = 0;  ///< From the start of its run.
    double us = 0;
    double own_us = 0;  ///< Without that of the calls inside it.
  };

  struct Run {
    double us = 0;
    std::vector<Call> calls{};
  };

  std::vector<ForeignKernel> kernels;  ///< In the order of their first calls.
  std::vector<Run> runs;
  std::unordered_map<std::string, int> by_key;

  /// The index of the kernel with this key, which `describe()` gives if it is new.
  template <class Describe>
  int kernel_for(const std::string& key, const Describe& describe) {
    if (const auto found = by_key.find(key); found != by_key.end()) return found->second;
    kernels.push_back(describe());
    return by_key[key] = static_cast<int>(kernels.size()) - 1;
  }
};

/// Adds the runs of ONNX Runtime's trace. `optimised` is the graph that it ran, or null.
void read_onnxruntime_trace(std::string_view text, const Graph* optimised, KernelLog& log);

/// Adds the runs that an adapter's `steps()` gave.
void read_adapter_steps(const JsonField& runs, KernelLog& log);

/// trtexec's profile has statistics, and no runs.
struct TrtexecProfile {
  std::vector<ForeignKernel> kernels;
  std::vector<double> medians_us;  ///< The means, where an older one has no medians.
  std::vector<double> means_us;
  std::int64_t runs = 0;
};
TrtexecProfile read_trtexec_profile(const JsonField& profile);

/// Adds what `--exportLayerInfo` wrote.
void add_trtexec_layers(const JsonField& info, std::vector<ForeignKernel>& kernels);

}  // namespace opscope
