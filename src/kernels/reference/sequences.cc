// A sequence is two inputs or outputs here: its elements, and then their shapes.
#include "graph/sequences.h"

#include <algorithm>
#include <cstring>

#include "graph/ops/definitions.h"
#include "kernels/reference/control_flow.h"
#include "runtime/errors.h"
#include "runtime/memory.h"

namespace opscope {
namespace {

Sequence sequence_in(const ReferenceCall& call, int input) {
  const auto part = [&](int index) {
    const Tensor held = call.args.host->held_input(index);  // Its owner may have room to append.
    return held.defined() ? held : call.in(index).borrowed();
  };
  return {part(input), part(input + 1)};
}

void give_sequence(const ReferenceCall& call, int output, const Sequence& sequence) {
  call.args.host->set_output(output, sequence.elements());
  call.args.host->set_output(output + 1, sequence.shapes());
}

/// Counted from the front. `last` is the highest that may be, and is meant if there is none.
int64_t place_in(const ReferenceCall& call, int input, int64_t size, int64_t last) {
  if (last < 0) throw invalid("expected a sequence with tensors in it, found an empty one");
  if (!call.op.has(input)) return last;
  if (call.in(input).count() != 1)
    throw invalid("expected one position, found shape {}", call.op.shape(input));
  const auto position = call.in(input).get<int64_t>(0);
  if (position >= -size && position <= last) return position < 0 ? position + size : position;
  throw invalid("position {} is out of range for a sequence of {}; expected {} to {}", position,
                count_of(size, "tensor"), -size, last);
}

void run_sequence_construct(const ReferenceCall& call) {
  std::vector<Tensor> tensors(call.op.input_count());
  for (int i = 0; i < call.op.input_count(); ++i) tensors[i] = call.in(i).borrowed();
  give_sequence(call, 0, Sequence::of(call.op.dtype(0), tensors));
}

void run_sequence_insert(const ReferenceCall& call) {
  const Sequence sequence = sequence_in(call, 0);
  const int64_t at = place_in(call, 3, sequence.size(), sequence.size());
  const Sequence added = Sequence::of(call.op.dtype(0), {call.in(2).borrowed()});
  give_sequence(call, 0, sequence.spliced(at, at, added));
}

void run_sequence_erase(const ReferenceCall& call) {
  const Sequence sequence = sequence_in(call, 0);
  const int64_t at = place_in(call, 2, sequence.size(), sequence.size() - 1);
  give_sequence(call, 0, sequence.spliced(at, at + 1, Sequence::of(call.op.dtype(0), {})));
}

void run_sequence_at(const ReferenceCall& call) {
  const Sequence sequence = sequence_in(call, 0);
  const int64_t at = place_in(call, 2, sequence.size(), sequence.size() - 1);
  call.args.host->set_output(0, Strided::of(sequence[at]).copy());
}

Ints piece_sizes(const ReferenceCall& call, int64_t whole) {
  if (call.op.has(1) && call.op.rank(1) > 0) {
    call.op.expect_rank(1, 1, 1);
    Ints sizes = call.in(1).all<int64_t>();
    int64_t left = whole;
    for (const int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
    if (left == 0) return sizes;
    throw invalid("expected sizes that add up to {}, found {}", whole, sizes);
  }
  const int64_t each = call.op.has(1) ? call.in(1).get<int64_t>(0) : 1;
  if (each < 1) throw invalid("expected a split of 1 or more, found {}", each);
  byte_count({DType::kInt64, {whole / each}});  // An empty tensor's axis may be of any size.
  Ints sizes(whole / each, each);
  if (whole % each > 0) sizes.push_back(whole % each);
  return sizes;
}

void run_split_to_sequence(const ReferenceCall& call) {
  const int axis = call.op.axis();
  const Tensor input = call.in(0).borrowed();
  const Strided x = Strided::of(input);
  const bool drops_axis = !call.op.has(1) && !call.attrs().flag("keepdims");
  std::vector<Tensor> pieces;
  int64_t start = 0;
  for (const int64_t size : piece_sizes(call, x.shape[axis])) {
    Layout layout{x.shape, x.strides, input.size() == 0 ? 0 : start * x.strides[axis]};
    layout.shape[axis] = size;
    if (drops_axis) {
      for (Ints* values : {&layout.shape, &layout.strides}) values->erase(values->begin() + axis);
    }
    pieces.push_back(x.view(std::move(layout)).dense());
    start += size;
  }
  give_sequence(call, 0, Sequence::of(x.dtype, pieces));
}

void run_concat_from_sequence(const ReferenceCall& call) {
  const Sequence sequence = sequence_in(call, 0);
  if (sequence.size() == 0) throw invalid("expected tensors to join, found an empty sequence");
  const bool stacks = call.attrs().flag("new_axis");
  const Shape first = sequence[0].shape();
  const int axis = normalize_axis(call.attrs().integer("axis"), rank_of(first) + (stacks ? 1 : 0));

  Shape joined;
  for (int64_t i = 0; i < sequence.size(); ++i) {
    Shape shape = sequence[i].shape();
    const bool same_rank = shape.size() == first.size();
    if (stacks && same_rank) shape.insert(shape.begin() + axis, 1);
    const bool overflows =
        i > 0 && same_rank && __builtin_add_overflow(shape[axis], joined[axis], &shape[axis]);
    if (i > 0 && same_rank) joined[axis] = shape[axis];
    if (i == 0) joined = shape;
    if (same_rank && !overflows && shape == joined) continue;
    throw invalid("tensor {} of the sequence has shape {}; expected {}, like the first{}", i,
                  sequence[i].shape(), first, stacks ? "" : strf(", but for axis {}", axis));
  }

  const Tensor result = uninitialized({call.op.dtype(0), joined});
  const int64_t outer = result.size() == 0 ? 0 : split_at(joined, axis).outer;
  auto* start = static_cast<std::byte*>(result.raw_data());
  for (int64_t i = 0; outer > 0 && i < sequence.size(); ++i) {
    const Tensor tensor = sequence[i];
    const std::size_t bytes = tensor.byte_size() / outer;
    for (int64_t row = 0; row < outer; ++row) {
      std::memcpy(start + row * (result.byte_size() / outer),
                  static_cast<const std::byte*>(tensor.raw_data()) + row * bytes, bytes);
    }
    start += bytes;
  }
  call.args.host->set_output(0, result);
}

void run_sequence_map(const ReferenceCall& call) {
  const std::vector<int>& positions = call.op.resolved->sequences;
  const int64_t length = sequence_in(call, 0).size();
  std::vector<Tensor> inputs;
  std::vector<std::pair<std::size_t, Sequence>> mapped;  // With their places in `inputs`.
  for (int i = 0; i < own_input_count(call); ++i) {
    inputs.push_back(call.in(i).borrowed());
    if (std::find(positions.begin(), positions.end(), i) == positions.end()) continue;
    mapped.emplace_back(inputs.size() - 1, sequence_in(call, i++));
    if (mapped.back().second.size() == length) continue;
    throw invalid("input '{}' has {}; expected {}", call.op.node->inputs[inputs.size() - 1],
                  count_of(mapped.back().second.size(), "tensor"), length);
  }
  check_trips(length);
  std::vector<std::vector<Tensor>> outputs(call.op.output_count / 2);
  for (int64_t trip = 0; trip < length; ++trip) {
    // Copies, since a body's inputs are as well aligned as any tensor.
    for (const auto& [place, sequence] : mapped) inputs[place] = sequence[trip].clone();
    const std::vector<Tensor> results = run_body(call, 0, inputs, trip);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i]);
  }
  for (int i = 0; i < call.op.output_count; i += 2)
    give_sequence(call, i, Sequence::of(call.op.outputs[i].dtype, outputs[i / 2]));
}

}  // namespace

void add_sequence_references(ReferenceKernels& kernels) {
  kernels["SequenceConstruct"] = run_sequence_construct;
  kernels["SequenceInsert"] = run_sequence_insert;
  kernels["SequenceErase"] = run_sequence_erase;
  kernels["SequenceAt"] = run_sequence_at;
  kernels["SplitToSequence"] = run_split_to_sequence;
  kernels["ConcatFromSequence"] = run_concat_from_sequence;
  kernels["SequenceMap"] = run_sequence_map;
}

}  // namespace opscope
