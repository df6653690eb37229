#include <cstring>

#include "kernels/reference/reference.h"
#include "runtime/errors.h"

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

void run_loop(const ReferenceCall& call) {
  if (call.op.has(0)) call.op.expect_one_element(0);
  const int64_t limit = call.op.has(0) ? call.in(0).get<int64_t>(0) : INT64_MAX;
  // The body's inputs: the trip, the condition, then the carried values.
  std::vector<Tensor> state{{}, call.op.has(1) ? call.in(1).borrowed() : Tensor::from({}, {true})};
  for (int i = 2; i < std::ssize(call.op.node->inputs); ++i) state.push_back(call.in(i).borrowed());
  const int carried = static_cast<int>(state.size()) - 2;

  std::vector<std::vector<Tensor>> scans(call.op.output_count);
  for (int64_t trip = 0; trip < limit && is_true(state[1]); ++trip) {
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

}  // namespace

void add_control_flow_references(ReferenceKernels& kernels) {
  kernels["If"] = run_if;
  kernels["Loop"] = run_loop;
}

}  // namespace opscope
