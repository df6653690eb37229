// What the DebugExecutor returns. Times are in microseconds; one that could not be measured is NaN
// here and null in JSON.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opscope/statistics.h"
#include "opscope/tensor.h"

namespace opscope {

/// Told how far some long work has come. An exception from it ends the work.
using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

/// A tensor as a step reads or writes it.
struct StepTensor {
  std::string name{};
  TensorType type{};
  std::string layout{};  ///< "row-major", "channels-last", "packed" or "strides[...]".
  std::string stored{};  ///< The dtype that it lies in, if that is not its own.

  OPSCOPE_FIELDS(name, type, layout, (stored))
};

/// One kernel launch.
struct StepInfo {
  std::string name{};
  std::string op{};  ///< When fused, the main node's, or the one that the nodes spell out.
  std::string kernel{};
  std::string device{};
  std::vector<std::string> nodes{};  ///< None for an inserted copy, or for a part of a composite.
  std::vector<std::string> ops{};    ///< Each of those nodes' op, or those that the part computes.
  std::string parent{};              ///< The If, Loop or composite that holds the step, if any.
  std::string module{};              ///< The PyTorch module of its costliest node, if known.
  std::vector<StepTensor> inputs{};
  std::vector<StepTensor> outputs{};
  std::int64_t flops = 0;
  std::int64_t kernel_flops = 0;  ///< What this kernel does of them: Winograd needs fewer.
  std::int64_t bytes = 0;         ///< The least that it must read and write.
  std::int64_t weight_bytes = 0;  ///< The part of those that is constant.
  std::int64_t live_bytes = 0;    ///< All the tensors alive while it runs, weights aside.
  std::map<std::string, std::string>
      attributes{};                     ///< Of a compiled function: its hash and layouts.
  std::vector<std::string> declined{};  ///< Why not another kernel, or a fusion that nearly fits.
  std::string part_of{};  ///< The composite node, such as an Einsum, whose work the step does.

  /// "int8" or "bf16", if the CPU multiplies in that. Another runtime's may be "fp32" or "fp16".
  std::string precision{};
  std::string provider{};  ///< Another runtime's execution provider.

  OPSCOPE_FIELDS(name, op, kernel, device, nodes, ops, (parent), (module), inputs, outputs, flops,
                 kernel_flops, bytes, weight_bytes, live_bytes, (attributes), declined, (part_of),
                 (precision), (provider))
};

/// A node that is in no step.
struct ElidedNode {
  std::string name{};
  std::string op{};
  std::string reason{};  ///< "constant", "view", "unused" or "not run".

  OPSCOPE_FIELDS(name, op, reason)
};

struct Machine {
  std::string cpu{};
  std::string simd{};  ///< The instruction set that the kernels use.
  int cores = 0;
  std::string accelerator{};  ///< The card and its libraries, if one is in use.
  std::string system{};
  std::string compiler{};
  std::string opscope{};  ///< Its version.

  /// Whether the calling thread treats subnormal floats as zero. Unknown in an older report.
  std::optional<bool> flush_to_zero{};

  OPSCOPE_FIELDS(cpu, simd, cores, (accelerator), system, compiler, opscope, flush_to_zero)
};

/// The executor's options in force, as the command spells them.
struct RunOptions {
  std::string kernels{};
  bool fuse = true;
  std::vector<std::string> disabled_fusions{};
  std::string precision{};
  std::string emulate{};  ///< Empty for none, as are the next.
  std::string tuning{};
  std::string max_isa{};

  OPSCOPE_FIELDS(kernels, fuse, disabled_fusions, precision, emulate, tuning, (max_isa))
};

/// The other runtime that a report is about.
struct RuntimeInfo {
  std::string name{};
  std::string version{};
  std::map<std::string, std::string> options{};

  OPSCOPE_FIELDS(name, version, options)
};

struct MemoryUse {
  struct Live {
    std::string name{};
    std::int64_t bytes = 0;

    OPSCOPE_FIELDS(name, bytes)
  };

  std::int64_t weight_bytes = 0;   ///< As stored in the model.
  std::int64_t arena_bytes = 0;    ///< Intermediate tensors, with storage reused.
  std::int64_t scratch_bytes = 0;  ///< The kernels' working memory.
  std::int64_t peak_bytes = 0;     ///< The largest `live_bytes`.
  std::string peak_step{};
  std::vector<Live> peak_tensors{};  ///< Those alive there, the largest first.

