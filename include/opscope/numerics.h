// Finding the node that goes wrong: the options and results of `diff` and `check`.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opscope/model.h"
#include "opscope/reports.h"

namespace opscope {

struct TensorStats {
  // Of the finite elements; NaN if there are none.
  double min = kNotMeasured;
  double max = kNotMeasured;
  double mean = kNotMeasured;
  double deviation = kNotMeasured;

  std::int64_t zeros = 0;
  std::int64_t subnormals = 0;
  std::int64_t infs = 0;
  std::int64_t nans = 0;
  std::int64_t float16_overflows = 0;  ///< Finite, but too large for it. Masks are left out.

  static TensorStats of(const Tensor& tensor);

  OPSCOPE_FIELDS(min, max, mean, deviation, zeros, subnormals, infs, nans, float16_overflows)
};

/// One of a node's outputs.
struct NodeOutput {
  std::string name{};
  std::string node{};
  std::string op{};
  DType dtype = DType::kFloat32;
  Shape shape{};
  bool recomputed = false;             ///< See `CapturedTensor`.
  std::vector<std::int64_t> trips{};   ///< Likewise,
  std::optional<std::int64_t> call{};  ///< and likewise.

  OPSCOPE_FIELDS(name, node, op, dtype, shape, recomputed, (trips), (call))
};

struct DiffOptions {
  /// An element passes if |ours - theirs| <= atol + rtol * (|theirs| + the root mean square of
  /// their tensor). By default both suit the dtype, and rtol is ten times wider for an error that
  /// is only inherited.
  std::optional<double> rtol{};
  std::optional<double> atol{};

  /// From our tensors' names to theirs. A * on both sides stands for the same text. One that pairs
  /// no two tensors is an error.
  std::map<std::string, std::string> renames{};
  Progress progress{};

  /// Patterns with * and ?, for nodes whose differences are meant. Later nodes still answer for
  /// their own errors.
  std::vector<std::string> ignore{};

  /// These two are as in BenchOptions. Both sides are fed our tokens, or a stored reference's.
  int calls = 0;
  int decode = 0;

  /// A folder of samples: tensor files, or folders such as ONNX's test_data_set_N. Each in turn
  /// gives both sides their inputs, and the errors are pooled. The worst one is left set.
  std::filesystem::path data{};
  std::string sample{};  ///< For opscope's own use: the one of those that is being compared.
};

/// How far a tensor is from the reference's. Masked and non-finite positions must agree, and are
/// then left out; one that does not makes the error infinite.
struct TensorError {
  double max_abs = 0;
  double max_rel = 0;          ///< |ours - theirs| / (|theirs| + their root mean square).
  std::int64_t index = -1;     ///< Flat: where `max_abs` is. -1 if nothing differs.
  double ours = kNotMeasured;  ///< The two values there.
  double theirs = kNotMeasured;
  double rel_l2 = 0;
  double cosine = 1;
  double sqnr_db = std::numeric_limits<double>::infinity();

  OPSCOPE_FIELDS(max_abs, max_rel, index, ours, theirs, rel_l2, cosine, sqnr_db)
};

/// A tensor over many samples. Its errors' sums are over all, and their positions the worst one's.
struct Pooled {
  std::int64_t samples = 0;
  std::string worst_sample{};
  double min_sqnr_db = kNotMeasured;
  double max_sqnr_db = kNotMeasured;
  double min = kNotMeasured;  ///< Of the reference's finite values.
  double max = kNotMeasured;
  double signal = 0;  ///< The sum of their squares.

  OPSCOPE_FIELDS(samples, worst_sample, min_sqnr_db, max_sqnr_db, min, max, signal)
};

/// The samples that a report is about.
struct DataSet {
  std::string path{};
  std::int64_t samples = 0;
  std::string worst_sample{};
  std::vector<std::string> masks{};  ///< The inputs whose hidden positions were left out.

  OPSCOPE_FIELDS(path, samples, worst_sample, masks)
};

struct TensorDiff : NodeOutput {
  std::string reference{};  ///< The name of the tensor that it is compared with.
  TensorError error{};

  /// With the node run again on the reference's inputs. Empty where that cannot be done, as when
  /// the reference lacks them.
  std::optional<TensorError> own{};

