#include "executor/state/growth.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "executor/model_impl.h"
#include "executor/state/variants.h"
#include "planner/folding.h"

namespace opscope {
namespace {

bool is_one_of(std::string_view op, std::string_view list) {
  return std::ranges::count(split(list, ' '), op) > 0;
}

bool same_constant(const Strided& a, const Strided& b) {
  if (a.shape != b.shape || !same_strides(a.shape, a.strides, b.strides)) return false;
  return a.data == b.data || (is_compact(a.shape, a.strides) &&
                              std::memcmp(a.data, b.data, byte_count({a.dtype, a.shape})) == 0);
}

/// What tells a node's work apart, but for its inputs.
std::string work_key(const ResolvedNode& node) {
  std::string key = strf("{} {}", node.op->qualified_name(), node.opset);
  for (const auto& [name, value] : node.source->attrs.entries()) {
    const auto* number = std::get_if<int64_t>(&value);
    key += strf(" {}={}", name, number ? std::to_string(*number) : node.name);
  }
  return key;
}

}  // namespace

/// The graph bound at a few lengths: the first two and the last, so that neither a bound nor a
/// remainder goes unnoticed. A value "varies" if it differs among those, or is computed from one
/// that does. It is "active" if it depends on the tokens or the state, and not just on masks and
/// shapes.
class Growth::Survey {
 public:
  Survey(Growth& growth, const ShapesAfter& shapes_after, int64_t tokens,
         std::vector<int64_t> pasts)
      : growth_(growth),
        program_(*growth.source_.impl().program),
        graph_(*program_.graph),
        tokens_(tokens),
        pasts_(std::move(pasts)),
        varies_(graph_.values.size()),
        active_(graph_.values.size()) {
    const Stage& stage = program_.stages[0];
    if (program_.stages.size() > 1) {
      throw unsupported("the shapes from {} on depend on computed values",
                        graph_.nodes[program_.stages[1].nodes[0]].label());
    }
    for (const int64_t past : pasts_) {
      const Shapes shapes = shapes_after(past);
      std::vector<Operand> operands;
      for (const ValueId id : stage.inputs) {
        if (program_.decides_shape[id])
          throw unsupported("input '{}' decides shapes", graph_.values[id].name);
        operands.push_back({true,
                            graph_.values[id].dtype,
                            shapes[std::ranges::find(graph_.inputs, id) - graph_.inputs.begin()],
                            {},
                            {}});
      }
      samples_.emplace_back(program_, 0, operands);
    }
    const Decoder& decoder = growth.decoder_;
    mask_ = decoder.mask == kNone ? kNone : graph_.inputs[decoder.mask];
    for (const ValueId id : stage.inputs) {
      varies_[id] = grows(id);
      active_[id] = is_float(graph_.values[id].dtype) && id != mask_;
      note_sizes(id);
    }
    active_[graph_.inputs[decoder.tokens]] = true;
    for (const StatePair& pair : decoder.state) active_[graph_.inputs[pair.input]] = true;
    for (const NodeId id : stage.nodes) classify(graph_.nodes[id]);
  }

  /// Null if there is nothing to cut.
  std::shared_ptr<const ResolvedGraph> cut_graph() {
    std::shared_ptr<ResolvedGraph> cut;
    std::map<ValueId, ValueId> inputs;
    for (const NodeId id : samples_[0].pending()) {
      const ResolvedNode& node = graph_.nodes[id];
      if (!active_[node.outputs[0]]) continue;
      check_active(node);
      for (std::size_t i = 0; i < node.inputs.size() && !counts_tokens(node); ++i) {
        const ValueId input = node.inputs[i];
        if (input == kNone || active_[input] || !varies_[input] || node.op->decides_shape(i))
          continue;
        if (!cut) cut = std::make_shared<ResolvedGraph>(graph_);
        const auto [entry, added] = inputs.emplace(term_for(input), kNone);
        if (added) {
          entry->second = cut->add_value(
              {"<each call>:" + graph_.values[input].name, graph_.values[input].dtype});
          cut->inputs.push_back(entry->second);
          growth_.cuts_.emplace_back(entry->first, line_of(input));
        }
        cut->nodes[id].inputs[i] = entry->second;
      }
    }
    return cut;
  }

