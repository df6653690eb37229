#include "support/test_ops.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "opscope/custom_op.h"

namespace opscope::testing {
namespace {

void spend(const OpCall& call) {
  auto& time = dynamic_cast<SimulatedTime&>(Clock::current());
  const std::span<const float> x = call.inputs[0].data<float>();
  if (call.node.int_attr("positive", 0) != 0 && x[0] < 0)
    throw std::runtime_error("a negative input");
  std::copy(x.begin(), x.end(), call.outputs[0].data<float>().begin());
  const double factor =
      time.slowdown ? time.slowdown(call.node.name(), time.calls[call.node.name()]) : 1;
  time.ns += std::llround(factor * static_cast<double>(call.node.int_attr("ns", 0)));
  if (time.calls[call.node.name()]++ == 0) time.ns += call.node.int_attr("first_ns", 0);
  if (!call.replay) ++time.real_calls[call.node.name()];
}

}  // namespace

SimulatedTime::SimulatedTime() {
  static std::once_flag registered;
  std::call_once(registered, [] {
    register_op({.name = "Spend", .run = spend});
    register_op({.name = "Effect", .run = spend, .has_side_effects = true});
  });
  Clock::use(this);
}

}  // namespace opscope::testing
