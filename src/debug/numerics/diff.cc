// Beside each of our tensors goes a stand-in: the reference's if it has one, and otherwise what our
// node makes of its inputs' stand-ins. A node's own error is that of its result from the stand-ins.
#include "debug/numerics/diff.h"

#include <cmath>
#include <unordered_set>

#include "debug/numerics/live_values.h"
#include "debug/numerics/pairing.h"
#include "debug/numerics/tensor_error.h"
#include "formats/tensor_folder.h"

namespace opscope {
namespace {

constexpr double kInheritedWidening = 10;

/// Two right runs of a quantized ResNet-50 end 17 dB apart, with single elements much further.
constexpr double kRoundingNoiseDb = 10;

struct Defaults {
  double rtol = 0;
  double atol = 0;  ///< For inputs of about 1.
};

Defaults defaults_for(DType dtype) {
  switch (dtype) {
    case DType::kFloat64: return {1e-9, 1e-15};
    case DType::kFloat32: return {1e-4, 1e-6};
    case DType::kFloat16: return {1e-2, 1e-3};
    case DType::kBFloat16: return {8e-2, 8e-3};
    default: return {};
  }
}

/// For a float tensor next to its counterpart in a model with 8-bit weights and activations.
constexpr double kQuantizedRtol = 0.25;

DType coarser(DType a, DType b) { return defaults_for(a).rtol >= defaults_for(b).rtol ? a : b; }

/// Ops whose result may be all rounding error, because their inputs cancel.
bool may_cancel(const std::string& op) {
  return op == "Add" || op == "Sub" || op == "Sum" || op.starts_with("Reduce") ||
         op.ends_with("AveragePool");
}

struct StandIn {
  Known known;
  Known ours;
  bool is_ours = true;      ///< It has the bits of our own tensor.
  std::string unchecked{};  ///< The first node behind it whose output the reference lacks.
  double size = 0;          ///< Its root mean square, unless it is a constant or an integer.
};

class Differ {
 public:
  Differ(DebugSession& session, Reference& reference, const DiffOptions& options)
      : session_(session),
        reference_(reference),
        options_(options),
        pairing_(session, reference, options),
        precision_(coarser(precision_of(session.target().options()), reference.precision())) {}

  DiffReport run() {
    report_.model = session_.model().impl().source;
    report_.against = reference_.description();
    session_.check_inputs();
    report_.warnings = emulation_notice(session_);
    std::vector<std::string> names;
    for_each_output(session_.runner().graph(), [&](const ResolvedGraph& graph, ValueId id, NodeId) {
      std::string name = pairing_.of(graph.values[id].name).name;
      if (!name.empty()) names.push_back(std::move(name));
    });
    reference_.expect(names);
    compare_inputs();
    capture_tensors(session_, {.progress = options_.progress}, true,
                    [this](const Seen& seen) { visit(seen); });
    for (std::string& name : reference_.names()) {
      const bool is_weight = session_.graph().source->constants.contains(name);
      if (!matched_.contains(name) && !is_weight && !pairing_.is_added_there(name))
        report_.only_reference.push_back(std::move(name));
    }
    if (report_.tensors.empty()) {
      throw invalid(
          "no tensor matched: expected names such as {} in {}, found {}; --map renames them",
          quoted_list(names, 3), report_.against, quoted_list(report_.only_reference, 3));
    }
    conclude();
    return std::move(report_);
  }

 private:
  void compare_inputs() {
    const Runner& runner = session_.runner();
    for (const ValueId id : session_.graph().inputs) {
      const Tensor& ours = runner.boundary(id);
      if (!ours.defined()) continue;
      if (is_float(ours.dtype())) input_sizes_[id] = root_mean_square(ours);
      const std::string& name = runner.graph().values[id].name;
      const Tensor theirs = reference_.input(renamed(name, options_));
      if (!theirs.defined()) continue;
      matched_.insert(renamed(name, options_));
      const double rtol =
          is_float(ours.dtype())
              ? defaults_for(coarser(precision_, coarser(ours.dtype(), theirs.dtype()))).rtol
              : 0;
      if (ours.shape() != theirs.shape() ||
          measure_error(ours, theirs, 0, true).needed_rtol > rtol) {
        report_.warnings.push_back(strf("input '{}' is not the one that the reference had", name));
      }
    }
  }

  /// What the node's inputs have in common, without their values.
  StandIn inputs_of(const Seen& seen) const {
    StandIn all;
    if (seen.node().op->value) return all;
    for (const ValueId id : seen.node().inputs) {
      if (const StandIn* input = live_.find(seen.graph(), id)) {
        all.is_ours &= input->is_ours;
        all.size = std::max(all.size, input->size);
        if (all.unchecked.empty()) all.unchecked = input->unchecked;
      } else if (!seen.runner.parent() && input_sizes_.contains(id)) {
        all.size = std::max(all.size, input_sizes_.at(id));
      }
    }
    return all;
  }