 private:
  bool grows(ValueId id) const {
    return std::ranges::any_of(
        samples_, [&](const BoundStage& each) { return each[id].shape != samples_[0][id].shape; });
  }

  void note_sizes(ValueId id) {
    if (!grows(id))
      growth_.sizes_.insert(samples_[0][id].shape.begin(), samples_[0][id].shape.end());
  }

  /// GroupQueryAttention's lengths are sums of the mask, which zeros after it do not change.
  bool counts_tokens(const ResolvedNode& node) const {
    return growth_.decoder_.pads_on_the_right && node.op->name == "ReduceSum" &&
           node.inputs[0] == mask_;
  }

  void classify(const ResolvedNode& node) {
    if (!node.op->shapes && !node.op->value)
      throw unsupported("the shapes of {} depend on computed values", node.label());
    bool active = counts_tokens(node) || node.has_side_effects;
    bool inherits = false;
    for (const ValueId input : node.inputs) {
      active |= input != kNone && active_[input] && !node.op->value;
      inherits |= input != kNone && varies_[input];
    }
    for (const ValueId id : node.outputs) {
      active_[id] = active;
      const Constant& first = samples_[0][id].constant;
      const auto is_same = [&](const BoundStage& each) {
        return each[id].constant && same_constant(*each[id].constant, *first);
      };
      varies_[id] =
          active ? grows(id) : inherits && !(first && std::ranges::all_of(samples_, is_same));
      note_sizes(id);
    }
  }

  Line line_of(ValueId id) const {
    Line line{samples_[0][id].shape, samples_[1][id].shape};
    for (std::size_t axis = 0; axis < std::min(line.at_zero.size(), line.slope.size()); ++axis) {
      line.slope[axis] = (line.slope[axis] - line.at_zero[axis]) / (pasts_[1] - pasts_[0]);
      line.at_zero[axis] -= line.slope[axis] * pasts_[0];
    }
    for (std::size_t i = 0; i < pasts_.size(); ++i) {
      if (line.slope.size() != line.at_zero.size() || line.at(pasts_[i]) != samples_[i][id].shape)
        throw unsupported("the shape of '{}' does not keep in step with the cache",
                          graph_.values[id].name);
    }
    return line;
  }

  /// An active tensor may have the cache's whole length along one axis, and only attention may take
  /// that axis away.
  void check_active(const ResolvedNode& node) const {
    bool any_grows = false;
    for (const ValueId id : node.outputs) {
      if (!varies_[id] || graph_.values[id].name.empty()) continue;
      any_grows = true;
      const Line line = line_of(id);
      const auto axis = std::ranges::find(line.slope, 1) - line.slope.begin();
      if (std::ranges::count(line.slope, 0) + 1 != std::ssize(line.slope) ||
          axis == std::ssize(line.slope) || line.at_zero[axis] != tokens_)
        throw unsupported("{} reshapes or cuts the cache's length", node.label());
    }
    for (std::size_t i = 0; i < node.inputs.size() && !any_grows && !counts_tokens(node); ++i) {
      const ValueId input = node.inputs[i];
      if (input != kNone && varies_[input] && (grows(input) || node.op->decides_shape(i)) &&
          !is_one_of(node.op->name, "MatMul Attention MultiHeadAttention"))
        throw unsupported("{} depends on the cache's length, and is no attention", node.label());
    }
  }

  bool leaves_as_it_is(const ResolvedNode& node, NodeId id) const {
    return node.outputs.size() == 1 && std::ranges::all_of(samples_, [&](const BoundStage& sample) {
             OpContext op = sample.context(id);
             const Shape& shape = sample[node.outputs[0]].shape;
             if (!node.op->acts_as_view(op) || shape != op.shape(0)) return false;
             op.inputs[0].strides = row_major(shape);
             const std::optional<View> view = node.op->view(op, {shape}, 0);
             return view && view->offset == 0 && same_strides(shape, view->strides, op.strides(0));
           });
  }