  /// The largest change that our inputs make to the node's output, next to the reference's.
  double inherited = kNotMeasured;

  double rtol = 0;

  /// "ok", or why it is over tolerance: "differs" by the node's own doing, "inherited", "unknown"
  /// for a gap in the reference, or "excused", which is no divergence.
  std::string verdict{};
  std::string note{};
  std::optional<Pooled> pooled{};

  OPSCOPE_FIELDS(OPSCOPE_BASE(NodeOutput), reference, error, own, inherited, rtol, verdict, note,
                 (pooled))
};

struct DiffReport {
  struct Divergence {
    std::string node{};
    std::string tensor{};
    std::int64_t row = 0;  ///< In `tensors`.
    std::string reason{};

    /// If the source is unknown, the nodes that it may be, in order. `node` is where it shows.
    std::vector<std::string> suspects{};
    std::optional<std::int64_t> call{};

    /// The smallest group that is known to hold the fault, in order. `node` is one of them.
    std::vector<std::string> nodes{};

    OPSCOPE_FIELDS(node, (nodes), tensor, (call), row, reason, suspects)
  };

  /// One of the model's outputs.
  struct Output {
    std::string name{};
    std::optional<TensorError> error{};  ///< Empty if it was not compared.
    std::string verdict{};               ///< Likewise.

    OPSCOPE_FIELDS(name, error, verdict)
  };

  /// A node on quantized weights, next to the float original.
  struct Layer {
    std::string node{};
    std::string op{};
    std::string tensor{};
    double sqnr_db = 0;  ///< Of its own error, over all calls.

    OPSCOPE_FIELDS(node, op, tensor, sqnr_db)
  };

  /// The two sides' logits, over all of a generation's tokens.
  struct Generation {
    double kl_divergence = 0;  ///< The mean of KL(theirs || ours), in nats.
    double max_kl_divergence = 0;
    double equal_top_tokens = 1;                          ///< A share, from 0 to 1.
    std::optional<std::int64_t> first_different_token{};  ///< Its call.
    std::vector<std::vector<std::int64_t>> tokens{};      ///< Our top tokens, for each row.
    std::vector<std::vector<std::int64_t>> reference_tokens{};

    OPSCOPE_FIELDS(kl_divergence, max_kl_divergence, equal_top_tokens, first_different_token,
                   tokens, reference_tokens)
  };

  /// A node that is right by itself, and makes much more of the error that it is given.
  struct Amplifier {
    std::string node{};
    std::string op{};
    std::string tensor{};
    std::int64_t row = 0;
    double input_sqnr_db = 0;  ///< Of its worst input.
    double sqnr_db = 0;

    OPSCOPE_FIELDS(node, op, tensor, row, input_sqnr_db, sqnr_db)
  };

  std::string model{};
  std::string against{};

  /// The first node that "differs" or is "unknown". Else, if any error is "inherited", the
  /// amplifier, or the first such tensor.
  std::optional<Divergence> first_divergence{};

  std::vector<TensorDiff> tensors{};          ///< Those that matched, in the graph's order.
  std::vector<std::string> unmatched{};       ///< Ours, that the reference lacks.
  std::vector<std::string> only_reference{};  ///< Theirs, that we lack.
  std::vector<std::string> warnings{};
  std::vector<Output> outputs{};
  std::optional<Amplifier> amplifier{};  ///< The one that loses most, if any loses 10 dB.

  /// Where only one side has weights in blocks of 8 bits or fewer: the layers that those hurt most,
  /// the worst first.
  std::vector<Layer> worst_layers{};
  std::optional<Generation> generation{};
  std::optional<DataSet> data{};  ///< Its worst sample is the first divergence's, if there is one.

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  std::string to_html() const;
  static DiffReport from_json(std::string_view text);

