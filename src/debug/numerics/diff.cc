// A node's own error is that of its result from its inputs' stand-ins, which stand_ins.h explains.
#include "debug/numerics/diff.h"

#include <cmath>
#include <unordered_set>

#include "debug/numerics/conclusion.h"
#include "debug/numerics/leeway.h"
#include "debug/numerics/pairing.h"
#include "debug/numerics/renames.h"
#include "debug/numerics/rounding.h"
#include "debug/numerics/stand_ins.h"
#include "debug/numerics/tensor_error.h"
#include "debug/numerics/tolerances.h"
#include "debug/samples/over_samples.h"
#include "formats/dumps/tensor_folder.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

bool adds_up(const std::string& op) {
  return op.ends_with("MatMul") || op.ends_with("Gemm") || op.ends_with("Conv") ||
         op == "ConvTranspose" || op == "Einsum" || op == "ReduceSum" || op == "ReduceProd" ||
         op == "CumSum";
}

bool has_nans(const Tensor& tensor) { return TensorStats::of(tensor).nans > 0; }

class Differ {
 public:
  Differ(DebugImpl& executor, TensorSource& reference, const DiffOptions& options,
         TensorSource* ours, const std::vector<std::string>& state)
      : executor_(executor),
        ours_(ours),
        reference_(reference),
        options_(options),
        state_(state),
        layers_(quantized_layers(executor, reference)),
        pairing_(executor, reference, options),
        tolerances_(options, ours ? ours->precision() : precision_of(executor.target().options()),
                    reference.precision(), pairing_.across_quantization()),
        live_(executor.runner().graph()) {
    if (!layers_.empty()) tolerances_.expect_rounded_weights();
    if (reference.is_another_runtime() || (ours && ours->is_another_runtime()))
      tolerances_.expect_another_runtime();
  }

  DiffReport run() {
    report_.model = executor_.model().impl().source;
    report_.against = reference_.description();
    if (!ours_) executor_.check_inputs();
    report_.warnings = emulation_notice(executor_);
    std::vector<std::string> names;
    for_each_output(executor_.runner().graph(),
                    [&](const ResolvedGraph& graph, ValueId id, NodeId) {
                      std::string name = pairing_.of(graph.values[id].name).name;
                      if (!name.empty()) names.push_back(std::move(name));
                    });
    reference_.expect(names);
    compare_inputs();
    const Receiver receive = [this](const ObservedTensor& seen) { visit(seen); };
    ours_ ? walk_tensors(executor_.runner(), *ours_, receive)
          : capture_tensors(executor_, {.progress = options_.progress}, true, receive);
    for (std::string& name : reference_.names()) {
      const bool is_weight = executor_.graph().source->constants.contains(name);
      if (!matched_.contains(name) && !is_weight && !pairing_.is_added_there(name))
        report_.only_reference.push_back(std::move(name));
    }
    check_something_was_compared(names);
    conclude(report_, facts_, executor_.runner().graph(), gaps_, options_);
    report_.worst_layers = worst_layers(report_.tensors, layers_);
    if (std::none_of(report_.outputs.begin(), report_.outputs.end(),
                     [](const DiffReport::Output& output) { return output.error.has_value(); }))
      report_.warnings.emplace_back("the reference has none of the model's outputs");
    return std::move(report_);
  }

 private:
  void check_something_was_compared(const std::vector<std::string>& names) const {
    if (report_.tensors.empty() || (matched_only_constants_ && !gaps_.empty() && !diverged_)) {
      throw invalid(
          "no tensor matched{}: expected names such as {} in {}, found {}; --map renames them",
          report_.tensors.empty() ? "" : " but constants",
          quoted_list(report_.tensors.empty() ? names : report_.unmatched, 3), report_.against,
          quoted_list(report_.only_reference, 3));
    }
    if (ignored_rows_ == std::ssize(report_.tensors)) {
      throw invalid("expected a tensor to compare, found that {} ignores all that matched",
                    quoted_list(options_.ignore, 3));
    }
  }