  /// The value that stands for this one among the terms. Each layer of an export slices and
  /// converts the mask anew, so equal work is done once.
  ValueId term_for(ValueId id) {
    if (id == kNone || (graph_.values[id].producer == kNone && !samples_[0][id].constant))
      return id;
    if (const auto known = terms_.find(id); known != terms_.end()) return known->second;
    const auto shared = [&](const std::string& key) {
      return by_key_.emplace(key, id).first->second;
    };
    if (const Constant& constant = samples_[0][id].constant; constant && !varies_[id]) {
      constexpr int64_t kMostShared = 16;
      const Tensor value =
          element_count(constant->shape) <= kMostShared ? constant->dense() : Tensor();
      const ValueId own =
          !value.defined()
              ? id
              : shared(to_string(value.type()) +
                       std::string(static_cast<const char*>(value.raw_data()), value.byte_size()));
      growth_.constants_.emplace(own, constant);
      return terms_[id] = own;
    }
    const NodeId producer = graph_.values[id].producer;
    const ResolvedNode& node = graph_.nodes[producer];
    if (leaves_as_it_is(node, producer)) return terms_[id] = term_for(node.inputs[0]);
    // Terms run on reference kernels. So would a small constant, but other functions' bits may
    // differ.
    const bool is_folded = std::ranges::all_of(
        samples_, [&](const BoundStage& each) { return each[id].constant != nullptr; });
    if (is_float(graph_.values[id].dtype) && !is_folded && !node.op->view &&
        !is_one_of(
            node.op->name,
            "Where Add Sub Mul Div Neg Abs Max Min Clip Concat Gather GatherND GatherElements "
            "ScatterND ConstantOfShape Range Trilu Pad Tile"))
      throw unsupported("{} has to be computed for each length", node.label());
    Term term{producer, {}};
    if (node.op->value) {
      term.input_shape = line_of(node.inputs[0]);
    } else {
      for (const ValueId input : node.inputs) term.inputs.push_back(term_for(input));
    }
    const ValueId own = node.outputs.size() > 1
                            ? id
                            : shared(strf("{} {} {} {}", work_key(node),
                                          Ints(term.inputs.begin(), term.inputs.end()),
                                          term.input_shape.at_zero, term.input_shape.slope));
    if (own == id) growth_.terms_.push_back(std::move(term));
    return terms_[id] = own;
  }

