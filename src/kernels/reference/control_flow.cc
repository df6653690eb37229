#include "kernels/reference/control_flow.h"

#include <algorithm>
#include <cstring>

#include "graph/ops/control_flow.h"
#include "runtime/errors.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

std::vector<Tensor> with_captures(const ReferenceCall& call, int index,
                                  std::vector<Tensor> inputs) {
  for (const int position : call.op.resolved->subgraphs[index].captures) {
    inputs.push_back(call.in(position).borrowed());
  }
  return inputs;
}

bool is_true(const Tensor& condition) {
  if (condition.size() != 1) {
    throw invalid("expected a condition of one element, found {}", condition.type());
  }
  return load_element<int64_t>(condition.dtype(), condition.raw_data(), 0) != 0;
}

void run_if(const ReferenceCall& call) {
  const std::vector<Tensor> results =
      run_body(call, is_true(call.in(0).borrowed()) ? 0 : 1, {}, {});
  for (int i = 0; i < call.op.output_count; ++i) call.args.host->set_output(i, results[i]);
}

using DeclaredShape = std::optional<std::vector<Dim>>;

DeclaredShape declared_shape(const ResolvedGraph& body, std::size_t output) {
  DeclaredShape shape;
  for (const Declaration& declared : body.source->value_info) {
    if (declared.shape && declared.name == body.values[body.outputs[output]].name)
      shape = declared.shape;
  }
  return shape;
}

/// For a loop of no trips: the shapes of the body's outputs from `first` on, for the inputs of a
/// first trip. A size that the body declares stands, and one that cannot be found is 0.
Shapes shapes_of_no_trip(const ReferenceCall& call, const std::vector<Tensor>& inputs, int first) {
  const ResolvedGraph& body = *call.op.resolved->subgraphs[0].graph;
  const auto is_open = [](const Dim& dim) { return dim.size < 0; };
  std::vector<std::optional<Shape>> found;
  Shapes shapes(body.outputs.size());
  for (std::size_t i = first; i < shapes.size(); ++i) {
    const DeclaredShape declared = declared_shape(body, i);
    if (found.empty() && (!declared || std::any_of(declared->begin(), declared->end(), is_open)))
      found = call.args.host->subgraph_shapes(0, with_captures(call, 0, inputs), first);
    if (!found.empty()) shapes[i] = found[i].value_or(Shape{});
    if (!declared) continue;
    if (shapes[i].size() != declared->size()) shapes[i].assign(declared->size(), 0);
    for (std::size_t axis = 0; axis < declared->size(); ++axis) {
      if (!is_open((*declared)[axis])) shapes[i][axis] = (*declared)[axis].size;
    }
  }
  return shapes;
}

/// One trip's value after another, along a new first axis.
Tensor stack(const std::vector<Tensor>& trips, const TensorType& if_none) {
  const TensorType& each = trips.empty() ? if_none : trips[0].type();
  Shape shape = each.shape;
  shape.insert(shape.begin(), std::ssize(trips));
  Tensor result(each.dtype, shape);
  auto* next = static_cast<char*>(result.raw_data());
  for (const Tensor& trip : trips) {
    if (trip.type() != each) {
      throw invalid("expected {} from every trip for a scan output, found {}", each, trip.type());
    }
    std::memcpy(next, trip.raw_data(), trip.byte_size());
    next += trip.byte_size();
  }
  return result;
}

/// Whether the condition that a body returns is other than the one that it was given.
bool computes_condition(const ResolvedGraph& body) {
  ValueId id = body.outputs[0];
  for (NodeId maker = kNone; (maker = body.values[id].producer) != kNone;) {
    if (body.nodes[maker].op->name != "Identity") return true;
    id = body.nodes[maker].inputs[0];
  }
  return id != body.inputs[1];
}

/// A body may declare its trip and its condition as scalars, or as vectors of one element.
Shape control_shape(const ResolvedGraph& body, int input, const Shape& if_undeclared) {
  const DeclaredShape& declared = body.source->inputs[input].shape;
  return declared ? Shape(declared->empty() ? 0 : 1, 1) : if_undeclared;
}

