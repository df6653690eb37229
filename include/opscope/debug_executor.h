#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "opscope/graph_executor.h"
#include "opscope/numerics.h"
#include "opscope/profile.h"

namespace opscope {

class RuntimeExecutor;

struct BenchOptions {
  int runs = 0;    ///< 0: about a second's worth.
  int warmup = 3;  ///< Untimed runs after the first.
  Progress progress{};

  // With one of these, a run is all of the calls. The executor's state stays as it was.
  int calls = 0;   ///< With state: make so many calls, from the state that the executor has now.
  int decode = 0;  ///< Or generate so many tokens, as `GraphExecutor::decode` does.
};

enum class TimingMode {
  kIsolated,  ///< Each step is called again and again, alone, on its real inputs.
  kInOrder,   ///< Whole runs are repeated, and `min_repeat_ms` applies to the batch of runs.
};

struct TimingOptions {
  int number = 10;           ///< Calls in each repeat; grows until a repeat lasts `min_repeat_ms`.
  int repeat = 5;            ///< Samples for each step.
  double min_repeat_ms = 0;  ///< The shortest batch that counts.
  TimingMode mode = TimingMode::kIsolated;
  std::optional<NameOrIndex> node{};  ///< Time only the step that holds this node.
  double cooldown_ms = 0;             ///< A pause after each repeat.
  bool cold_cache = false;            ///< Evict the caches before each call.
  double deadline_ms = 0;             ///< Stop after about this long; 0 for no limit.
  int cooldown_every = 1;             ///< Pause only after the first repeat of every so many.
  Progress progress{};
  int calls = 0;  ///< These two are as in BenchOptions.
  int decode = 0;
};

struct CaptureOptions {
  /// Patterns with * and ?, each matched against tensor names and node names. Empty: every tensor.
  std::vector<std::string> only{};
  std::optional<NameOrIndex> until{};  ///< Run and capture only this node and what it needs.
  std::vector<std::string> ops{};      ///< Only the outputs of these ops. Empty: any.
  bool stats_only = false;             ///< For a dump: statistics in the manifest, and no values.
  Progress progress{};
  int calls = 0;  ///< These two are as in BenchOptions.
  int decode = 0;
};

struct ExtractOptions {
  std::optional<NameOrIndex> from{};  ///< The first node; by default, `to`.
  NameOrIndex to = "";                ///< The last node. Those on any path between are taken too.
  bool json = false;                  ///< In a folder: graph JSON rather than ONNX.
  std::vector<std::string> nodes{};   ///< In place of `from` and `to`: these, and any between them.
};

struct CapturedTensor {
  std::string name{};
  std::string node{};
  Tensor value{};                      ///< A copy, row-major.
  bool recomputed = false;             ///< The run never stores it, so it was worked out aside.
  std::vector<std::int64_t> trips{};   ///< The trip of each loop around it, outermost first.
  std::optional<std::int64_t> call{};  ///< From 0, if several are made.
};

/// A GraphExecutor that can be timed and looked into. It uses the same plan, kernels and memory, so
/// its results have the same bits.
class DebugExecutor : public GraphExecutor {
 public:
  explicit DebugExecutor(const Model& model, const ExecutorOptions& options = {});

  /// The steps and memory for the current inputs.
  PlanReport plan();

  /// Times whole runs, unobserved.
  BenchReport bench(const BenchOptions& options = {});

  /// Times each step by itself.
  TimingReport run_individual(const TimingOptions& options = {});

  /// Times each step inside whole runs, interleaved with unobserved ones.
  Profile profile(const ProfileOptions& options = {});

  /// The same as `run`, and adds the run and its steps to a timeline.
  void trace(Timeline& timeline);

  /// Times the CPU kernels that could run each step, and adds the fastest to a tuning file, under
  /// this CPU, number of threads and the step's shapes. This executor's own choices do not change.
  TuningReport tune(const std::filesystem::path& path, const Progress& progress = {});

  /// Runs what this node needs and has not been computed yet. Only the inputs that the node depends
  /// on need be set. The functions below, and `get_output`, do the same for what they return.
  void execute_node(const NameOrIndex& node);

  Tensor get_node_output(const NameOrIndex& node, int output = 0);
  Tensor get_tensor(const std::string& name);

  /// A tensor by name, else the first output of the node with that name or index.
  Tensor debug_get_output(const NameOrIndex& tensor_or_node);

  /// Replaces a tensor for everything that follows it. This lasts until an input or weight that it
  /// depended on changes, or until `clear_replacements`.
  void set_tensor(const std::string& name, const Tensor& value);
  void clear_replacements();

  /// Runs the graph, and hands over each node's outputs as they appear.
  void capture(const std::function<void(CapturedTensor)>& receive,
               const CaptureOptions& options = {});

  /// Captures into one file if the name ends in .npz or .safetensors. Otherwise into a folder that
  /// is new, empty or an earlier dump: .npy files, manifest.json and _SUCCESS. Returns their
  /// number.
  std::int64_t dump(const std::filesystem::path& path, const CaptureOptions& options = {});

  /// Walks the graph beside a reference, and finds the first node that differs from it. It is an
  /// error if no tensor matches. An input that the other executor lacks is set from this one's.
  DiffReport diff(DebugExecutor& reference, const DiffOptions& options = {});
  DiffReport diff(RuntimeExecutor& reference, const DiffOptions& options = {});
  DiffReport diff(const TensorMap& reference, const DiffOptions& options = {});
  DiffReport diff(const std::filesystem::path& dump_or_tensor_file,
                  const DiffOptions& options = {});
  DiffReport diff_reference_kernels(const DiffOptions& options = {});

  /// Quantizes one tensor of this float model at a time, and ranks them by harm to the outputs.
  SensitivityReport sensitivity(const SensitivityOptions& options = {});

  /// Finds the nodes that create the first Inf and the first NaN.
  CheckReport check(const CheckOptions& options = {});

  /// Writes some nodes as a model of their own, with the inputs and outputs that they have in this
  /// run. `path` is a folder, or the model's file if it ends in .onnx or .json. Returns the files:
  /// the model, its inputs, its outputs.
  std::vector<std::filesystem::path> extract(const std::filesystem::path& path,
                                             const ExtractOptions& options);

  /// Runs up to a node's step, and saves the inputs and every tensor that is alive after it.
  void save_state(const std::filesystem::path& folder, const NameOrIndex& node);

  /// Takes up such a state, perhaps from another process. `get_output` and the like then run only
  /// the later steps, and with the same options give the same bits.
  void resume(const std::filesystem::path& folder);
};

}  // namespace opscope
