#include "planner/target.h"

#include <algorithm>
#include <cstring>

#include "formats/tvm/graph.h"
#include "kernels/checkpoints.h"
#include "kernels/tvm/library.h"
#include "planner/fusion.h"
#include "runtime/errors.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

constexpr int kMostThreads = 1024;

void find_accelerator(const ResolvedGraph& graph, DeviceName& accelerator) {
  for (const ResolvedNode& node : graph.nodes) {
    for (const Subgraph& subgraph : node.subgraphs) find_accelerator(*subgraph.graph, accelerator);
    const std::string& text = node.source->device;
    if (text.empty()) continue;
    const DeviceName named = within(node.label(), [&] { return DeviceName::parse(text); });
    if (accelerator.is_cpu()) accelerator = named;
    // A node's plain "cuda" means whichever one the executor uses.
    if (named.is_cpu() || named == accelerator || lower_case(text) == accelerator.kind) continue;
    throw unsupported("{}: an executor uses one accelerator; expected {}:{}, found {}",
                      node.label(), accelerator.kind, accelerator.index, text);
  }
}

/// Compiled functions run where they were compiled for. Returns whether any needs an accelerator.
bool check_compiled(const ResolvedGraph& graph, const ExecutorOptions& options) {
  bool any = false;
  bool on_device = false;
  for (const ResolvedNode& node : graph.nodes) {
    const CompiledFunction* compiled = node.op->compiled.get();
    if (!compiled) continue;
    if (options.kernels == Kernels::kReference) {
      throw unsupported(
          "{} is a compiled function, which has no reference kernel; compare it with a dump, saved "
          "tensors or another build",
          node.label());
    }
    if (compiled->device != CompiledFunction::kCpu && compiled->device != CompiledFunction::kCuda) {
      throw unsupported("{}: expected the CPU (1) or CUDA (2), found TVM's device type {}",
                        node.label(), compiled->device);
    }
    any = true;
    on_device |= compiled->device == CompiledFunction::kCuda;
  }
  if (any) check_functions_exist(*graph.source);
  if (any && !on_device && !DeviceName::parse(options.device).is_cpu()) {
    throw invalid("this graph was compiled for the CPU; expected device cpu, found {}",
                  options.device);
  }
  return on_device;
}

void check(const ExecutorOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw invalid("threads: expected 0 to {}, found {}", kMostThreads, options.threads);
  }
  if (options.max_cached_plans < 1) {
    throw invalid("max_cached_plans: expected 1 or more, found {}", options.max_cached_plans);
  }
  const std::vector<std::string>& known = fusion_names();
  for (const std::string& name : options.disabled_fusions) {
    if (std::find(known.begin(), known.end(), name) != known.end()) continue;
    throw invalid("unknown fusion '{}'; expected one of {}", name, join(known, ", "));
  }
}

}  // namespace

Target::Target(const ResolvedGraph& graph, ExecutorOptions options, KernelChoices choices)
    : options_(std::move(options)),
      isa_cap_(isa_up_to(options_.max_isa)),
      checkpoints_(std::make_shared<Checkpoints>(options_.checkpoint_root)) {
  check(options_);
  if (options_.threads == 0) options_.threads = default_thread_count();
  const ThreadScope scope(options_.threads, isa_cap_);  // A tuning file names the set in use.
  tuning_ = std::make_shared<Tuning>(options_, std::move(choices));
  if (check_compiled(graph, options_) && DeviceName::parse(options_.device).is_cpu())
    options_.device = "cuda";
  DeviceName accelerator = DeviceName::parse(options_.device);
  default_on_device_ = !accelerator.is_cpu();
  if (options_.emulate != Precision::kFp32) {
    if (default_on_device_)
      throw invalid("emulation runs on the CPU; expected device cpu, found {}", options_.device);
    options_.fuse = false;
  } else if (options_.kernels == Kernels::kFast) {
    find_accelerator(graph, accelerator);
  }
  if (accelerator.is_cpu() && options_.precision != Precision::kFp32 && !rounds_factors()) {
    throw invalid(
        "the CPU computes in fp32 or bf16; expected device cuda with another precision, or "
        "emulate");
  }
  if (options_.kernels == Kernels::kReference) {
    if (!default_on_device_) return;
    throw invalid("reference kernels run on the CPU; expected device cpu, found {}",
                  options_.device);
  }
  if (!accelerator.is_cpu()) backend_ = open_backend(accelerator, options_);
}

bool Target::wants_device(const ResolvedNode& node) const {
  if (!device()) return false;
  if (const CompiledFunction* compiled = node.op->compiled.get()) {
    return compiled->device == CompiledFunction::kCuda &&
           (node.op->view || !compiled->is_built_in());
  }
  const std::string& named = node.source->device;
  return named.empty() ? default_on_device_ : !DeviceName::parse(named).is_cpu();
}

bool Target::fuses(std::string_view fusion) const {
  const std::vector<std::string>& off = options_.disabled_fusions;
  return options_.fuse && options_.kernels == Kernels::kFast &&
         std::find(off.begin(), off.end(), fusion) == off.end();
}

Memory Target::allocate(Side side, std::size_t bytes) const {
  if (side == kDevice) return device()->allocate(bytes);
  return device() ? device()->allocate_pinned(bytes) : opscope::allocate(bytes);
}

Tensor Target::allocate_tensor(const TensorType& type, Side side) const {
  const Memory memory = allocate(side, byte_count(type));
  return side == kHost ? Tensor::borrow(type.dtype, type.shape, memory.get(), memory)
                       : Tensor::borrow_on_device(device()->index(), type.dtype, type.shape,
                                                  memory.get(), memory);
}

void Target::copy(const Tensor& from, const Tensor& to) const {
  if (from.size() == 0 || from.address() == to.address()) return;
  if (!from.device() && !to.device()) {
    std::memmove(to.address(), from.address(), from.byte_size());
    return;
  }
  const auto queue = !from.device() ? &Device::upload
                     : to.device()  ? &Device::copy
                                    : &Device::download;
  (device()->*queue)(to.address(), from.address(), from.byte_size());
  device()->synchronize();
}

Tensor Target::on(Side side, const Tensor& tensor) const {
  if (!tensor.defined() || side_of(tensor) == side) return tensor;
  Tensor result =
      side == kHost ? uninitialized(tensor.type()) : allocate_tensor(tensor.type(), side);
  copy(tensor, result);
  return result;
}

}  // namespace opscope
