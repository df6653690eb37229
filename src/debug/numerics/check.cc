// Each tensor's Infs and NaNs are supplied by a mask, inherited, or created by its node. A creation
// is a candidate, whose elements are followed to the outputs. The gravest fate names the finding.
#include "debug/numerics/check.h"

#include <cmath>
#include <set>

#include "debug/numerics/live_values.h"
#include "debug/numerics/quantizer.h"
#include "debug/numerics/trails.h"
#include "graph/ops/definitions.h"
#include "planner/composite.h"
#include "runtime/files.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

enum Kind { kInf, kNan };

bool is_kind(double value, Kind kind) {
  return kind == kInf ? std::isinf(value) : std::isnan(value);
}
int64_t count_kind(const TensorStats& stats, Kind kind) {
  return kind == kInf ? stats.infs : stats.nans;
}

bool is_one_of(const std::string& op, std::string_view names) {
  const std::vector<std::string_view> list = split(names, ' ');
  return std::count(list.begin(), list.end(), op) > 0;
}

/// Whether a supplied infinity has a use in this op. Negative ones are masks, which only a product
/// or a norm misuses; positive ones are bounds, which may only be moved about or compared.
bool may_take(const Op& op, double infinity) {
  if (infinity < 0)
    return !is_one_of(op.name, "Conv MatMul Gemm BatchNormalization LayerNormalization");
  return op.view ||
         is_one_of(op.name,
                   "Where Min Max Clip Neg Concat Tile Pad Trilu Gather GatherElements "
                   "GatherND ReduceMin ScatterElements ScatterND TopK SequenceConstruct "
                   "SequenceInsert SequenceErase SequenceAt SplitToSequence ConcatFromSequence");
}

struct Checked {
  std::string name;
  HeldValue known;
  TensorStats stats;
  std::array<bool, 2> tainted{};  ///< By kind: it goes back to a finding, and not just to a mask.
  bool meant = false;             ///< Its NaNs go back to a node that is ignored.

  void inherit(const Checked& other) {
    for (const Kind kind : {kInf, kNan}) tainted[kind] |= other.tainted[kind];
    meant |= other.meant;
  }
};

/// The inputs of the node that is being looked at.
class Inputs {
 public:
  Inputs(std::vector<Checked> operands, Shape output, bool elementwise)
      : operands_(std::move(operands)), shape_(std::move(output)), elementwise_(elementwise) {
    for (std::size_t i = 0; elementwise_ && i < operands_.size(); ++i) {
      const Tensor& value = values_.emplace_back(operands_[i].known.value());
      strides_.push_back(broadcast_strides(value.shape(), row_major(value.shape()), shape_));
    }
  }

  /// For an element-wise op: an input's value at the output's flat index.
  double at(std::size_t input, int64_t index) const {
    int64_t offset = 0;
    for (int axis = rank_of(shape_) - 1; axis >= 0; index /= shape_[axis--])
      offset += index % shape_[axis] * strides_[input][axis];
    return value_at(values_[input], offset);
  }

  bool any_tainted(Kind kind) const {
    return std::any_of(operands_.begin(), operands_.end(),
                       [&](const Checked& each) { return each.tainted[kind]; });
  }

  /// Whether an infinity there is exact, as for 1/0 or the logarithm of 0, and so no overflow.
  bool is_pole(int64_t index) const {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (at(i, index) == 0) return true;
    }
    return false;
  }

  std::vector<CheckReport::Input> describe(int64_t index) const {
    std::vector<CheckReport::Input> all(operands_.size());
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i] = {operands_[i].name, elementwise_ ? at(i, index) : kNotMeasured, operands_[i].stats};
    return all;
  }

  /// The input that an output of this value comes from, if any. Two masks added make -Inf.
  const Checked* source_of(double value, int64_t index, double masked) const {
    const Kind kind = std::isnan(value) ? kNan : kInf;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const TensorStats& stats = operands_[i].stats;
      const bool has = count_kind(stats, kind) > 0;
      const bool has_mask = value < 0 && stats.min <= masked;
      if (!has && !has_mask) continue;
      if (!elementwise_ || is_kind(at(i, index), kind) || (has_mask && at(i, index) <= masked))
        return &operands_[i];
    }
    return nullptr;
  }

 private:
  std::vector<Checked> operands_;
  Shape shape_;
  bool elementwise_;
  std::vector<Tensor> values_;
  std::vector<Strides> strides_;
};

/// By value.
struct Uses {
  std::vector<std::vector<NodeId>> readers;
  std::vector<bool> is_output;