void run_loop(const ReferenceCall& call) {
  const int count = own_input_count(call);
  const auto has = [&](int input) { return input < count && call.op.has(input); };
  if (has(0)) call.op.expect_one_element(0);
  const int64_t limit = has(0) ? call.in(0).get<int64_t>(0) : INT64_MAX;
  // The body's inputs: the trip, the condition, then the carried values.
  const ResolvedGraph& body = *call.op.resolved->subgraphs[0].graph;
  const Shape trip_shape = control_shape(body, 0, {});
  const bool starts = !has(1) || is_true(call.in(1).borrowed());
  std::vector<Tensor> state{
      Tensor(DType::kInt64, trip_shape),
      Tensor::from(control_shape(body, 1, has(1) ? call.op.shape(1) : Shape{}), {starts})};
  for (int i = 2; i < count; ++i) state.push_back(call.in(i).borrowed());
  const int carried = static_cast<int>(state.size()) - 2;

  const bool may_stop = computes_condition(body);
  std::vector<std::vector<Tensor>> scans(call.op.output_count);
  int64_t trip = 0;
  for (; trip < limit && is_true(state[1]); ++trip) {
    check_trips(may_stop ? trip + 1 : limit);
    state[0] = Tensor::from(trip_shape, {trip});
    const std::vector<Tensor> results = run_body(call, 0, state, trip);
    std::copy_n(results.begin(), 1 + carried, state.begin() + 1);
    for (int i = carried; i < call.op.output_count; ++i) scans[i].push_back(results[1 + i]);
  }
  const Shapes if_none =
      trip == 0 ? shapes_of_no_trip(call, state, 1 + carried) : Shapes(1 + call.op.output_count);
  for (int i = 0; i < call.op.output_count; ++i) {
    call.args.host->set_output(
        i, i < carried ? state[2 + i].clone()
                       : stack(scans[i], {call.op.outputs[i].dtype, if_none[1 + i]}));
  }
}

/// The entry for one scanned input or output in a list such as scan_input_axes.
int64_t listed(const ReferenceCall& call, const char* attribute, int index) {
  const Ints values = call.attrs().integers_or(attribute, Ints(index + 1));
  if (index < std::ssize(values)) return values[index];
  throw invalid("attribute '{}': expected a value for each scanned tensor, found {}", attribute,
                values);
}

/// A view with one axis moved to another place.
Strided moved(const Strided& x, int from, int to) {
  Layout layout{x.shape, x.strides};
  for (Ints* values : {&layout.shape, &layout.strides}) {
    const int64_t value = (*values)[from];
    values->erase(values->begin() + from);
    values->insert(values->begin() + to, value);
  }
  return x.view(std::move(layout));
}

/// Elements [first, first + count) along the first axis.
Strided leading(const Strided& x, int64_t first, int64_t count) {
  Layout layout{x.shape, x.strides, element_count(x.shape) == 0 ? 0 : first * x.strides[0]};
  layout.shape[0] = count;
  return x.view(std::move(layout));
}

/// One place along the first axis, without that axis.
Strided member(const Strided& x, int64_t index) {
  return leading(x, index, 1)
      .view({{x.shape.begin() + 1, x.shape.end()}, {x.strides.begin() + 1, x.strides.end()}});
}

/// Runs a Scan's body along the first axis of `scanned`. Returns the final state, and then the
/// other outputs, stacked.
std::vector<Tensor> scan_along(const ReferenceCall& call, std::vector<Tensor> inputs,
                               const std::vector<Strided>& scanned, const char* directions) {
  const auto carried = static_cast<int>(inputs.size());
  const int64_t trips = scanned[0].shape[0];
  check_trips(trips);
  const auto take_inputs = [&](int64_t trip) {
    inputs.resize(carried);
    for (int i = 0; i < std::ssize(scanned); ++i) {
      const Strided& x = scanned[i];
      const int64_t at = listed(call, directions, i) == 0 ? trip : trips - 1 - trip;
      inputs.push_back(trips == 0 ? Tensor(x.dtype, {x.shape.begin() + 1, x.shape.end()})
                                  : member(x, at).dense());
    }
  };
  std::vector<std::vector<Tensor>> scans(call.op.output_count);
  for (int64_t trip = 0; trip < trips; ++trip) {
    take_inputs(trip);
    const std::vector<Tensor> results = run_body(call, 0, inputs, trip);
    std::copy_n(results.begin(), carried, inputs.begin());
    for (int i = carried; i < call.op.output_count; ++i) scans[i].push_back(results[i]);
  }
  Shapes if_none(call.op.output_count);
  if (trips == 0 && carried < call.op.output_count) {
    take_inputs(0);
    if_none = shapes_of_no_trip(call, inputs, carried);
  }
  std::vector<Tensor> outputs(call.op.output_count);
  for (int i = 0; i < call.op.output_count; ++i) {
    if (i >= carried && listed(call, "scan_output_directions", i - carried) != 0)
      std::reverse(scans[i].begin(), scans[i].end());
    outputs[i] =
        i < carried ? inputs[i].clone() : stack(scans[i], {call.op.outputs[i].dtype, if_none[i]});
  }
  return outputs;
}

