// Beside a tensor goes one of marks: for each element, 0 or the number of a followed element that
// it depends on. A node passes marks on in one of three ways:
//
// - An element-wise op, from the same place in each input.
// - An op that only moves elements, by being run on the marks.
// - Any other, to the NaNs of its output if it was given only NaNs, and otherwise to all of it.
//
// Where two trails meet, the element keeps one mark, and the other trail shares that one's fate.
#include "debug/numerics/trails.h"

#include <cmath>
#include <numeric>

#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// Telling more trails apart at one node, by running it again for each, would take too long.
constexpr std::size_t kMostReruns = 8;

bool only_moves(const ResolvedNode& node) {
  static const std::set<std::string> kMovers{
      "CenterCropPad",   "Compress",     "Concat",    "DepthToSpace", "Gather",
      "GatherElements",  "GatherND",     "Pad",       "Scatter",      "ScatterElements",
      "ReverseSequence", "SpaceToDepth", "ScatterND", "Tile",         "TensorScatter",
      "Trilu",           "Where"};
  const Op& op = *node.op;
  if (op.custom || op.compiled || node.has_side_effects) return false;
  if (op.view) return !op.is_view;
  return kMovers.contains(op.name) && node.attrs().text_or("reduction", "none") == "none";
}

/// Whether its elements end up in the output, rather than say which do.
bool is_moved(const Op& op, std::size_t input) {
  if (op.view) return input == 0 || op.views_each_input;
  return op.input_list[std::min(input, op.input_list.size() - 1)].type == "T";
}

/// The graph's own way to deal with a NaN, whose result is meant.
bool tests_for_nan(const ResolvedNode& node) {
  return node.op->name == "IsNaN" || (node.op->name == "Equal" && node.inputs[0] == node.inputs[1]);
}

Tensor broadcast_marks(const Tensor& marks, const Shape& shape) {
  const Strided view = Strided::of(marks);
  return view.view({shape, broadcast_strides(view.shape, view.strides, shape)}).dense();
}

}  // namespace

int Trails::trail_of(int64_t mark) const {
  return static_cast<int>(std::upper_bound(first_marks_.begin(), first_marks_.end(), mark) -
                          first_marks_.begin() - 1);
}

int64_t Trails::merged(int64_t a, int64_t b) {
  if (a == 0 || b == 0 || a == b) return std::max(a, b);
  const int earlier = trail_of(std::min(a, b));
  if (const int later = trail_of(std::max(a, b)); later != earlier) joins_.emplace(later, earlier);
  return std::min(a, b);
}

void Trails::settle(int64_t mark, Fate fate) {
  const int trail = trail_of(mark);
  End& end = ends_[trail];
  const int64_t index = mark - first_marks_[trail];
  if (fate < end.fate || (fate == end.fate && index < end.index)) end = {fate, index};
}

Tensor Trails::marks_of(const ObservedTensor& seen, ValueId id) const {
  const Tensor* marks = live_.find(seen.graph(), id);
  return marks ? *marks : Tensor();
}

Tensor Trails::through_elementwise(const ObservedTensor& seen) {
  Tensor result(DType::kInt64, seen.known.shape());
  const std::span<int64_t> marks = result.data<int64_t>();
  for (const ValueId id : seen.node().inputs) {
    Tensor given = marks_of(seen, id);
    if (!given.defined()) continue;
    if (given.size() == 1) given = Tensor::from<int64_t>({}, {given.data<int64_t>()[0]});
    given = broadcast_marks(given, result.shape());
    const std::span<const int64_t> more = given.data<int64_t>();
    for (std::size_t i = 0; i < marks.size(); ++i) marks[i] = merged(marks[i], more[i]);
  }
  return result;
}