  /// The tensor as its node makes it alone, from the stand-ins or from our own tensors. Undefined
  /// if it cannot, as when a stand-in is an index that is out of range.
  Tensor run_again(const Seen& seen, Known StandIn::* which) const try {
    const auto input = [&](ValueId id) {
      const StandIn* stand_in = live_.find(seen.graph(), id);
      Known known = stand_in ? stand_in->*which : given_value(seen.runner, id);
      if (!known.constant && !known.tensor.defined()) throw invalid("no value");
      return known;
    };
    Tensor result = recompute(seen.runner, {seen.node_id()}, input).at(seen.id);
    return result.shape() == seen.known.shape() ? result : Tensor();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    return {};
  }

  void visit(const Seen& seen) {
    const Tensor ours = seen.known.value();
    const Pairing::Pair pair = pairing_.of(seen.name());
    Tensor theirs = pair.name.empty() ? Tensor() : reference_.take(pair.name, seen.trips);
    if (theirs.defined()) theirs = decoded(theirs, pair);
    StandIn next = inputs_of(seen);
    Tensor value;
    rounded_ |= rounds_to_levels(seen.node());
    if (!theirs.defined()) {
      if (!pair.name.empty()) report_.unmatched.push_back(name_with_trips(seen.name(), seen.trips));
      if (!next.is_ours) value = run_again(seen, &StandIn::known);
      if (next.unchecked.empty() && !seen.known.constant && !pair.name.empty())
        next.unchecked = seen.node().name;
    } else {
      matched_.insert({pair.name, name_with_trips(pair.name, seen.trips)});
      report_.tensors.push_back(compare(seen, decoded(ours, pair), theirs, next, pair));
      positions_.push_back(seen.position);
      if (theirs.shape() == ours.shape()) {
        value = pair.coding && !is_float(ours.dtype()) ? pair.coding->encode(theirs)
                : theirs.dtype() == ours.dtype()       ? theirs
                                                       : theirs.cast(ours.dtype());
      }
      next.unchecked.clear();
    }
    next.ours = seen.known;
    next.is_ours = !value.defined() || same_bits(value, ours);
    next.known = next.is_ours          ? seen.known
                 : seen.known.constant ? Known{make_constant(value), {}}
                                       : Known{nullptr, value};
    next.size =
        is_float(ours.dtype()) && !seen.known.constant ? root_mean_square(next.known.tensor) : 0;
    live_.add(seen, std::move(next));
  }

  static Tensor decoded(const Tensor& tensor, const Pairing::Pair& pair) {
    return pair.coding && tensor.defined() && !is_float(tensor.dtype())
               ? pair.coding->decode(tensor)
               : tensor;
  }

  struct Tolerance {
    double atol = 0;
    double own_rtol = 0;
    double wide_rtol = 0;  ///< For what is only inherited.
  };

  bool inherits_rounding() const { return rounded_ || pairing_.across_quantization(); }

  Tolerance tolerance_for(const Seen& seen, DType precision, const StandIn& inputs,
                          const Coding* coding) {
    if (is_float(precision))
      precision = coarser(precision, precision_ == DType::kFloat32 ? precision : precision_);
    coarsest_ = coarser(coarsest_, precision);
    const double scale =
        may_cancel(seen.node().op->name) ? inputs.size : std::min(inputs.size, 1.0);
    Tolerance fitting{defaults_for(precision).atol * scale, defaults_for(precision).rtol,
                      is_float(precision) ? kInheritedWidening * defaults_for(coarsest_).rtol : 0};
    // One value that rounds the other way moves many later ones by a level.
    const bool is_levels = !is_float(precision) && rounds_to_levels(seen.node());
    if (is_levels) fitting.atol = 1;
    if (inherits_rounding()) fitting.wide_rtol = kInheritedWidening * kQuantizedRtol;
    if (pairing_.across_quantization() && is_float(precision)) {
      fitting.own_rtol = kQuantizedRtol;
      if (coding && std::isfinite(coding->level())) fitting.atol += coding->level();
    }
    return {options_.atol.value_or(fitting.atol), options_.rtol.value_or(fitting.own_rtol),
            options_.rtol.value_or(fitting.wide_rtol)};
  }

