#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "opscope/debug_executor.h"
#include "opscope/inputs.h"
#include "opscope/runtime_executor.h"

namespace opscope {

struct RemoteOptions {
  std::string token{};  ///< By default, the environment's OPSCOPE_TOKEN.

  /// The PEM certificate to trust, in place of the system's. TLS is used if this is given, and for
  /// any address but loopback.
  std::filesystem::path tls_ca{};

  /// For each job, from when its worker starts. 0: the server's, which is also the most.
  double deadline_s = 0;

  /// Runs the model on a runtime that is installed there, as a `RuntimeExecutor` does. The server
  /// must allow native code.
  std::optional<RuntimeOptions> runtime{};
};

/// Runs a model on a machine where `opscope serve` runs. Every path is on this machine, and the
/// model is loaded only on the other. Inputs are kept here, and each call that computes is one job
/// there, where the model stays loaded between them. The functions are `DebugExecutor`'s.
class RemoteExecutor {
 public:
  /// `address` is HOST:PORT, or ssh://[USER@]HOST[:PORT][/PROGRAM], which starts a server there.
  RemoteExecutor(const std::string& address, const std::filesystem::path& model,
                 const ExecutorOptions& options = {}, const LoadOptions& load = {},
                 const RemoteOptions& remote = {});

  /// Another model, or other options, on the same server: a reference for `diff`.
  RemoteExecutor beside(const std::filesystem::path& model, const ExecutorOptions& options = {},
                        const LoadOptions& load = {}) const;
  RemoteExecutor beside(const std::filesystem::path& model, const ExecutorOptions& options,
                        const LoadOptions& load,
                        const std::optional<RuntimeOptions>& runtime) const;

  RemoteExecutor(RemoteExecutor&&) noexcept;
  RemoteExecutor& operator=(RemoteExecutor&&) noexcept;
  ~RemoteExecutor();

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// As the function of that name does for a Model.
  TensorMap generate_inputs(const TensorMap& given = {}, const GenerateOptions& options = {});

  void set_input(const NameOrIndex& input, const Tensor& value);
  void load_params(const TensorMap& params);

  void run();
  void run_calls(int count);
  void reset_state();
  Tensor decode(int tokens);

  /// An error unless `run` has been called since the inputs and weights last changed.
  Tensor get_output(const NameOrIndex& output);

  Tensor get_tensor(const std::string& name);
  Tensor get_node_output(const NameOrIndex& node, int output = 0);
  void set_tensor(const std::string& name, const Tensor& value);
  void clear_replacements();

  PlanReport plan();
  BenchReport bench(const BenchOptions& options = {});
  TimingReport run_individual(const TimingOptions& options = {});

  /// Of collectors, only those from `builtin_metrics` can be sent.
  Profile profile(const ProfileOptions& options = {});

  /// For the other machine's CPU.
  TuningReport tune(const std::filesystem::path& path, const Progress& progress = {});

  std::int64_t dump(const std::filesystem::path& path, const CaptureOptions& options = {});

  /// Both sides run on this executor's server.
  DiffReport diff(RemoteExecutor& reference, const DiffOptions& options = {});
  DiffReport diff(const TensorMap& reference, const DiffOptions& options = {});
  DiffReport diff(const std::filesystem::path& dump_or_tensor_file,
                  const DiffOptions& options = {});
  DiffReport diff_reference_kernels(const DiffOptions& options = {});

  SensitivityReport sensitivity(const SensitivityOptions& options = {});
  CheckReport check(const CheckOptions& options = {});

  // As `to_json`, `to_csv` and `dump` in tvm.h.
  std::string to_tvm_json(const Profile& profile);
  std::string to_tvm_csv(const Profile& profile);
  std::filesystem::path dump_for_tvm(const std::filesystem::path& root,
                                     const CaptureOptions& options = {});

 private:
  struct Impl;
  explicit RemoteExecutor(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace opscope