/// Undefined if what chooses among the elements is marked too.
Tensor Trails::through_move(const ObservedTensor& seen, const Inputs& input) const {
  const ResolvedNode& node = seen.node();
  std::set<ValueId> moved;
  std::set<ValueId> choosers;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != kNone) (is_moved(*node.op, i) ? moved : choosers).insert(node.inputs[i]);
  }
  for (const ValueId id : choosers) {
    if (marks_of(seen, id).defined() || moved.contains(id)) return {};
  }
  const auto marks_or_value = [&](ValueId id) -> HeldValue {
    if (!moved.contains(id)) return input(id);
    const Tensor marks = marks_of(seen, id);
    return {nullptr, marks.defined() ? marks : Tensor(DType::kInt64, input(id).shape())};
  };
  Tensor result =
      recompute(seen.runner, {seen.node_id()}, marks_or_value, DType::kInt64).at(seen.id).clone();
  for (int64_t& mark : result.data<int64_t>()) {
    if (mark < first_marks_[0] || mark >= next_mark_) mark = 0;
  }
  return result;
}

/// The tensor as it would be with zeros for the NaNs of the other trails.
Tensor Trails::without_other_trails(const ObservedTensor& seen, const Inputs& input,
                                    int trail) const {
  const auto cleaned = [&](ValueId id) -> HeldValue {
    const Tensor marks = marks_of(seen, id);
    if (!marks.defined()) return input(id);
    Tensor value = input(id).value().clone();
    for (int64_t i = 0; const int64_t mark : marks.data<int64_t>()) {
      if (mark != 0 && trail_of(mark) != trail)
        store_element(value.dtype(), value.raw_data(), i, 0.0);
      ++i;
    }
    return {nullptr, value};
  };
  return recompute(seen.runner, {seen.node_id()}, cleaned).at(seen.id);
}

bool Trails::sizes_depend_on_marks(const ObservedTensor& seen) const {
  const ResolvedNode& node = seen.node();
  if (!node.subgraphs.empty()) return element_count(seen.known.shape()) == 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.op->decides_shape(i) && marks_of(seen, node.inputs[i]).defined()) return true;
  }
  const std::string& op = node.op->name;
  return op == "NonZero" || op == "NonMaxSuppression" || op == "Unique" || op == "Compress";
}

Tensor Trails::through_any(const ObservedTensor& seen, const Inputs& input) {
  const ResolvedNode& node = seen.node();
  const Tensor value = seen.known.value();
  bool only_nans = node.subgraphs.empty() && !node.has_side_effects && !node.op->custom;
  std::map<int, int64_t> firsts;  // By trail: its least mark here.
  const auto note = [&](int64_t mark) {
    int64_t& first = firsts.emplace(trail_of(mark), mark).first->second;
    first = std::min(first, mark);
  };
  if (const auto inner = from_bodies_.find(&node); inner != from_bodies_.end()) note(inner->second);
  for (const ValueId id : node.inputs) {
    const Tensor marks = marks_of(seen, id);
    if (!marks.defined()) continue;
    const Tensor given = input(id).value();
    int64_t latest = 0;
    for (int64_t i = 0; const int64_t mark : marks.data<int64_t>()) {
      if (mark != 0 && std::exchange(latest, mark) != mark) note(mark);
      only_nans = only_nans && (mark == 0 || std::isnan(value_at(given, i)));
      ++i;
    }
  }
  Tensor result(DType::kInt64, value.shape());
  const std::span<int64_t> marks = result.data<int64_t>();
  const auto mark_nans = [&](const Tensor& tensor, int64_t mark) {
    bool any = false;
    std::size_t i = 0;
    for_each_value(tensor, [&](double x) {
      if (std::isnan(x)) marks[i] = merged(marks[i], mark);
      any |= std::isnan(x);
      ++i;
    });
    return any;
  };
  const bool tells_apart = only_nans && firsts.size() > 1 && firsts.size() <= kMostReruns;
  int64_t together = 0;
  for (const auto& [trail, mark] : firsts) {
    const Tensor alone = tells_apart ? without_other_trails(seen, input, trail) : Tensor();
    if (!alone.defined() || alone.shape() != value.shape() || !mark_nans(alone, mark))
      together = merged(together, mark);
  }
  if (together != 0 && (tells_apart || !only_nans || !mark_nans(value, together))) {
    for (int64_t& mark : marks) mark = merged(mark, together);
  }
  if (node.has_side_effects && together != 0) settle(together, Fate::kHidden);
  // Marks cannot show what a size depends on: NaN scores leave a detector with no boxes to mark.
  if (!seen.is_unused() && sizes_depend_on_marks(seen)) {
    for (const auto& first : firsts) settle(first.second, Fate::kHidden);
  }
  return result;
}