  void compare_inputs() {
    const Runner& runner = executor_.runner();
    TensorMap given;
    for (const ValueId id : executor_.graph().inputs) {
      const Tensor& ours = runner.frame().boundary(id);
      if (!ours.defined()) continue;
      if (is_float(ours.dtype())) input_sizes_[id] = root_mean_square(ours);
      const std::string& name = runner.graph().values[id].name;
      given[name] = ours;
      const Tensor theirs = reference_.input(renamed(name, options_));
      if (!theirs.defined()) continue;
      matched_.insert(renamed(name, options_));
      const double rtol =
          is_float(ours.dtype())
              ? tolerances_.rounding_of(tolerances_.precision_of_pair(ours.dtype(), theirs.dtype()))
              : 0;
      if (ours.shape() == theirs.shape() && std::ranges::count(state_, name) > 0) {
        const Tensor known = theirs.dtype() == ours.dtype() ? theirs : theirs.cast(ours.dtype());
        live_.set_input(runner.graph(), id,
                        {.known = {nullptr, known},
                         .ours = {nullptr, ours},
                         .is_ours = same_bits(known, ours),
                         .size = is_float(ours.dtype()) ? input_sizes_[id] : 0,
                         .sqnr_db = sqnr_or_worst(measure_error(ours, theirs, 0, true).error)});
      } else if (ours.shape() != theirs.shape() ||
                 measure_error(ours, theirs, 0, true).needed_rtol > rtol) {
        report_.warnings.push_back(strf("input '{}' is not the one that the reference had", name));
      }
    }
    if (!options_.sample.empty()) padding_ = Padding(given);
  }

  /// What the node's inputs have in common, without their values.
  StandIn inputs_of(const ObservedTensor& seen) const {
    StandIn all;
    // An excuse may change a body's trips or its branch, so one before it or in it covers all of
    // it.
    if (const auto inside = excused_bodies_.find(seen.outer); inside != excused_bodies_.end())
      all.join({.excuse = inside->second, .is_blind = true});
    if (seen.runner.parent()) {
      const ResolvedGraph& root = executor_.runner().graph();
      for (const ValueId id : root.nodes[seen.outer].inputs) {
        if (const StandIn* input = live_.find(root, id)) all.join({.excuse = input->excuse});
      }
    }
    all.any_shape = !all.excuse.empty();
    if (seen.node().op->value) {  // It may be seen before its input, whose shape alone it reads.
      if (open_shapes_.empty() || seen.runner.parent()) return all;
      const std::vector<bool> sources = seen.graph().ancestors(seen.node().inputs);
      for (const auto& [id, excuse] : open_shapes_) {
        if (sources[id]) all.join({.excuse = excuse, .is_blind = true, .any_shape = true});
      }
      return all;
    }
    for (const ValueId id : seen.node().inputs) {
      if (const StandIn* input = live_.find(seen.graph(), id)) {
        all.join(*input);
      } else if (!seen.runner.parent() && input_sizes_.contains(id)) {
        all.size = std::max(all.size, input_sizes_.at(id));
      }
    }
    all.any_shape |= !all.excuse.empty() && shape_follows_an_excuse(seen);
    return all;
  }

