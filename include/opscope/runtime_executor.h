// Profiling and debugging a model on another runtime.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "opscope/debug_executor.h"
#include "opscope/inputs.h"

namespace opscope {

struct RuntimeOptions {
  std::string name = "onnxruntime";  ///< Or "openvino", or an adapter's file, which ends in .py.
  std::map<std::string, std::string> options{};  ///< For the adapter.
  int threads = 0;                               ///< 0: the runtime's own choice.

  /// The interpreter that has the runtime. By default $OPSCOPE_PYTHON, or else python3.
  std::filesystem::path python{};

  double timeout_s = 300;  ///< For loading the model, and for each run. 0: no limit.
};

/// Runs a model on the user's own installed runtime, in a child process, with its optimisations
/// on. The model may have ops that opscope lacks. The functions are `DebugExecutor`'s. A crash or a
/// hang of the runtime is an Error, after which the next call starts it again.
class RuntimeExecutor {
 public:
  explicit RuntimeExecutor(const std::filesystem::path& model, const RuntimeOptions& runtime = {},
                           const LoadOptions& load = {});
  RuntimeExecutor(RuntimeExecutor&&) noexcept;
  RuntimeExecutor& operator=(RuntimeExecutor&&) noexcept;
  ~RuntimeExecutor();

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// As the function of that name does for a Model.
  TensorMap generate_inputs(const TensorMap& given = {}, const GenerateOptions& options = {});

  void set_input(const NameOrIndex& input, const Tensor& value);
  void run();
  Tensor get_output(const NameOrIndex& output);

  BenchReport bench(const BenchOptions& options = {});
  Profile profile(const ProfileOptions& options = {});

  // These ask for as many inner tensors as leave the outputs what they are unobserved. The others
  // are recomputed by opscope from their nodes' inputs.
  std::int64_t dump(const std::filesystem::path& path, const CaptureOptions& options = {});
  DiffReport diff(RuntimeExecutor& reference, const DiffOptions& options = {});
  DiffReport diff(DebugExecutor& reference, const DiffOptions& options = {});
  DiffReport diff(const TensorMap& reference, const DiffOptions& options = {});
  DiffReport diff(const std::filesystem::path& dump_or_tensor_file,
                  const DiffOptions& options = {});
  DiffReport diff_reference_kernels(const DiffOptions& options = {});
  CheckReport check(const CheckOptions& options = {});

  /// A node brings the others of its step with it; with none named, those of the first divergence
  /// from opscope's kernels are taken. The outputs are opscope's. A fourth file is a script that
  /// holds the runtime's against them, and needs no opscope.
  std::vector<std::filesystem::path> extract(const std::filesystem::path& path,
                                             const ExtractOptions& options = {});

  class Impl;
  Impl& impl() const { return *impl_; }  ///< For opscope's own use.

 private:
  std::unique_ptr<Impl> impl_;
};

/// Runs the two by turns.
Comparison compare(RuntimeExecutor& before, RuntimeExecutor& after,
                   const CompareOptions& options = {});
Comparison compare(DebugExecutor& before, RuntimeExecutor& after,
                   const CompareOptions& options = {});
Comparison compare(RuntimeExecutor& before, DebugExecutor& after,
                   const CompareOptions& options = {});

struct ImportOptions {
  /// ONNX Runtime's optimised model, or trtexec's layer information. Without it, steps are traced
  /// to nodes by their names and ops alone.
  std::filesystem::path layers{};
  GenerateOptions shapes{};  ///< For FLOPs, where the files do not give the inputs' shapes.
};

/// Reads a profile that ONNX Runtime or trtexec wrote, under the names of the model that it ran.
Profile import_profile(const std::filesystem::path& profile, const std::filesystem::path& model,
                       const ImportOptions& options = {});

/// Compares two dumps or tensor files in the model's order. Its inputs are not needed.
DiffReport diff_files(const std::filesystem::path& ours, const std::filesystem::path& reference,
                      const std::filesystem::path& model, const DiffOptions& options = {});

}  // namespace opscope