  explicit Uses(const ResolvedGraph& graph)
      : readers(graph.values.size()), is_output(graph.values.size()) {
    for (const NodeId node : graph.order) {
      for (const ValueId id : graph.nodes[node].inputs) {
        if (id != kNone) readers[id].push_back(node);
      }
    }
    for (const ValueId id : graph.outputs) is_output[id] = true;
  }
};

class Checker {
 public:
  /// `run` can give a tensor again, if it is not null.
  Checker(const ResolvedGraph& root, const CheckOptions& options, PartialRun* run,
          WeightStats* weights)
      : root_(root), options_(options), run_(run), weights_(weights) {}

  /// `capture` hands each tensor to the receiver that it is given.
  CheckReport check(const std::function<void(const Receiver&)>& capture) {
    capture([this](const ObservedTensor& seen) { visit(seen); });
    conclude();
    return std::move(report_);
  }

 private:
  struct Candidate {
    Kind kind;
    const ResolvedGraph* graph;  ///< Null inside a composite.
    ValueId id;
    std::size_t row;
    CheckReport::Finding finding;
    bool overflows = false;
    Trails::End end{};
  };

  void conclude() {
    const std::vector<Trails::End> ends = trails_.ends();
    for (std::size_t i = 0; i < ends.size(); ++i) candidates_[i].end = ends[i];
    // An overflow that is discarded on these inputs may not be on the next.
    std::erase_if(candidates_, [&](const Candidate& each) {
      const bool guarded = each.kind == kNan && each.graph && is_guarded(*each.graph, each.id);
      if (!guarded && (each.end.fate != Fate::kDiscarded || each.overflows)) return false;
      report_.tensors[each.row].origin = guarded ? "guarded" : "discarded";
      return true;
    });
    for (const Candidate& each : candidates_) report_.tensors[each.row].origin = "created";
    const std::vector<std::size_t> places = sort_rows(report_.tensors, positions_);
    std::stable_sort(candidates_.begin(), candidates_.end(), [&](const auto& a, const auto& b) {
      return std::pair(a.end.fate, places[a.row]) < std::pair(b.end.fate, places[b.row]);
    });
    for (const Candidate& each : candidates_) {
      std::optional<CheckReport::Finding>& first =
          each.kind == kInf ? report_.first_inf : report_.first_nan;
      if (first) continue;
      first = finding_of(each, report_.tensors[places[each.row]].shape);
      if (!report_.first_nonfinite) report_.first_nonfinite = first;
    }
  }

  /// At an element that has the candidate's fate, which its first may not.
  CheckReport::Finding finding_of(const Candidate& candidate, const Shape& shape) {
    CheckReport::Finding finding = candidate.finding;
    finding.fate =
        std::array{"output", "hidden", "discarded"}[static_cast<int>(candidate.end.fate)];
    const int64_t index = candidate.end.index;
    if (index < 0 || index == finding.index || candidate.graph != &root_ || !run_) return finding;
    const auto fetch = [&](ValueId id) { return run_->fetch(id).value; };
    finding.index = index;
    finding.position = position_of(index, shape);
    finding.value = value_at(fetch(candidate.id), index);
    const ResolvedNode& node = root_.nodes[root_.values[candidate.id].producer];
    if (!node.op->elementwise) return finding;
    std::vector<Checked> operands;
    for (const ValueId id : node.inputs) {
      if (id == kNone) continue;
      const CheckReport::Input& input = finding.inputs[operands.size()];
      operands.push_back({input.name, {nullptr, fetch(id)}, input.stats});
    }
    finding.inputs = Inputs(std::move(operands), shape, true).describe(index);
    return finding;
  }

  Checked operand(const ObservedTensor& seen, ValueId id) {
    if (const Checked* live = live_.find(seen.graph(), id)) return *live;
    const HeldValue known = given_value(seen.runner, id);
    Checked result{seen.graph().values[id].name, known, {}};
    if (!known.constant && !known.tensor.defined()) return result;
    if (seen.runner.parent() && !known.constant) {  // A body's input, which changes with each trip.
      result.stats = TensorStats::of(known.tensor);
      result.inherit(around_bodies_[seen.outer]);
      return result;
    }
    const auto [entry, added] = given_.try_emplace({&seen.graph(), id});
    if (added) entry->second = scan_given(result.name, known);
    result.stats = entry->second;
    return result;
  }