  Growth& growth_;
  const Program& program_;
  const ResolvedGraph& graph_;
  int64_t tokens_;
  std::vector<int64_t> pasts_;
  std::deque<BoundStage> samples_;
  std::vector<bool> varies_;
  std::vector<bool> active_;
  ValueId mask_ = kNone;
  std::map<ValueId, ValueId> terms_;
  std::map<std::string, ValueId> by_key_;
};

int past_of(const Step& step, std::size_t output) {
  if (step.outputs.size() == 1) return step.inputs[0];
  return output == 0 || step.inputs.size() <= output + 2 ? kNone : step.inputs[output + 2];
}

Shape Growth::Line::at(int64_t past) const {
  Shape shape = at_zero;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += slope[axis] * past;
  return shape;
}

Growth::Growth(const Model& model, const Decoder& decoder, const ShapesAfter& shapes,
               int64_t tokens, int64_t first, int64_t last)
    : source_(model), model_(model), decoder_(decoder), tokens_(tokens) {
  std::vector<int64_t> pasts{first, first + 1};
  if (last > first + 1) pasts.push_back(last);
  if (auto graph = Survey(*this, shapes, tokens, std::move(pasts)).cut_graph())
    model_ = with_graph(model, std::move(graph));
}

std::vector<TensorType> Growth::cut_types(int64_t past) const {
  std::vector<TensorType> types;
  types.reserve(cuts_.size());
  for (const auto& [id, line] : cuts_)
    types.push_back({source_.impl().graph().values[id].dtype, line.at(past)});
  return types;
}

std::vector<Constant> Growth::cut_values(int64_t past, const std::vector<Tensor>& inputs) const {
  const ResolvedGraph& graph = source_.impl().graph();
  std::map<ValueId, Constant> values;
  const auto value_of = [&](ValueId id) {
    if (const auto found = constants_.find(id); found != constants_.end()) return found->second;
    Constant& value = values[id];
    if (!value)
      value = make_constant(inputs[std::ranges::find(graph.inputs, id) - graph.inputs.begin()]);
    return value;
  };
  for (const Term& term : terms_) {
    const ResolvedNode& node = graph.nodes[term.node];
    OpContext op = node.context();
    if (node.op->value)
      op.inputs.push_back(
          {true, graph.values[node.inputs[0]].dtype, term.input_shape.at(past), {}, {}});
    for (const ValueId input : term.inputs)
      op.inputs.push_back(input == kNone ? Operand{} : operand_of(value_of(input)));
    const Shapes shapes = node.op->value ? Shapes{} : infer_shapes(graph, term.node, op);
    for (std::size_t i = 0; Constant& result : fold(graph, term.node, std::move(op), shapes))
      values[node.outputs[i++]] = std::move(result);
  }
  std::vector<Constant> results;
  for (const auto& [id, line] : cuts_) {
    if (results.emplace_back(value_of(id))->shape != line.at(past))
      throw internal_error("the shape of '{}' has fallen out of step with the cache",
                           graph.values[id].name);
  }
  return results;
}

void Growth::check(const Plan& plan, int64_t capacity) const {
  const ResolvedGraph& graph = *plan.graph;
  std::map<ValueId, ValueId> pasts;  // By present.
  for (const StatePair& pair : decoder_.state) {
    if (pair.axis != kNone && !pair.is_settled)
      pasts[graph.outputs[pair.output]] = graph.inputs[pair.input];
  }
  const auto boundary = [&](int slot) {
    const int buffer = slot == kNone ? kNone : plan.slots[slot].buffer;
    return buffer == kNone ? kNone : plan.buffers[buffer].value;
  };
  const auto is_full = [&](int slot) {
    return slot != kNone && std::ranges::count(plan.slots[slot].type.shape, capacity) > 0;
  };
  const auto attends = [](const Step& step) {
    return step.kernel.find(".attention") != std::string::npos && step.opens == kNone;
  };
  std::size_t appended = 0;
  for (const Step& step : plan.steps) {
    const bool is_long =
        std::ranges::any_of(step.inputs, is_full) || std::ranges::any_of(step.outputs, is_full);
    if (!is_long) continue;
    bool knows = attends(step) || step.appends || step.op == "Convert" ||
                 (step.op == "Upload" && boundary(step.inputs[0]) != kNone) ||
                 (step.op == "ReduceSum" && decoder_.mask != kNone &&
                  plan.value_of(plan.slots[step.inputs[0]]) == graph.inputs[decoder_.mask]);
    for (std::size_t i = 0; step.appends && i < step.outputs.size(); ++i) {
      if (!is_full(step.outputs[i])) continue;
      const auto past = pasts.find(boundary(step.outputs[i]));
      knows &= past != pasts.end() && past->second == boundary(past_of(step, i));
      ++appended;
    }
    if (step.splice != kNone && !step.appends) {
      // An op of attention prepares its mask, which is closed beyond the fill. One token sees all
      // before it, whatever their number, unless it has a window.
      const Splice& splice = plan.splices[step.splice];
      const ResolvedNode& node = graph.nodes[splice.node];
      knows =
          is_one_of(node.op->qualified_name(), "Attention com.microsoft.MultiHeadAttention") &&
          node.attrs().integer_or("left_window_size", -1) < 0 && tokens_ == 1 &&
          step.op != "Copy" && step.op != "Pad" &&
          std::any_of(plan.steps.begin() + splice.opener, plan.steps.begin() + splice.end, attends);
    }
    if (!knows)
      throw unsupported("step '{}' ({}) works on the whole cache, and is no fused attention",
                        step.name, step.op);
  }
  if (appended != pasts.size())
    throw unsupported("not every present is its past with the new tokens after it");
}

}  // namespace opscope
