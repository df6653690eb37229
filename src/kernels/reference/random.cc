#include "graph/ops/random.h"

#include <bit>
#include <cmath>

#include "kernels/reference/reference.h"
#include "runtime/random.h"

namespace opscope {
namespace {

/// A call's numbers follow from its seed, or else its output's name, and from the trips of the
/// loops around it. They follow from nothing that ran before, so every run and replay has the same.
Random generator_for(const ReferenceCall& call) {
  const bool seeded = call.attrs().has("seed");
  std::string stream = seeded ? "" : call.op.node->outputs[0];
  if (call.args.host && !call.args.host->trips().empty()) {
    // The bodies of two loops may use the same names for their tensors.
    stream += strf("{} {}", seeded ? "" : call.op.resolved->name, call.args.host->trips());
  }
  return {call.op.op == "Dropout" ? static_cast<std::uint64_t>(call.attrs().integer_or("seed", 0))
                                  : std::bit_cast<std::uint32_t>(call.attrs().real_or("seed", 0)),
          stream};
}

ReferenceKernel noise(double (*draw)(Random&, const ReferenceCall&, int64_t)) {
  return [=](const ReferenceCall& call) {
    Random random = generator_for(call);
    const Elements y = call.out();
    for (int64_t i = 0, count = y.count(); i < count; ++i) y.set(i, draw(random, call, i));
  };
}

/// A class whose logit is NaN is never drawn. A row with no possible class gives class 0.
void run_multinomial(const ReferenceCall& call) {
  Random random = generator_for(call);
  const Elements logits = call.in(0);
  const Elements y = call.out();
  const int64_t classes = logits.shape[1];
  std::vector<double> totals(classes);
  for (int64_t row = 0, next = 0; row < y.shape[0]; ++row) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < classes; ++i)
      largest = std::fmax(largest, logits.get(row * classes + i));
    double total = 0;
    for (int64_t i = 0; i < classes; ++i) {
      const double logit = logits.get(row * classes + i);
      if (logit > -INFINITY) total += logit == largest ? 1 : std::exp(logit - largest);
      totals[i] = total;
    }
    for (int64_t sample = 0; sample < y.shape[1]; ++sample) {
      const auto drawn = std::upper_bound(totals.begin(), totals.end(), random.uniform() * total);
      y.set<int64_t>(next++, (drawn - totals.begin()) % classes);
    }
  }
}

void run_dropout(const ReferenceCall& call) {
  const double share = dropped_share(call.op);
  Random random = generator_for(call);
  const Elements y = call.out();
  if (share == 0) y.copy(0, call.in(0), 0, y.count());
  for (int64_t i = 0, count = y.count(); i < count; ++i) {
    const double kept = share == 0 || random.uniform() >= share ? 1 : 0;
    if (share > 0) y.set(i, kept * call.in(0).get(i) / (1 - share));
    if (call.op.output_count > 1) call.out(1).set(i, kept);
  }
}

}  // namespace

void add_random_references(ReferenceKernels& kernels) {
  kernels["RandomNormal"] = kernels["RandomNormalLike"] =
      noise([](Random& random, const ReferenceCall& call, int64_t) {
        return call.attrs().real("mean") + call.attrs().real("scale") * random.normal();
      });
  kernels["RandomUniform"] = kernels["RandomUniformLike"] =
      noise([](Random& random, const ReferenceCall& call, int64_t) {
        return std::lerp(double{call.attrs().real("low")}, double{call.attrs().real("high")},
                         random.uniform());
      });
  kernels["Bernoulli"] = noise([](Random& random, const ReferenceCall& call, int64_t i) {
    return random.uniform() < call.in(0).get(i) ? 1.0 : 0.0;
  });
  kernels["Multinomial"] = run_multinomial;
  kernels["Dropout"] = run_dropout;
}

}  // namespace opscope
