#include "planner/poison.h"

#include <cstdlib>
#include <cstring>

namespace opscope {

void poison_if_asked(Plan& plan) {
  if (std::getenv("OPSCOPE_POISON") == nullptr) return;
  constexpr int kPoison = 0xFF;  // NaN in every floating-point type, and no valid bool.
  for (Step& step : plan.steps) {
    if (step.side != kHost) continue;
    std::vector<std::size_t> sizes;
    for (const int index : step.outputs) {
      const Slot& slot = plan.slots[index];
      const bool holds_an_input = step.in_place && sizes.empty();
      sizes.push_back(slot.dynamic || holds_an_input || step.appends ? 0 : slot.bytes());
    }
    step.run = [run = std::move(step.run), sizes,
                scratch = step.scratch_bytes](const KernelArgs& args) {
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        if (sizes[i] > 0) std::memset(args.outputs[i], kPoison, sizes[i]);
      }
      if (scratch > 0) std::memset(args.scratch, kPoison, scratch);
      run(args);
    };
  }
}

}  // namespace opscope