  OPSCOPE_FIELDS(weight_bytes, arena_bytes, scratch_bytes, peak_bytes, peak_step, peak_tensors)
};

/// What every report says about the run that it describes.
struct ReportHeader {
  std::string model{};  ///< Its file, if it came from one.
  std::string device{};
  int threads = 0;
  Machine machine{};
  std::vector<StepTensor> inputs{};
  MemoryUse memory{};
  std::vector<ElidedNode> elided{};
  std::vector<std::string> warnings{};
  std::optional<RunOptions> options{};  ///< Unknown in an older report.
  std::optional<std::uint64_t> seed{};  ///< Of generated inputs; for whoever generates them to set.
  std::optional<RuntimeInfo> runtime{};  ///< If so, `memory` and `options` are not known.

  OPSCOPE_FIELDS(model, (runtime), device, threads, options, machine, inputs, seed, warnings,
                 memory, elided)
};

struct TableOptions {
  int width = 120;   ///< Columns of text to fit in.
  int max_rows = 0;  ///< 0: all.
};

struct PlanReport : ReportHeader {
  std::vector<StepInfo> steps{};

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  static PlanReport from_json(std::string_view text);

  OPSCOPE_FIELDS(OPSCOPE_BASE(ReportHeader), steps)
};

/// The result of `bench`.
struct BenchReport {
  std::string model{};
  std::string device{};
  int threads = 0;
  Machine machine{};
  double median_us = kNotMeasured;
  std::array<double, 2> ci95_us{kNotMeasured, kNotMeasured};
  double first_us = kNotMeasured;  ///< The first run, with any planning and packing.
  std::vector<double> samples_us{};
  std::optional<RunOptions> options{};  ///< These two are as in ReportHeader.
  std::optional<std::uint64_t> seed{};

  std::optional<std::int64_t> calls{};  ///< In each run, if there are several.

  // For a generation, as medians. Tokens are counted over all rows of the batch.
  std::optional<std::int64_t> prompt_tokens{};
  std::optional<double> first_token_us{};  ///< The call on the prompt.
  std::optional<double> prefill_tokens_per_s{};
  std::optional<double> decode_tokens_per_s{};  ///< Empty if only one token is generated.

  std::optional<RuntimeInfo> runtime{};

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  static BenchReport from_json(std::string_view text);

  OPSCOPE_FIELDS(model, (runtime), device, threads, options, machine, seed, median_us, ci95_us,
                 first_us, (calls), (prompt_tokens), (first_token_us), (prefill_tokens_per_s),
                 (decode_tokens_per_s), samples_us)
};

struct StepTiming : StepInfo {
  std::int64_t number = 0;           ///< Calls in each repeat, after any growth.
  std::vector<double> samples_us{};  ///< The time of one call, for each repeat.
  double median_us = kNotMeasured;
  double first_us = kNotMeasured;  ///< The warm-up call.
  std::int64_t calls = 1;          ///< In one run: more than 1 inside a loop.
  std::string note{};

  OPSCOPE_FIELDS(OPSCOPE_BASE(StepInfo), number, samples_us, median_us, first_us, calls, note)
};

/// The result of `run_individual`, in execution order.
struct TimingReport : ReportHeader {
  std::vector<StepTiming> steps{};

  /// For a generation, in place of `steps`: "prefill", and "decode" at its last token.
  std::vector<TimingReport> phases{};
  std::string name{};  ///< Of a phase.

  auto begin() const { return steps.begin(); }
  auto end() const { return steps.end(); }
  std::size_t size() const { return steps.size(); }
  const StepTiming& operator[](std::size_t index) const { return steps.at(index); }

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  static TimingReport from_json(std::string_view text);

  OPSCOPE_FIELDS((name), OPSCOPE_BASE(ReportHeader), steps, (phases))
};

/// The result of `tune`.
struct TuningReport {
  struct Choice {
    std::string step{};  ///< An op and its shapes, which several steps may share.
    std::string default_kernel{};
    double default_us = kNotMeasured;
    std::string kernel{};
    double us = kNotMeasured;

    OPSCOPE_FIELDS(step, default_kernel, default_us, kernel, us)
  };

  std::vector<Choice> choices{};

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  static TuningReport from_json(std::string_view text);

  OPSCOPE_FIELDS(choices)
};

}  // namespace opscope
