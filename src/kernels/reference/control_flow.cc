#include <cstring>

#include "kernels/reference/reference.h"
#include "runtime/errors.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

std::vector<Tensor> run_body(const ReferenceCall& call, int index, std::vector<Tensor> inputs,
                             std::optional<int64_t> trip) {
  for (const int position : call.op.resolved->subgraphs[index].captures) {
    inputs.push_back(call.in(position).borrowed());
  }
  return call.args.host->run_subgraph(index, inputs, trip);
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

/// The shape that the body declares for one of its outputs, as far as it is fixed.
Shape declared_shape(const Graph& body, std::size_t output) {
  Shape shape;
  for (const Declaration& declared : body.value_info) {
    if (declared.name != body.outputs[output] || !declared.shape) continue;
    shape.clear();
    for (const Dim& dim : *declared.shape) shape.push_back(std::max<int64_t>(dim.size, 0));
  }
  return shape;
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

void check_trips(int64_t trips) {
  if (trips > limits().loop_trips)
    throw_over_limit(&Limits::loop_trips, strf("{} trips or more", trips));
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

void run_loop(const ReferenceCall& call) {
  if (call.op.has(0)) call.op.expect_one_element(0);
  const int64_t limit = call.op.has(0) ? call.in(0).get<int64_t>(0) : INT64_MAX;
  // The body's inputs: the trip, the condition, then the carried values.
  std::vector<Tensor> state{{}, call.op.has(1) ? call.in(1).borrowed() : Tensor::from({}, {true})};
  for (int i = 2; i < std::ssize(call.op.node->inputs); ++i) state.push_back(call.in(i).borrowed());
  const int carried = static_cast<int>(state.size()) - 2;

  const bool may_stop = computes_condition(*call.op.resolved->subgraphs[0].graph);
  std::vector<std::vector<Tensor>> scans(call.op.output_count);
  for (int64_t trip = 0; trip < limit && is_true(state[1]); ++trip) {
    check_trips(may_stop ? trip + 1 : limit);
    state[0] = Tensor::from({}, {trip});
    const std::vector<Tensor> results = run_body(call, 0, state, trip);
    std::copy_n(results.begin(), 1 + carried, state.begin() + 1);
    for (int i = carried; i < call.op.output_count; ++i) scans[i].push_back(results[1 + i]);
  }
  const Graph& body = *call.attrs().graph("body");
  for (int i = 0; i < call.op.output_count; ++i) {
    call.args.host->set_output(
        i, i < carried ? state[2 + i].clone()
                       : stack(scans[i], {call.op.outputs[i].dtype, declared_shape(body, 1 + i)}));
  }
}

/// The entry for one scanned input or output in a list such as scan_input_axes.
int64_t listed(const ReferenceCall& call, const char* attribute, int index) {
  const Ints values = call.attrs().integers(attribute, Ints(index + 1));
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

void run_scan(const ReferenceCall& call) {
  const auto count = static_cast<int>(call.op.node->inputs.size());
  const auto carried = static_cast<int>(count - call.attrs().integer("num_scan_inputs"));
  std::vector<Tensor> inputs(count);
  for (int i = 0; i < count; ++i) inputs[i] = call.in(i).borrowed();
  std::vector<Strided> scanned;
  for (int i = carried; i < count; ++i) {
    scanned.push_back(
        moved(Strided::of(inputs[i]),
              normalize_axis(listed(call, "scan_input_axes", i - carried), call.op.rank(i)), 0));
    if (scanned.back().shape[0] == scanned[0].shape[0]) continue;
    throw invalid("input '{}' has {} steps; expected {}", call.op.node->inputs[i],
                  scanned.back().shape[0], scanned[0].shape[0]);
  }
  check_trips(scanned[0].shape[0]);
  std::vector<std::vector<Tensor>> scans(call.op.output_count);
  for (int64_t trip = 0, trips = scanned[0].shape[0]; trip < trips; ++trip) {
    for (int i = carried; i < count; ++i) {
      const Strided& x = scanned[i - carried];
      const int64_t at =
          listed(call, "scan_input_directions", i - carried) == 0 ? trip : trips - 1 - trip;
      inputs[i] = x.view({{x.shape.begin() + 1, x.shape.end()},
                          {x.strides.begin() + 1, x.strides.end()},
                          at * x.strides[0]})
                      .dense();
    }
    const std::vector<Tensor> results = run_body(call, 0, inputs, trip);
    std::copy_n(results.begin(), carried, inputs.begin());
    for (int i = carried; i < call.op.output_count; ++i) scans[i].push_back(results[i]);
  }
  for (int i = 0; i < std::min(carried, call.op.output_count); ++i)
    call.args.host->set_output(i, inputs[i].clone());
  for (int i = carried; i < call.op.output_count; ++i) {
    if (listed(call, "scan_output_directions", i - carried) != 0)
      std::reverse(scans[i].begin(), scans[i].end());
    const Tensor all =
        stack(scans[i], {call.op.outputs[i].dtype, declared_shape(*call.attrs().graph("body"), i)});
    const int axis =
        normalize_axis(listed(call, "scan_output_axes", i - carried), rank_of(all.shape()));
    call.args.host->set_output(i, moved(Strided::of(all), 0, axis).dense());
  }
}

}  // namespace

void add_control_flow_references(ReferenceKernels& kernels) {
  kernels["If"] = run_if;
  kernels["Loop"] = run_loop;
  kernels["Scan"] = run_scan;
}

}  // namespace opscope