void expect_steps(const ReferenceCall& call, int input, int64_t found, int64_t expected) {
  if (found == expected) return;
  throw invalid("input '{}' has {} steps; expected {}", call.op.node->inputs[input], found,
                expected);
}

void run_scan(const ReferenceCall& call) {
  const int count = own_input_count(call);
  const auto carried = static_cast<int>(count - call.attrs().integer("num_scan_inputs"));
  std::vector<Tensor> state(carried);
  for (int i = 0; i < carried; ++i) state[i] = call.in(i).borrowed();
  std::vector<Strided> scanned;
  for (int i = carried; i < count; ++i) {
    const int axis = normalize_axis(listed(call, "scan_input_axes", i - carried), call.op.rank(i));
    scanned.push_back(moved(Strided::of(call.in(i).borrowed()), axis, 0));
    expect_steps(call, i, scanned.back().shape[0], scanned[0].shape[0]);
  }
  std::vector<Tensor> outputs = scan_along(call, state, scanned, "scan_input_directions");
  for (int i = 0; i < call.op.output_count; ++i) {
    if (i >= carried) {
      const int axis = normalize_axis(listed(call, "scan_output_axes", i - carried),
                                      rank_of(outputs[i].shape()));
      outputs[i] = moved(Strided::of(outputs[i]), 0, axis).dense();
    }
    call.args.host->set_output(i, outputs[i]);
  }
}

/// Opset 8's: input 0 has the lengths, and every other input and output a batch axis in front.
/// What lies past a member's length is zeros.
void run_batched_scan(const ReferenceCall& call) {
  const int count = own_input_count(call);
  const auto first_scanned = static_cast<int>(count - call.attrs().integer("num_scan_inputs"));
  for (int i = 1; i < count; ++i) call.op.expect_rank(i, i < first_scanned ? 1 : 2);
  const int64_t batch = call.op.shape(first_scanned)[0];
  const int64_t steps = call.op.shape(first_scanned)[1];
  if (call.op.has(0)) call.op.expect_shape(0, {batch});
  check_trips(batch);
  std::vector<std::vector<Tensor>> members(call.op.output_count);
  for (int64_t at = 0; at < batch; ++at) {
    const int64_t length = call.op.has(0) ? call.in(0).get<int64_t>(at) : steps;
    if (length < 0 || length > steps)
      throw invalid("expected lengths of 0 to {}, found {}", steps, length);
    std::vector<Tensor> state;
    std::vector<Strided> scanned;
    for (int i = 1; i < count; ++i) {
      const Shape& shape = call.op.shape(i);
      if (shape[0] != batch)
        throw invalid("input '{}' has a batch of {}; expected {}", call.op.node->inputs[i],
                      shape[0], batch);
      const Strided x = member(Strided::of(call.in(i).borrowed()), at);
      if (i < first_scanned) {
        state.push_back(x.dense());
      } else {
        expect_steps(call, i, shape[1], steps);
        scanned.push_back(leading(x, 0, length));
      }
    }
    const std::vector<Tensor> outputs = scan_along(call, state, scanned, "directions");
    for (int i = 0; i < call.op.output_count; ++i) {
      TensorType type = outputs[i].type();
      if (i >= std::ssize(state)) type.shape[0] = steps;
      const Tensor& padded = members[i].emplace_back(type.dtype, type.shape);
      std::memcpy(padded.raw_data(), outputs[i].raw_data(), outputs[i].byte_size());
    }
  }
  for (int i = 0; i < call.op.output_count; ++i)
    call.args.host->set_output(i, stack(members[i], {call.op.outputs[i].dtype}));
}

}  // namespace

std::vector<Tensor> run_body(const ReferenceCall& call, int index, std::vector<Tensor> inputs,
                             std::optional<int64_t> trip) {
  return call.args.host->run_subgraph(index, with_captures(call, index, std::move(inputs)), trip);
}

int own_input_count(const ReferenceCall& call) {
  int count = call.op.input_count();
  for (const Subgraph& subgraph : call.op.resolved->subgraphs)
    count -= static_cast<int>(subgraph.captures.size());
  return count;
}

void check_trips(int64_t trips) {
  if (trips > limits().loop_trips)
    throw_over_limit(&Limits::loop_trips, strf("{} trips or more", trips));
}

void add_control_flow_references(ReferenceKernels& kernels) {
  kernels["If"] = run_if;
  kernels["Loop"] = run_loop;
  kernels["Scan"] = [](const ReferenceCall& call) {
    call.op.resolved->op == &batched_scan() ? run_batched_scan(call) : run_scan(call);
  };
  add_sequence_references(kernels);
}

}  // namespace opscope
