// What a client asks of a worker, and what it gets back, as JSON. A job has a folder of its own,
// and every file that it names is relative to that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opscope/debug_executor.h"
#include "opscope/error.h"
#include "opscope/inputs.h"
#include "opscope/limits.h"
#include "opscope/runtime_executor.h"

namespace opscope::remote {

/// A job has a later version only if it holds what an older server would pass over.
inline constexpr int kJobVersion = 1;
inline constexpr int kStateVersion = 2;  ///< State, calls or another runtime.
inline constexpr int kReplacingVersion = 3;

inline constexpr const char* kJobFile = "job.json";
inline constexpr const char* kResults = "results";  ///< The folder that is sent back. In it:
inline constexpr const char* kResultFile = "result.json";
inline constexpr const char* kLogFile = "log.txt";
inline constexpr const char* kTuningFile = "tuning.json";

/// A tensor whose elements are a whole file.
struct TensorFile {
  std::string name{};
  TensorType type{};
  std::string file{};
};

/// An executor to make.
struct Subject {
  std::string model{};
  std::string params{};
  std::string lib{};
  std::string tuning{};
  bool allow_native = false;
  ExecutorOptions options{};  ///< Without its paths.
  std::vector<TensorFile> inputs{};
  std::vector<TensorFile> weights{};
  std::optional<RuntimeOptions> runtime{};  ///< An adapter's file is among the job's.
  std::vector<TensorFile> replacements{};

  /// Equal for two that can share an executor.
  std::string key() const;
  std::string to_json() const;
};

struct Job {
  /// describe, generate, run, decode, tensor, node_output, sources, plan, bench, time, profile,
  /// tune, dump, diff, sensitivity, check, tvm-json, tvm-csv or tvm-dump.
  std::string task{};
  Subject subject{};
  std::optional<Subject> reference{};
  std::optional<std::vector<TensorFile>> tensors{};  ///< Given inputs, or a stored reference.

  /// A stored reference, a quantized model, a profile or a tuning file; or the name of the dump
  /// among the results.
  std::string file{};

  std::optional<NameOrIndex> which{};  ///< A tensor or a node,
  int output = 0;                      ///< and one of its outputs.
  int count = 1;                       ///< Of calls to run, or of tokens to decode.
  std::vector<std::string> metrics{};

  GenerateOptions generate{};
  BenchOptions bench{};
  TimingOptions timing{};
  ProfileOptions profile{};
  CaptureOptions capture{};
  DiffOptions diff{};
  CheckOptions check{};
  SensitivityOptions sensitivity{};

  Limits limits = opscope::limits();
  int version = kJobVersion;

  std::string to_json() const;
  static Job parse(std::string_view text);
};

struct Result {
  std::optional<ErrorCode> failure{};
  std::string text{};  ///< The failure's message, a report, or a folder among the results.
  std::vector<TensorFile> tensors{};
  std::int64_t count = 0;  ///< Of dumped tensors.
  std::vector<TensorInfo> inputs{};
  std::vector<TensorInfo> outputs{};
  std::map<std::string, std::string> state{};  ///< The output that each input of state takes.
  std::vector<std::string> sources{};          ///< What a tensor is computed from, itself included.

  std::string to_json() const;
  static Result parse(std::string_view text);
};

/// Read-only, in the mapped file.
Tensor map_tensor(const std::filesystem::path& folder, const TensorFile& tensor);

}  // namespace opscope::remote