  OPSCOPE_FIELDS(model, against, (data), outputs, first_divergence, amplifier, (worst_layers),
                 (generation), warnings, unmatched, only_reference, tensors)
};

struct SensitivityOptions {
  /// The same model, quantized, which says what to round and how. Without it, both factors of every
  /// convolution and matrix product get 8 bits over their range, and its bias 32 at their scale.
  std::optional<Model> quantized{};
  Progress progress{};
  std::optional<DType> dtype{};  ///< float16 or bfloat16: round to that instead.
  bool layers = false;           ///< Lower a whole layer at a time, and not one tensor.
  std::filesystem::path data{};  ///< As in DiffOptions.
};

struct TensorSensitivity {
  std::string name{};
  std::string node{};  ///< That computes it; for a weight or an input, the first that reads it.
  std::string op{};
  std::string kind{};                ///< "weight", "bias", "activation" or "layer".
  double scale = 0;                  ///< The largest, if it has several.
  double sqnr_db = 0;                ///< Of the tensor itself.
  std::string output{};              ///< The model's output that suffers most,
  TensorError harm{};                ///< and by how much.
  std::optional<Pooled> pooled{};    ///< Of that output.
  std::vector<std::string> nodes{};  ///< All of a layer's, as `nodes_to_exclude` takes them.

  OPSCOPE_FIELDS(name, node, op, kind, scale, sqnr_db, output, harm, (pooled), (nodes))
};

struct SensitivityReport {
  std::string model{};
  std::string quantized{};
  std::vector<TensorSensitivity> tensors{};  ///< The most harmful first.
  std::optional<DType> dtype{};
  std::optional<DataSet> data{};  ///< Also for one set of inputs, if a mask hides part of it.

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  static SensitivityReport from_json(std::string_view text);

  OPSCOPE_FIELDS(model, quantized, (dtype), (data), tensors)
};

struct CheckOptions {
  /// Patterns with * and ?, for nodes whose Infs and NaNs are meant, and count as supplied.
  std::vector<std::string> ignore{};
  Progress progress{};
  int calls = 0;  ///< These two are as in BenchOptions. The first call with a finding is the last.
  int decode = 0;
  std::filesystem::path data{};  ///< As in DiffOptions.
};

struct TensorCheck : NodeOutput {
  TensorStats stats{};

  /// Of its Infs or NaNs, if it has any: "created" here, "inherited" from such a node, "supplied"
  /// by a mask or an input, "guarded" by IsNaN and Where, or created here and later "discarded".
  std::string origin{};

  /// Of many: the first in which it has an Inf or a NaN, else that of its largest magnitude.
  std::string worst_sample{};
  double finite = 0;  ///< For opscope's own use: the number of elements behind its mean.

  OPSCOPE_FIELDS(OPSCOPE_BASE(NodeOutput), stats, origin, (worst_sample))
};

struct CheckReport {
  struct Input {
    std::string name{};
    double value = kNotMeasured;  ///< At the same position, if the op is element-wise.
    TensorStats stats{};

    OPSCOPE_FIELDS(name, value, stats)
  };

  struct Finding {
    std::string node{};
    std::string op{};
    std::string tensor{};
    std::int64_t index = 0;  ///< Flat.
    Shape position{};
    std::vector<std::int64_t> trips{};
    double value = kNotMeasured;
    std::vector<Input> inputs{};
    std::string note{};

    /// Of an Inf or a NaN: it shows in an "output", is "hidden" in finite values that do, or is
    /// "discarded". Findings rank in that order, and then in the graph's.
    std::string fate{};
    std::optional<std::int64_t> call{};
    std::string sample{};

    OPSCOPE_FIELDS(node, op, tensor, (call), (sample), index, position, (trips), value, inputs,
                   note, fate)
  };

  std::string model{};
  std::optional<Finding> first_inf{};
  std::optional<Finding> first_nan{};
  std::optional<Finding> first_nonfinite{};  ///< The one of the two that ranks first.
  std::optional<Finding> first_bad_scale{};  ///< A quantization scale that is 0, Inf or NaN.
  std::vector<TensorCheck> tensors{};        ///< In the graph's order.
  std::vector<std::string> warnings{};
  std::optional<DataSet> data{};

  /// Whether there is any finding.
  bool found() const { return first_nonfinite || first_bad_scale; }

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
  std::string to_html() const;
  static CheckReport from_json(std::string_view text);

  OPSCOPE_FIELDS(model, (data), first_inf, first_nan, first_nonfinite, first_bad_scale, warnings,
                 tensors)
};

}  // namespace opscope