  TensorStats scan_given(const std::string& name, const HeldValue& known) {
    const bool is_kept = weights_ && known.constant;
    const WeightStats::key_type place{is_kept ? known.constant->data : nullptr,
                                      element_count(known.shape())};
    if (is_kept && weights_->contains(place)) return weights_->at(place).second;
    const TensorStats stats = TensorStats::of(known.value());
    if (is_kept) weights_->emplace(place, std::pair(known.constant, stats));
    if (known.constant)
      release_pages(known.constant->owner, known.constant->data,
                    byte_count({known.constant->dtype, known.constant->shape}));
    const std::string_view role = known.constant ? "weight" : "input";
    if (stats.nans > 0)
      report_.warnings.push_back(strf("{} '{}' holds {}", role, name, count_of(stats.nans, "NaN")));
    if (stats.float16_overflows > 0)
      report_.warnings.push_back(strf("{} '{}' would overflow float16", role, name));
    return stats;
  }

  void visit(const ObservedTensor& seen) {
    const Tensor value = seen.known.value();
    TensorCheck row{seen.describe(), seen.stats ? *seen.stats : TensorStats::of(value)};
    if (seen.runner.parent() || !seen.node().subgraphs.empty()) {
      for (const ValueId id : root_.nodes[seen.outer].inputs) {
        if (const Checked* given = live_.find(root_, id))
          around_bodies_[seen.outer].inherit(*given);
      }
    }
    std::vector<Checked> operands;
    for (const ValueId id : seen.node().inputs) {
      if (id != kNone && !seen.node().op->value) operands.push_back(operand(seen, id));
    }
    check_scales(seen);
    Checked output{seen.name(), seen.known, row.stats};
    trails_.enter(seen, [&](ValueId id) { return operand(seen, id).known; });
    const std::size_t first_part = report_.tensors.size();
    const bool has_parts =
        seen.splice && seen.node().op->domain != kTfliteDomain;  // Its user knows none.
    const CheckReport inside = has_parts ? check_inside(seen, *seen.splice)
                               : may_overflow_inside(seen, operands)
                                   ? check_inside(seen, spliced(seen))
                                   : CheckReport();
    const bool given_faults =
        std::any_of(operands.begin(), operands.end(),
                    [](const Checked& each) { return each.tainted[kInf] || each.stats.nans > 0; });
    const std::size_t before = candidates_.size();
    if (row.stats.infs + row.stats.nans > 0) {
      const Inputs inputs(std::move(operands), value.shape(), seen.node().op->elementwise);
      for (const Kind kind : {kInf, kNan}) {
        if (count_kind(row.stats, kind) > 0) trace(seen, value, inputs, kind, output);
      }
      if (seen.runner.parent()) around_bodies_[seen.outer].inherit(output);
      row.origin = candidates_.size() > before                    ? "created"
                   : output.tainted[kInf] || output.tainted[kNan] ? "inherited"
                                                                  : "supplied";
    }
    if (!given_faults && !seen.is_named_by(options_.ignore)) {
      if (inside.first_inf) blame_part(seen, value, kInf, *inside.first_inf, first_part, before);
      if (inside.first_nan) blame_part(seen, value, kNan, *inside.first_nan, first_part, before);
    }
    trails_.leave(seen, value);
    if (row.stats.nans > 0) with_nans_.emplace(&seen.graph(), seen.id);
    report_.tensors.push_back(std::move(row));
    positions_.push_back(seen.position);
    live_.add(seen, std::move(output));
  }

  /// An RMS norm's one kernel stores no squares, and one that overflows leaves only zeros.
  static bool may_overflow_inside(const ObservedTensor& seen,
                                  const std::vector<Checked>& operands) {
    constexpr double kHuge = 1e15;
    return seen.step && seen.step->kernel.find(".rms_norm") != std::string::npos &&
           seen.id == seen.node().outputs[0] &&
           std::ranges::any_of(operands, [](const Checked& each) {
             return std::max(-each.stats.min, each.stats.max) > kHuge;
           });
  }

  /// The graph that a composite would have run as.
  Splice spliced(const ObservedTensor& seen) {
    KernelRequest request;
    static_cast<OpContext&>(request) = seen.node().context();
    request.resolved = &seen.node();
    for (const ValueId id : seen.node().inputs) {
      const HeldValue known = id == kNone ? HeldValue() : operand(seen, id).known;
      request.inputs.push_back(known.defined() ? Operand{true, known.dtype(), known.shape(), {}, {}}
                                               : Operand{});
    }
    for (const ValueId id : seen.node().outputs)
      request.outputs.push_back({seen.graph().values[id].dtype, {}});
    const Expansion expansion = expand_composite(request);
    Splice splice;
    splice.program = compile(expansion.graph);
    splice.positions = expansion.inputs;
    return splice;
  }