  bool shape_follows_an_excuse(const ObservedTensor& seen) const {
    const ResolvedNode& node = seen.node();
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const StandIn* input = live_.find(seen.graph(), node.inputs[i]);
      if (node.op->decides_shape(i) && input && !input->excuse.empty()) return true;
    }
    return !node.op->shapes;
  }

  /// Whether the node does arithmetic on ordinary values, so that a huge result is no mask.
  bool cannot_make_masks(const ObservedTensor& seen) const {
    const ResolvedNode& node = seen.node();
    if (!(node.op->elementwise || adds_up(node.op->name))) return false;
    return std::all_of(node.inputs.begin(), node.inputs.end(), [&](ValueId id) {
      if (id == kNone) return true;
      const HeldValue input = value_of(seen, id, &StandIn::ours);
      if (!input.defined()) return false;
      const TensorStats stats = TensorStats::of(input.value());
      return stats.infs == 0 && !(std::max(-stats.min, stats.max) >= -kMaskedInHalf);
    });
  }

  HeldValue value_of(const ObservedTensor& seen, ValueId id, HeldValue StandIn::* which) const {
    const StandIn* stand_in = live_.find(seen.graph(), id);
    return stand_in ? stand_in->*which : given_value(seen.runner, id);
  }

  /// The tensor as its node makes it alone, from the stand-ins or from our own tensors. Undefined
  /// if it cannot, as when a stand-in is an index that is out of range.
  Tensor run_again(const ObservedTensor& seen, HeldValue StandIn::* which) const try {
    const auto input = [&](ValueId id) {
      HeldValue known = value_of(seen, id, which);
      if (!known.defined()) throw invalid("no value");
      return known;
    };
    Tensor result = recompute(seen.runner, {seen.node_id()}, input).at(seen.id);
    return result.shape() == seen.known.shape() ? result : Tensor();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    return {};
  }

  /// What the side that is judged would have made of the stand-ins. One that is not our executor
  /// cannot be asked, so its result is moved by as much as they move our kernel's.
  Tensor result_on_stand_ins(const ObservedTensor& seen) const {
    Tensor again = run_again(seen, &StandIn::known);
    if (!ours_ || seen.recomputed || !again.defined()) return again;
    const Tensor alone = run_again(seen, &StandIn::ours);
    return alone.defined() ? shifted(seen.known.value(), alone, again) : Tensor();
  }

  bool ignores_node(const std::string& name) const {
    return std::any_of(options_.ignore.begin(), options_.ignore.end(),
                       [&](const std::string& pattern) { return glob_matches(pattern, name); });
  }

  bool is_ignored(const ObservedTensor& seen) const {
    return seen.is_named_by(options_.ignore) ||
           ignores_node(executor_.runner().graph().nodes[seen.outer].name);
  }

  bool is_half() const { return tolerances_.is_half(); }

  OpenResult open_result(const ObservedTensor& seen, const StandIn& inputs) const {
    const auto input = [this, &seen](int i, HeldValue StandIn::* which) {
      const std::vector<ValueId>& ids = seen.node().inputs;
      return i < std::ssize(ids) && ids[i] != kNone ? value_of(seen, ids[i], which).value()
                                                    : Tensor();
    };
    OpenResult result{seen, [input](int i) { return input(i, &StandIn::known); },
                      tolerances_.rounding_of(seen.known.dtype())};
    const Tensor x = result.input(0);
    if (!x.defined() || !is_float(x.dtype())) return result;
    // Each of two elements may have moved by the input's error, unless that is a fault itself.
    const double rounding = result.rtol * root_mean_square(x, is_half());
    const double moved = measure_error(input(0, &StandIn::ours), x, 0, is_half()).error.max_abs;
    result.slack = std::clamp(2 * moved, inputs.unchecked.empty() ? 0 : rounding,
                              Tolerances::kInheritedWidening * rounding);
    return result;
  }

  /// A tensor that our own side lacks, and that cannot be recomputed.
  void visit_absent(const ObservedTensor& seen) {
    StandIn next = inputs_of(seen);
    next.join({.is_ours = false, .unchecked = seen.node().name, .unchecked_at = seen.position});
    gaps_.insert(seen.id);
    live_.add(seen, std::move(next));
  }

  void visit(const ObservedTensor& seen) {
    live_.reach(seen.graph(), seen.trips);
    if (!seen.known.defined()) return visit_absent(seen);
    const Tensor ours = seen.known.value();
    const Pairing::Pair pair = pairing_.of(seen.name());
    Tensor theirs = pair.name.empty() ? Tensor() : reference_.take(pair.name, seen.trips);
    StandIn next = inputs_of(seen);
    tolerances_.pass(seen.node());
    const Tensor value = theirs.defined()
                             ? visit_pair(seen, ours, decoded(theirs, pair), pair, next)
                             : visit_gap(seen, ours, pair, next);
    if (seen.runner.parent() && !next.excuse.empty() &&
        (next.is_blind || next.excuse == seen.node().name))
      excused_bodies_.emplace(seen.outer, next.excuse);
    if (next.any_shape && !seen.runner.parent()) open_shapes_.emplace(seen.id, next.excuse);
    next.ours = seen.known;
    next.is_ours = !value.defined() || same_bits(value, ours);
    next.known = next.is_ours          ? seen.known
                 : seen.known.constant ? HeldValue{make_constant(value), {}}
                                       : HeldValue{nullptr, value};
    next.size = is_float(ours.dtype()) && !seen.known.constant
                    ? root_mean_square(next.known.tensor, is_half())
                    : 0;
    live_.add(seen, std::move(next));
  }

  // These two turn `next` from what the inputs have in common into what the output passes on. They
  // return its stand-in, which is undefined if ours has to serve.

  Tensor visit_gap(const ObservedTensor& seen, const Tensor& ours, const Pairing::Pair& pair,
                   StandIn& next) {
    const std::string why = is_ignored(seen)              ? "it is ignored"
                            : has_leeway(*seen.node().op) ? why_open(open_result(seen, next))
                                                          : "";
    if (!why.empty()) {
      next.excuse = seen.node().name;
      next.is_blind = true;
      next.any_shape |= is_ignored(seen);
      open_notes_.emplace(next.excuse, why);
    }
    if (!pair.name.empty()) report_.unmatched.push_back(name_with_trips(seen.name(), seen.trips));
    if (!pair.name.empty() && !seen.known.constant) {
      next.join({.unchecked = seen.node().name, .unchecked_at = seen.position});
      if (!seen.runner.parent()) gaps_.insert(seen.id);
    }
    Tensor value = next.is_ours ? Tensor() : run_again(seen, &StandIn::known);
    if (value.defined() && !pair.name.empty())
      next.sqnr_db = sqnr_or_worst(measure_error(ours, value, 0, is_half()).error);
    return value;
  }

  Tensor visit_pair(const ObservedTensor& seen, const Tensor& ours, const Tensor& theirs,
                    const Pairing::Pair& pair, StandIn& next) {
    matched_.insert({pair.name, name_with_trips(pair.name, seen.trips)});
    matched_only_constants_ &= seen.known.constant != nullptr;
    TensorDiff& row = report_.tensors.emplace_back(TensorDiff{seen.describe(), pair.name});
    if (pair.maker != kNone) {
      row.node = seen.graph().nodes[pair.maker].name;
      row.op = seen.graph().nodes[pair.maker].op->name;
    }
    facts_.push_back({seen.position, seen.runner.parent() ? kNone : seen.id, row.node});
    const bool same_shape = ours.shape() == theirs.shape();
    other_shapes_ |= !same_shape;
    const Outcome outcome = same_shape ? compare(seen, decoded(ours, pair), theirs, next, pair, row)
                                       : compare_shapes(ours, theirs, next, row);
    if (!options_.sample.empty()) {
      row.pooled = pool_of(options_.sample, row.error,
                           padding_.hide(pairing_.range_in_use(seen, pair).clamp(theirs)));
    }
    if (!seen.is_unused() && next.excuse.empty()) facts_.back().input_sqnr_db = next.sqnr_db;
    facts_.back().precision_db = tolerances_.decibels();

    const bool ignored = is_ignored(seen) || ignores_node(facts_.back().culprit);
    ignored_rows_ += ignored ? 1 : 0;
    if (outcome.is_close) {
      next.excuse.clear();
    } else if (ignored || outcome.is_open) {
      next.excuse = seen.node().name;
      row.verdict = "excused";
      if (ignored) row.note = "it is ignored";
    } else if (row.verdict != "ok" && !outcome.is_own && !next.excuse.empty()) {
      row.verdict = "excused";
      row.note = next.is_blind && open_notes_.contains(next.excuse)
                     ? strf("it cannot be judged without the reference's result for '{}': {}",
                            next.excuse, open_notes_.at(next.excuse))
                     : strf("it inherits from '{}', which may differ", next.excuse);
    }
    diverged_ |= row.verdict != "ok" && row.verdict != "excused";
    next.is_blind = next.any_shape = !same_shape && !next.excuse.empty();
    next.unchecked.clear();
    next.sqnr_db = outcome.is_weight ? INFINITY : sqnr_or_worst(row.error);
    if (!same_shape || outcome.is_weight) return {};
    if (pair.coding && !is_float(ours.dtype())) return pair.coding->encode(theirs);
    if (outcome.other_limits) return with_our_limits(theirs, ours, is_half());
    return theirs.dtype() == ours.dtype() ? theirs : theirs.cast(ours.dtype());
  }

  static Tensor decoded(const Tensor& tensor, const Pairing::Pair& pair) {
    return pair.coding && tensor.defined() && !is_float(tensor.dtype())
               ? pair.coding->decode(tensor)
               : tensor;
  }

  struct Outcome {
    bool is_close = false;      ///< The whole error is no more than a node may make by itself.
    bool is_own = false;        ///< The node is wrong, whatever its inputs inherited.
    bool is_open = false;       ///< Both sides are right, though they differ.
    bool is_weight = false;     ///< A constant that is as near as its dtype allows.
    bool other_limits = false;  ///< See `Measured`.
  };

  static void blame_the_gap(TensorDiff& row, const StandIn& inputs) {
    row.verdict = "unknown";
    row.note +=
        strf("{}the source is unknown: the reference lacks the outputs of the nodes from '{}' on",
             row.note.empty() ? "" : "; ", inputs.unchecked);
  }

  Outcome compare_shapes(const Tensor& ours, const Tensor& theirs, const StandIn& inputs,
                         TensorDiff& row) const {
    row.error = {INFINITY,     INFINITY, -1,           kNotMeasured,
                 kNotMeasured, INFINITY, kNotMeasured, kNotMeasured};
    row.note = strf("its shape is {}, and the reference's {}", ours.shape(), theirs.shape());
    row.verdict = diverged_ ? "inherited" : "differs";
    if (!diverged_ && !inputs.unchecked.empty()) blame_the_gap(row, inputs);
    return {.is_own = !inputs.any_shape};
  }

  /// A Constant node is a weight, and the reader of a weight answers for its rounding. So one that
  /// is too small for either side's dtype is no fault until a node shows that it matters.
  bool has_underflowed(const ObservedTensor& seen, const Tensor& ours, const Tensor& theirs,
                       double rtol) const {
    const std::vector<ValueId>& outputs = seen.graph().outputs;
    const DType precision = tolerances_.precision_of_pair(ours.dtype(), theirs.dtype());
    const bool is_mixed = ours.dtype() != theirs.dtype() || precision != ours.dtype();
    return is_float(precision) && is_mixed && !options_.atol &&
           measure_error(ours, theirs, underflow_of(precision), is_half()).needed_rtol <= rtol &&
           (seen.runner.parent() || std::count(outputs.begin(), outputs.end(), seen.id) == 0);
  }

  bool is_layer_noise(const ObservedTensor& seen, const TensorError& own) const {
    if (layers_.contains(seen.name())) return tolerances_.is_layer_noise(own, true);
    const bool round_alike =
        !ours_ && reference_.has_fast_kernels() && has_fast_kernels(executor_.target().options());
    return may_round_activations(seen.node()) && !round_alike &&
           tolerances_.is_layer_noise(own, false);
  }

  /// Beside its float original, a layer is broken if its error is biased, comes from weights that
  /// no rounding gives, or rivals its signal. Single elements may be far off in a sound one.
  void judge_quantized_layer(const ObservedTensor& seen, const Pairing::Pair& pair,
                             const Tensor& result, const Tensor& theirs, TensorDiff& row,
                             Outcome& outcome) const {
    constexpr double kHarmlessDb = 40;
    const std::optional<std::string> weights = pairing_.quantized_layer(seen.name(), pair);
    if (!weights || !row.own || !is_float(theirs.dtype()) || row.own->sqnr_db > kHarmlessDb) return;
    std::string fault = *weights;
    const double level = pair.coding ? pair.coding->level() : 0;
    if (fault.empty() && std::isfinite(level)) {
      fault = pairing_.is_ours_quantized() ? bias_in(result, theirs, level)
                                           : bias_in(theirs, result, level);
    }
    if (!fault.empty()) {
      outcome.is_own = true;
      row.note = std::move(fault);
    } else if (outcome.is_own && tolerances_.is_layer_noise(*row.own, true)) {
      outcome.is_own = false;
      row.note = strf("it is merely rounded, to {:.1f} dB", row.own->sqnr_db);
    }
  }

  // 1. The whole error: ours next to theirs.
  // 2. The node's own: its result on the stand-ins, next to theirs.
  // 3. If that does not explain the whole, the step's: ours next to the node's alone on our inputs.
  // The verdict follows from those, unless the op leaves its result open.
  Outcome compare(const ObservedTensor& seen, const Tensor& all_ours, const Tensor& all_theirs,
                  const StandIn& inputs, const Pairing::Pair& pair, TensorDiff& row) {
    const DType precision = tolerances_.precision_of_pair(all_ours.dtype(), all_theirs.dtype());
    const Tolerance tolerance = tolerances_.next(seen.node(), precision, inputs.size, pair.coding);
    const Range range = pairing_.range_in_use(seen, pair);
    const Tensor ours = padding_.hide(range.clamp(all_ours));
    const Tensor theirs = padding_.hide(range.clamp(all_theirs));
    const auto as_compared = [&](const Tensor& result) {
      return padding_.hide(range.clamp(decoded(result, pair)));
    };
    bool half = is_half();
    const auto measure = [&](const Tensor& a, const Tensor& b) {
      return measure_error(a, b, tolerance.atol, half);
    };
    const bool after_gap = !inputs.unchecked.empty();
    row.rtol =
        after_gap && !pairing_.across_quantization() ? tolerance.wide_rtol : tolerance.own_rtol;

    Measured whole = measure(ours, theirs);
    if (half && whole.other_limits && cannot_make_masks(seen)) {  // An overflow to -Inf.
      half = false;
      whole = measure(ours, theirs);
    }
    row.error = whole.error;
    Outcome outcome{.is_close = whole.needed_rtol <= tolerance.own_rtol,
                    .other_limits = whole.other_limits};
    if (seen.known.constant || seen.node().op->value) {
      const bool underflowed = !outcome.is_close && has_underflowed(seen, ours, theirs, row.rtol);
      outcome.is_weight = underflowed || (outcome.is_close && whole.other_limits);
      outcome.is_close |= underflowed;
    }
    std::optional<Measured> own;
    Tensor own_result = ours;
    if (!live_.cover(seen) || inputs.is_blind || (seen.node().op->value && other_shapes_)) {
      // What it reads has no stand-in, so what it inherits cannot be told apart.
    } else if (inputs.is_ours) {
      own = whole;
      row.inherited = 0;
    } else if (const Tensor again = as_compared(result_on_stand_ins(seen)); again.defined()) {
      own = measure(own_result = again, theirs);
      row.inherited = measure_error(ours, again, 0, is_half()).error.max_abs;
    }
    // A kernel may go wrong only as it runs in the plan: fused, in place or in another layout.
    bool is_the_step = false;
    if (own && seen.step && whole.needed_rtol > row.rtol &&
        (inputs.is_ours || own->needed_rtol <= row.rtol)) {
      const Tensor alone = as_compared(run_again(seen, &StandIn::ours));
      const Measured in_plan = alone.defined() ? measure(ours, alone) : Measured{};
      is_the_step = in_plan.needed_rtol > row.rtol;
      if (is_the_step) {
        own = in_plan;
        row.inherited = inputs.is_ours ? 0 : measure(alone, theirs).error.max_abs;
        facts_.back().culprit = seen.graph().nodes[seen.step->main].name;
        row.note = strf("its step, on {}, does not give what its nodes give one by one",
                        seen.step->kernel);
      }
    }
    if (own) row.own = own->error;

    outcome.is_own = own && own->needed_rtol > row.rtol && !outcome.is_weight &&
                     !is_layer_noise(seen, own->error);
    if (own && !is_the_step && !after_gap && !options_.rtol)
      judge_quantized_layer(seen, pair, own_result, theirs, row, outcome);
    const bool is_over = whole.needed_rtol > tolerance.wide_rtol && !outcome.is_weight;
    if (outcome.is_own || (!own && !diverged_ && is_over)) {
      row.verdict = "differs";
      outcome.is_close = false;
    } else {
      const bool is_rounding_noise = !diverged_ && tolerances_.is_rounding_noise(row.error);
      row.verdict = is_over && !is_rounding_noise ? "inherited" : "ok";
      if (!own || row.verdict == "inherited") row.rtol = tolerance.wide_rtol;
    }
    if (row.verdict != "ok" && !is_the_step && !inputs.is_blind && has_leeway(*seen.node().op)) {
      OpenResult result = open_result(seen, inputs);
      result.repeats_theirs = after_gap || !outcome.is_own;
      Ruling ruling = rule_on(result, range.clamp(all_ours), range.clamp(all_theirs));
      outcome.is_open = ruling.allowed;
      row.note = std::move(ruling.note);
    }
    // Other random numbers or other ties do not turn a sound tensor into NaNs.
    if (inputs.is_blind && open_notes_.contains(inputs.excuse) && options_.ignore.empty() &&
        has_nans(ours) != has_nans(theirs)) {
      outcome.is_own = true;
      row.note = "only one side has NaNs";
    }
    if (after_gap && !is_the_step) {  // What was measured is the whole gap's error.
      row.own.reset();
      row.inherited = kNotMeasured;
      if (row.verdict == "differs" && !outcome.is_open) blame_the_gap(row, inputs);
    }
    if (row.verdict == "differs" && row.own && row.own->max_abs == 1 &&
        tflite_coding(seen.node()) && (row.op == "FULLY_CONNECTED" || row.op.ends_with("LSTM")))
      row.note =
          "CMSIS-NN rounds this op otherwise than LiteRT, by up to a level; --atol 1 allows that";
    if (row.verdict != "ok") return outcome;
    if (whole.other_limits) {
      row.note = "each side's masks or bounds are its own dtype's limits, and count as equal";
    } else if (outcome.is_weight) {
      row.note =
          strf("a constant that is too small for {}; the nodes that read it are judged instead",
               precision);
    } else if (range.is_bounded()) {
      row.note =
          strf("compared from {:g} to {:g}, since a Relu or a Clip lets nothing else through",
               range.low, range.high);
    }
    return outcome;
  }

  DebugImpl& executor_;
  TensorSource* ours_;
  TensorSource& reference_;
  const DiffOptions& options_;
  const std::vector<std::string>& state_;
  std::set<std::string> layers_;
  Pairing pairing_;
  Tolerances tolerances_;
  StandIns live_;
  Padding padding_;
  std::map<ValueId, double> input_sizes_;
  std::unordered_set<std::string> matched_;
  bool diverged_ = false;
  bool other_shapes_ = false;  // Some tensor has had a shape that the reference's has not.
  DiffReport report_;
  std::vector<RowFacts> facts_;  // For each row.
  std::set<ValueId> gaps_;
  std::map<NodeId, std::string> excused_bodies_;   // By If or Loop: the node that excuses it.
  std::map<ValueId, std::string> open_shapes_;     // The excuse of each whose shape may differ.
  std::map<std::string, std::string> open_notes_;  // By node, for results that the reference lacks.
  int64_t ignored_rows_ = 0;
  bool matched_only_constants_ = true;
};

}  // namespace

DiffReport diff_with(DebugImpl& executor, TensorSource& reference, const DiffOptions& options,
                     TensorSource* ours, const std::vector<std::string>& state) {
  expect_no_samples(options);
  check_not_negative("rtol", options.rtol.value_or(0));
  check_not_negative("atol", options.atol.value_or(0));
  check_capture(executor.graph(), {.only = options.ignore});
  return Differ(executor, reference, options, ours, state).run();
}

}  // namespace opscope
