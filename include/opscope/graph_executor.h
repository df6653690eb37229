#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opscope/model.h"
#include "opscope/tensor.h"

namespace opscope {

/// A name or a position. Text is always a name, even "65".
struct NameOrIndex {
  // NOLINTBEGIN(google-explicit-constructor): converting is this type's purpose.
  NameOrIndex(const char* text) : name(text) {}
  NameOrIndex(std::string text) : name(std::move(text)) {}
  NameOrIndex(std::string_view text) : name(text) {}
  template <std::integral T>
  NameOrIndex(T position) : index(static_cast<std::int64_t>(position)) {}
  // NOLINTEND(google-explicit-constructor)

  std::string name{};
  std::optional<std::int64_t> index{};
};

enum class Kernels {
  kFast,
  kReference,  ///< Slow, plain CPU kernels that work in float64, one for each node.
};

/// What the factors of convolutions and matrix products are rounded to. Sums stay float32.
/// On a GPU, fp16 and bf16 also keep their results in 16 bits. The CPU has fp32 and bf16.
enum class Precision { kFp32, kTf32, kFp16, kBf16 };

struct ExecutorOptions {
  std::string device = "cpu";  ///< "cpu", "cuda" or "cuda:N".
  int threads = 0;             ///< 0: one for each physical core that the process may use.
  Kernels kernels = Kernels::kFast;
  bool fuse = true;
  std::vector<std::string> disabled_fusions{};  ///< By name, when `fuse` is on.
  int max_cached_plans = 16;                    ///< Sets of input shapes kept ready to run.
  Precision precision = Precision::kFp32;
  std::filesystem::path tuning{};  ///< Kernel choices saved by `DebugExecutor::tune`.

  /// fp16 or bf16: on the CPU and unfused, round every float32 weight, input and result to it.
  Precision emulate = Precision::kFp32;

  /// The folder under which the graph's checkpoint ops may write and read. Empty: nowhere.
  std::filesystem::path checkpoint_root{};

  /// The newest instruction set to use, such as "avx2". Empty: the best that the CPU has.
  std::string max_isa{};

  /// From inputs to outputs. After each run, the output becomes the input. A * on both sides stands
  /// for the same text. One that is not set starts empty along a symbolic length, else as zeros.
  std::map<std::string, std::string> state{};
};

/// Runs a Model. Executors of one Model share its weights, packed ones included. An executor
/// belongs to one thread at a time.
class GraphExecutor {
 public:
  explicit GraphExecutor(const Model& model, const ExecutorOptions& options = {});
  GraphExecutor(GraphExecutor&&) noexcept;
  GraphExecutor& operator=(GraphExecutor&&) noexcept;
  virtual ~GraphExecutor();

  const Model& model() const;
  const std::vector<TensorInfo>& inputs() const { return model().inputs(); }
  const std::vector<TensorInfo>& outputs() const { return model().outputs(); }

  /// The options in force, with `threads` resolved.
  const ExecutorOptions& options() const;

  /// Copies `value` in.
  void set_input(const NameOrIndex& input, const Tensor& value);

  /// Each run reads `value`'s own memory, and never writes to it.
  void set_input_zero_copy(const NameOrIndex& input, const Tensor& value);

  /// Each run writes this output into `destination`, which must have its dtype and shape and must
  /// not overlap an input. `Tensor()` undoes it.
  void set_output_zero_copy(const NameOrIndex& output, const Tensor& destination);

  /// Leaves the outputs in the GPU's memory, where `get_output_zero_copy` then gives them.
  void keep_outputs_on_device(bool keep = true);

  /// The cudaStream_t on which the caller writes and reads its device tensors; at first CUDA's
  /// default stream. Each call's work comes after all that has been queued there, and has ended
  /// when the call returns.
  void set_stream(std::uintptr_t stream);

  /// Replaces some or all weights for this executor alone. After an error none has changed.
  void load_params(const TensorMap& params);
  void load_params(const std::filesystem::path& path);

  void run();

  /// The same `count` times over, with the state that the options name.
  void run_calls(int count);

  /// Starts the state afresh.
  void reset_state();

  /// Generates tokens greedily: one call on the prompt, which is the input `input_ids`, and one for
  /// each further token. Returns int64[batch, tokens]. It finds the usual names of a cache by
  /// itself, and keeps the mask and the positions in step. The executor's inputs stay as they were.
  Tensor decode(int tokens);

  /// Waits until the checkpoints of past runs are on the disk, and throws if one could not be
  /// written. A failure is otherwise thrown by the next run that saves one.
  void flush_checkpoints();

  /// A copy, which keeps its values across later runs. Never stale: after an input or weight has
  /// changed, it is an error until the next run.
  Tensor get_output(const NameOrIndex& output);

  /// The executor's own memory, which the next run overwrites.
  Tensor get_output_zero_copy(const NameOrIndex& output);

  Tensor get_input(const NameOrIndex& input) const;

  class Impl;
  Impl& impl() const { return *impl_; }  ///< For opscope's own use.

 protected:
  explicit GraphExecutor(std::unique_ptr<Impl> impl);

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace opscope