  /// Checks a composite's inner graph like any other, and adds its rows.
  CheckReport check_inside(const ObservedTensor& seen, const Splice& splice) {
    Runner inner(splice.program, seen.runner.target());
    for (const auto& [id, position] : splice.positions) {
      if (splice.program->constants[id]) continue;
      const HeldValue known = operand(seen, seen.node().inputs[position]).known;
      if (!known.defined()) return {};
      inner.frame().set_input(id, known.value());
    }
    CheckReport inside =
        Checker(inner.graph(), {}, nullptr, nullptr).check([&](const Receiver& receive) {
          walk_tensors(inner, *stored_source(seen.parts, ""), receive);
        });
    for (TensorCheck& row : inside.tensors) {
      if (row.op == "Identity") continue;  // The node's own outputs.
      row.node = seen.node().name;
      row.trips = seen.trips;
      if (row.origin == "created") row.origin = "inherited";  // Unless it becomes a candidate.
      report_.tensors.push_back(row);
      positions_.push_back(seen.position);
    }
    return inside;
  }

  /// Adds what was found inside a composite to the node's own candidate of that kind, which is
  /// among those from `own` on. Without one, the part becomes a candidate in the node's name.
  void blame_part(const ObservedTensor& seen, const Tensor& value, Kind kind,
                  CheckReport::Finding finding, std::size_t first_part, std::size_t own) {
    const auto row =
        std::find_if(report_.tensors.begin() + first_part, report_.tensors.end(),
                     [&](const TensorCheck& each) { return each.name == finding.tensor; });
    if (finding.fate == "discarded" || row == report_.tensors.end()) return;
    const std::string where = strf("it is created in the part '{}' ({})", finding.node, finding.op);
    row->origin = "created";
    for (Candidate& candidate : std::span(candidates_).subspan(own)) {
      if (candidate.kind != kind) continue;
      if (candidate.finding.note.empty()) candidate.finding.note = where;
      return;
    }
    // The output has none of this kind, so it turned into the other, or else is hidden anywhere.
    std::vector<int64_t> reached;
    for (int64_t i = 0; i < value.size(); ++i) {
      if (finding.fate == "hidden" || !std::isfinite(value_at(value, i))) reached.push_back(i);
    }
    finding.node = seen.node().name;
    finding.op = seen.node().op->name;
    finding.trips = seen.trips;
    finding.note = where;
    trails_.start(seen, reached);
    candidates_.push_back({kind, nullptr, kNone,
                           static_cast<std::size_t>(row - report_.tensors.begin()),
                           std::move(finding), kind == kInf});
  }