void Trails::enter(const ObservedTensor& seen, const Inputs& input) {
  current_ = {};
  const ResolvedNode& node = seen.node();
  const bool reads_marks = from_bodies_.contains(&node) ||
                           std::any_of(node.inputs.begin(), node.inputs.end(),
                                       [&](ValueId id) { return marks_of(seen, id).defined(); });
  if (!reads_marks || node.op->value || tests_for_nan(node)) return;
  if (only_moves(node)) current_ = through_move(seen, input);
  if (current_.defined()) return;
  const bool in_place = node.op->elementwise || node.op->name == "CastLike";
  const bool fits = node.op->name != "CastLike" || !marks_of(seen, node.inputs[1]).defined();
  current_ = in_place && fits ? through_elementwise(seen) : through_any(seen, input);
}

bool Trails::is_marked(int64_t index) const {
  return current_.defined() && current_.data<int64_t>()[index] != 0;
}

void Trails::start(const ObservedTensor& seen, const std::vector<int64_t>& indices) {
  if (!current_.defined()) current_ = Tensor(DType::kInt64, seen.known.shape());
  const auto trail = static_cast<int>(ends_.size());
  first_marks_.push_back(next_mark_);
  ends_.emplace_back();
  const std::span<int64_t> marks = current_.data<int64_t>();
  for (const int64_t index : indices) {
    if (marks[index] != 0) joins_.emplace(trail_of(marks[index]), trail);
    marks[index] = next_mark_ + index;
  }
  next_mark_ += current_.size();
}

void Trails::leave(const ObservedTensor& seen, const Tensor& value) {
  if (current_.defined()) {
    const std::span<const int64_t> marks = current_.data<int64_t>();
    const std::vector<ValueId>& outputs = seen.graph().outputs;
    const bool is_output = std::find(outputs.begin(), outputs.end(), seen.id) != outputs.end();
    for (int64_t i = 0; is_output && i < std::ssize(marks); ++i) {
      if (marks[i] == 0) continue;
      if (const ResolvedNode* outer = seen.runner.parent()) {
        from_bodies_[outer] = merged(from_bodies_[outer], marks[i]);
      } else {
        settle(marks[i], std::isfinite(value_at(value, i)) ? Fate::kHidden : Fate::kOutput);
      }
    }
    if (std::all_of(marks.begin(), marks.end(), [](int64_t mark) { return mark == 0; }))
      current_ = {};
  }
  live_.add(seen, std::exchange(current_, {}));
}

std::vector<Trails::End> Trails::ends() const {
  std::multimap<int, int> followers;
  for (const auto& join : joins_) followers.emplace(join.second, join.first);
  std::vector<End> all = ends_;
  std::vector<int> pending(all.size());
  std::iota(pending.begin(), pending.end(), 0);
  while (!pending.empty()) {
    const int leader = pending.back();
    pending.pop_back();
    for (auto [each, last] = followers.equal_range(leader); each != last; ++each) {
      if (all[each->second].fate <= all[leader].fate) continue;
      all[each->second].fate = all[leader].fate;
      pending.push_back(each->second);
    }
  }
  return all;
}

}  // namespace opscope
