// Mixing precisions: keeping as much of a model in a low one as its accuracy allows.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "opscope/remote_executor.h"

namespace opscope {

struct MixOptions {
  std::string to{};                ///< "fp16", "bf16", or the file of the same model, quantized.
  std::filesystem::path data{};    ///< Samples, as in DiffOptions.
  double min_sqnr_db = 40;         ///< What every output must reach over those.
  std::filesystem::path output{};  ///< The ONNX file to write, if any.

  TensorMap inputs{};          ///< For each sample that lacks them.
  ExecutorOptions executor{};  ///< For the search.
  Progress progress{};

  // With either of these, the layers are timed there, and the result is judged there.
  std::optional<RuntimeOptions> runtime{};
  std::string server{};  ///< An address, as a RemoteExecutor takes it.
  RemoteOptions remote{};
};

struct MixReport {
  /// A node that is in float32 again.
  struct Restored {
    std::string node{};
    std::string op{};
    double gain_db = 0;  ///< Of its whole group, on the costliest member, and 0 on the others.
    double cost_us = 0;
    std::int64_t group = 0;  ///< The point of the curve at which it is restored.
    std::string reason{};    ///< "accuracy", or "overflow" if its values do not fit.

    OPSCOPE_FIELDS(node, op, gain_db, cost_us, group, reason)
  };

  /// The model with the first so many groups restored, on the search's samples.
  struct Point {
    std::string node{};  ///< The latest group's costliest. Empty for the first point.
    std::int64_t restored = 0;
    double sqnr_db = 0;
    double latency_us = 0;  ///< `low_us`, and the costs so far.

    OPSCOPE_FIELDS(node, restored, sqnr_db, latency_us)
  };

  std::string model{};
  std::string to{};
  std::string output{};  ///< Empty if no file was written.
  std::string judge{};   ///< What ran the model for the figures below.
  std::optional<DataSet> data{};
  double min_sqnr_db = 0;
  bool reached = false;  ///< With some of the arithmetic still in the low precision.

  // Each is of the worst output.
  double sqnr_db = kNotMeasured;           ///< Over all samples.
  double search_sqnr_db = kNotMeasured;    ///< Over those that the search used,
  double held_out_sqnr_db = kNotMeasured;  ///< and over the others.
  double low_sqnr_db = kNotMeasured;       ///< Over all, with nothing restored.
  std::int64_t held_out_samples = 0;

  double low_share = 0;  ///< Of the layers' FLOPs, from 0 to 1: those that stay low.
  double low_us = kNotMeasured;
  double mixed_us = kNotMeasured;
  double original_us = kNotMeasured;
  std::int64_t trials = 0;

  std::vector<Restored> restored{};
  std::vector<std::string> nodes_to_exclude{};  ///< For ONNX Runtime's quantizer.
  std::vector<Point> curve{};
  std::vector<std::string> warnings{};

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  std::string to_html() const;
  static MixReport from_json(std::string_view text);

  OPSCOPE_FIELDS(model, to, output, judge, data, min_sqnr_db, reached, sqnr_db, search_sqnr_db,
                 held_out_sqnr_db, low_sqnr_db, held_out_samples, low_share, low_us, mixed_us,
                 original_us, trials, restored, nodes_to_exclude, curve, warnings)
};

/// Restores to float32 those layers of the low model that gain the most accuracy for their time,
/// until the goal is reached. If it cannot be, no file is written.
MixReport mix(const Model& original, const MixOptions& options);

}  // namespace opscope