  void check_scales(const ObservedTensor& seen) {
    const ResolvedNode& node = seen.node();
    if (report_.first_bad_scale && bad_scale_position_ <= seen.position) return;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNone || !is_scale(node, i)) continue;
      const Checked scale = operand(seen, node.inputs[i]);
      if (scale.stats.zeros + scale.stats.infs + scale.stats.nans == 0) continue;
      const Tensor values = scale.known.value();
      int64_t index = 0;
      while (value_at(values, index) != 0 && std::isfinite(value_at(values, index))) ++index;
      const double value = value_at(values, index);
      report_.first_bad_scale = {
          node.name,
          node.op->name,
          scale.name,
          index,
          position_of(index, values.shape()),
          seen.trips,
          value,
          {},
          strf("the scale is {}, so every value that it quantizes is lost", value)};
      bad_scale_position_ = seen.position;
      return;
    }
  }

  /// Notes a candidate if the node is to blame for any of this kind, and says in `output` where
  /// they come from.
  void trace(const ObservedTensor& seen, const Tensor& value, const Inputs& inputs, Kind kind,
             Checked& output) {
    const Op& op = *seen.node().op;
    const bool ignored = seen.is_named_by(options_.ignore);
    if (kind == kNan) output.meant = ignored;
    if (!seen.node().subgraphs.empty()) {
      output.tainted[kind] = !ignored && around_bodies_[seen.outer].tainted[kind];
      output.meant |= around_bodies_[seen.outer].meant;
      return;
    }
    if (ignored || is_one_of(op.name, "Constant ConstantOfShape")) return;
    const bool half = seen.graph().rounds_to == DType::kFloat16 || value.dtype() == DType::kFloat16;
    Candidate candidate{kind, &seen.graph(), seen.id, report_.tensors.size(), {}};
    std::vector<int64_t> created;
    for (int64_t index = 0; index < value.size(); ++index) {
      const double element = value_at(value, index);
      if (!is_kind(element, kind)) continue;
      const Checked* source = inputs.source_of(element, index, half ? kMaskedInHalf : kMasked);
      // Trails do not enter a body, so there a whole input counts as tainted.
      if (source && (seen.runner.parent() ? source->tainted[kind]
                                          : inputs.any_tainted(kind) && trails_.is_marked(index))) {
        output.tainted[kind] = true;
      } else if (source && kind == kNan && source->meant) {
        output.meant = true;
      } else if (!source || kind == kNan || !may_take(op, element)) {
        if (created.empty()) {
          candidate.finding = {seen.node().name,
                               op.name,
                               seen.name(),
                               index,
                               position_of(index, value.shape()),
                               seen.trips,
                               element,
                               inputs.describe(index)};
          if (source)
            candidate.finding.note =
                strf("'{}' already holds one, and no node made it", source->name);
        }
        candidate.overflows |= kind == kInf && !source && !inputs.is_pole(index);
        created.push_back(index);
      }
    }
    if (created.empty()) return;
    output.tainted[kind] = true;
    trails_.start(seen, created);
    candidates_.push_back(std::move(candidate));
  }

  /// Whether the graph tests a tensor for NaN, and nothing but that test and a Where takes them on.
  bool is_guarded(const ResolvedGraph& graph, ValueId id) {
    const auto [known, added] = guarded_.try_emplace({&graph, id});  // A loop asks on each trip.
    if (added) known->second = has_guard(graph, id);
    return known->second;
  }

  bool has_guard(const ResolvedGraph& graph, ValueId id) {
    const Uses& uses = uses_.try_emplace(&graph, graph).first->second;
    std::set<ValueId> carriers{id};
    std::vector<ValueId> pending{id};
    std::vector<const ResolvedNode*> comparisons;
    bool tested = false;
    while (!pending.empty()) {
      const ValueId carrier = pending.back();
      pending.pop_back();
      if (uses.is_output[carrier]) return false;
      for (const NodeId reader : uses.readers[carrier]) {
        const ResolvedNode& node = graph.nodes[reader];
        if (node.op->value) continue;
        if (node.op->view) {
          for (const ValueId output : node.outputs) {
            if (carriers.insert(output).second) pending.push_back(output);
          }
        } else if (node.op->name == "IsNaN" || node.op->name == "Equal") {
          tested = true;
          if (node.op->name == "Equal") comparisons.push_back(&node);
        } else if (node.op->name != "Where" || with_nans_.contains({&graph, node.outputs[0]})) {
          return false;
        }
      }
    }
    // Equal is a test only if both sides are the tensor.
    return tested && std::all_of(comparisons.begin(), comparisons.end(), [&](const auto* node) {
             return carriers.contains(node->inputs[0]) && carriers.contains(node->inputs[1]);
           });
  }

  const ResolvedGraph& root_;
  const CheckOptions& options_;
  PartialRun* run_;
  WeightStats* weights_;
  LiveValues<Checked> live_;
  std::map<std::pair<const ResolvedGraph*, ValueId>, TensorStats> given_;
  std::set<std::pair<const ResolvedGraph*, ValueId>> with_nans_;
  std::map<std::pair<const ResolvedGraph*, ValueId>, bool> guarded_;
  std::map<const ResolvedGraph*, Uses> uses_;
  std::map<NodeId, Checked> around_bodies_;  // By If or Loop: what it is given, or has made so far.
  Trails trails_;
  std::vector<Candidate> candidates_;  // One for each trail.
  int64_t bad_scale_position_ = 0;
  CheckReport report_;
  std::vector<int64_t> positions_;
};

}  // namespace

CheckReport check_tensors(DebugImpl& executor, const CheckOptions& options, TensorSource* source,
                          WeightStats* weights) {
  check_capture(executor.graph(), {.only = options.ignore});
  Checker checker(executor.runner().graph(), options, source ? nullptr : &executor.partial_run(),
                  weights);
  CheckReport report = checker.check([&](const Receiver& receive) {
    source ? walk_tensors(executor.runner(), *source, receive)
           : capture_tensors(executor, {.progress = options.progress}, true, receive, true);
  });
  report.model = executor.model().impl().source;
  for (const std::string& notice : emulation_notice(executor))
    report.warnings.insert(report.warnings.begin(), notice);
  return report;
}

}  // namespace opscope