  TensorDiff compare(const Seen& seen, const Tensor& ours, const Tensor& theirs,
                     const StandIn& inputs, const Pairing::Pair& pair) {
    TensorDiff row{seen.describe(), pair.name};
    if (pair.maker != kNone) {
      row.node = seen.graph().nodes[pair.maker].name;
      row.op = seen.graph().nodes[pair.maker].op->name;
    }
    row.verdict = "differs";
    culprits_.push_back(row.node);
    if (ours.shape() != theirs.shape()) {
      row.error = {INFINITY,     INFINITY, -1,           kNotMeasured,
                   kNotMeasured, INFINITY, kNotMeasured, kNotMeasured};
      row.note = strf("its shape is {}, and the reference's {}", ours.shape(), theirs.shape());
      if (std::exchange(diverged_, true)) row.verdict = "inherited";
      return row;
    }
    const Tolerance tolerance =
        tolerance_for(seen, coarser(ours.dtype(), theirs.dtype()), inputs, pair.coding);
    const double atol = tolerance.atol;
    const double wide_rtol = tolerance.wide_rtol;
    const bool half = defaults_for(coarsest_).rtol >= defaults_for(DType::kFloat16).rtol;
    const auto measure = [&](const Tensor& tensor) {
      return measure_error(tensor, theirs, atol, half);
    };
    row.rtol =
        inputs.unchecked.empty() || pairing_.across_quantization() ? tolerance.own_rtol : wide_rtol;

    const Measured whole = measure(ours);
    row.error = whole.error;
    std::optional<Measured> own;
    if (seen.runner.parent()) {
      // A body's inputs have no stand-ins, so what it inherits cannot be told apart.
    } else if (inputs.is_ours) {
      own = whole;
      row.inherited = 0;
    } else if (const Tensor again = decoded(run_again(seen, &StandIn::known), pair);
               again.defined()) {
      own = measure(again);
      row.inherited = measure_error(ours, again, 0, half).error.max_abs;
    }
    // A kernel may go wrong only as it runs in the plan: fused, in place or in another layout.
    if (own && seen.step && whole.needed_rtol > row.rtol &&
        (inputs.is_ours || own->needed_rtol <= row.rtol)) {
      const Tensor alone = decoded(run_again(seen, &StandIn::ours), pair);
      const Measured in_plan =
          alone.defined() ? measure_error(ours, alone, atol, half) : Measured{};
      if (in_plan.needed_rtol > row.rtol) {
        own = in_plan;
        row.inherited = inputs.is_ours ? 0 : measure(alone).error.max_abs;
        culprits_.back() = seen.graph().nodes[seen.step->main].name;
        row.note = strf("its step, on {}, does not give what its nodes give one by one",
                        seen.step->kernel);
      }
    }
    if (own) row.own = own->error;
    if (own ? own->needed_rtol > row.rtol : !diverged_ && whole.needed_rtol > wide_rtol) {
      if (row.note.empty() && !inputs.unchecked.empty())
        row.note =
            strf("or a node from '{}' on, whose outputs the reference lacks", inputs.unchecked);
    } else {
      const bool is_rounding_noise = inherits_rounding() && !diverged_ && !options_.rtol &&
                                     row.error.sqnr_db > kRoundingNoiseDb;
      row.verdict = whole.needed_rtol > wide_rtol && !is_rounding_noise ? "inherited" : "ok";
      if (!own || row.verdict == "inherited") row.rtol = wide_rtol;
    }
    diverged_ |= row.verdict != "ok";
    return row;
  }

  void conclude() {
    const std::vector<std::size_t> places = sort_rows(report_.tensors, positions_);
    const std::vector<TensorDiff>& rows = report_.tensors;
    const auto first = [&](const char* verdict) {
      return std::find_if(rows.begin(), rows.end(),
                          [&](const TensorDiff& row) { return row.verdict == verdict; });
    };
    const auto row = first("differs") != rows.end() ? first("differs") : first("inherited");
    if (row == rows.end()) return;
    const auto index = static_cast<std::size_t>(row - rows.begin());
    std::string reason = row->note;
    if (row->verdict == "inherited") {
      const auto own_error = [](const TensorDiff& each) {
        return each.own ? each.own->max_rel : 0;
      };
      const auto worst = std::max_element(rows.begin(), row + 1, [&](const auto& a, const auto& b) {
        return own_error(a) < own_error(b);
      });
      reason = strf(
          "no node is over tolerance by itself, but their errors add up; the largest so far is "
          "{:.2g}, at '{}'",
          own_error(*worst), worst->node);
    }
    report_.first_divergence = {
        culprits_[std::find(places.begin(), places.end(), index) - places.begin()], row->name,
        static_cast<int64_t>(index), reason};
  }

  DebugSession& session_;
  Reference& reference_;
  const DiffOptions& options_;
  Pairing pairing_;
  bool rounded_ = false;              // A quantized tensor has gone by.
  DType precision_;                   // That which either side computes float32 tensors in.
  DType coarsest_ = DType::kFloat64;  // Of any tensor so far, whose rounding later ones inherit.
  LiveValues<StandIn> live_;
  std::map<ValueId, double> input_sizes_;
  std::unordered_set<std::string> matched_;
  bool diverged_ = false;
  DiffReport report_;
  std::vector<int64_t> positions_;     // For each row.
  std::vector<std::string> culprits_;  // Likewise: the node to blame if it differs.
};

}  // namespace

DiffReport diff_with(DebugSession& session, Reference& reference, const DiffOptions& options) {
  check_not_negative("rtol", options.rtol.value_or(0));
  check_not_negative("atol", options.atol.value_or(0));
  for (const auto& [ours, theirs] : options.renames) {
    if (ours.find('*') == std::string::npos || theirs.find('*') != std::string::npos) continue;
    if (!session.graph().by_name.contains(ours))
      throw invalid("expected a * on both sides of the rename '{}={}'", ours, theirs);
  }
  return Differ(session, reference, options).run();
}

}  // namespace opscope
