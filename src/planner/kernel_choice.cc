#include "planner/kernel_choice.h"

#include <algorithm>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/reference/reference.h"
#include "kernels/tvm/library.h"
#include "planner/conversions.h"
#include "planner/precision.h"

namespace opscope {
namespace {

using Entries = std::vector<KernelRegistry::Entry>;

std::string tuning_key(const KernelRequest& request) {
  std::vector<Shape> inputs(request.inputs.size());
  for (int i = 0; i < request.input_count(); ++i) inputs[i] = request.shape(i);
  return step_key(request.resolved->op->name, inputs, request.output_shape());
}

KernelChoice first_to_accept(KernelRequest& request, const Entries& entries,
                             const std::string& tuned) {
  std::vector<std::reference_wrapper<const KernelRegistry::Entry>> order(entries.begin(),
                                                                         entries.end());
  const auto first = std::find_if(order.begin(), order.end(),
                                  [&](const auto& entry) { return entry.get().name == tuned; });
  if (first != order.end()) std::rotate(order.begin(), first, first + 1);
  KernelChoice choice;
  for (const KernelRegistry::Entry& entry : order) {
    request.chosen = entry.name == tuned;
    KernelOrReason answer = entry.prepare(request);
    if (Kernel* kernel = std::get_if<Kernel>(&answer)) {
      choice.name = entry.name + (kernel->variant.empty() ? "" : "/" + kernel->variant);
      choice.kernel = std::move(*kernel);
      break;
    }
    const std::string& reason = std::get<std::string>(answer);
    if (!reason.empty()) choice.declined.push_back(entry.name + ": " + reason);
  }
  return choice;
}

/// On 16-bit floats, an op is offered as it is and in float32. A kernel that only moves elements
/// takes either, so the form that most of them have in memory comes first.
KernelChoice first_on_cpu(KernelRequest& request, const Entries& entries,
                          const std::string& tuned) {
  std::optional<KernelRequest> wide = in_float32(request);
  if (!wide || !request.mostly_widened) {
    KernelChoice choice = first_to_accept(request, entries, tuned);
    if (choice.kernel || !wide) return choice;
  }
  KernelChoice choice = first_to_accept(*wide, entries, tuned);
  if (!choice.kernel) return choice;
  ask_for_float32(*choice.kernel, request);
  choice.name = choice.name.substr(0, choice.name.find('/')) + "/in float32";
  return choice;
}

KernelChoice fast_kernel(KernelRequest& request, Side side, const Target& target,
                         const std::string& tuned) {
  // A program's own op may have the name of a built-in one, but never its kernels. In the default
  // domain no such name has a device kernel, so one that is found is the op's own.
  const Op* op = request.resolved ? request.resolved->op : nullptr;
  if (side == kHost)
    return op && op->custom ? KernelChoice{}
                            : first_on_cpu(request, cpu_kernels().find(request.op), tuned);
  const bool foreign = op && op->custom && !op->domain.empty();
  const Entries& entries = target.device_kernels().find(foreign ? "" : request.op);
  if (!entries.empty()) return first_to_accept(request, entries, tuned);
  return {{}, "", {strf("{}: no kernel for {}", target.device()->name(), request.op)}};
}

}  // namespace

KernelChoice choose_kernel(KernelRequest request, Side side, const Target& target) {
  request.threads = target.options().threads;
  request.device = side == kDevice ? target.device() : nullptr;
  request.cache = target.cache();
  const Op* op = request.resolved ? request.resolved->op : nullptr;
  if (op && op->compiled) return {prepare_compiled(request), "tvm", {}};

  Tuning& tuning = target.tuning();
  const std::string key = op && !tuning.empty() ? tuning_key(request) : "";
  if (op && !op->custom && target.rounds_factors()) ask_to_round_factors(request);
  KernelChoice choice;
  if (target.options().kernels == Kernels::kFast)
    choice = fast_kernel(request, side, target, key.empty() ? "" : tuning.kernel_for(key));
  const bool has_reference = !op || (!request.op.starts_with('<') && !op->expand);
  if (!choice.kernel && side == kHost && has_reference) {
    choice.kernel = prepare_reference(request);
    choice.name = op && op->custom ? "custom" : "reference";
  }
  if (choice.kernel && request.factors != DType::kFloat32) {
    std::string reason = round_factors(*choice.kernel, request);
    if (!reason.empty()) choice.declined.push_back(std::move(reason));
  }
  if (choice.kernel && !key.empty()) tuning.note_step(key, choice.name, choice.declined);
  return choice;
}

}  // namespace opscope
