#include "support/simulated_gpu.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "kernels/cuda/attention.h"
#include "runtime/errors.h"
#include "support/simulated_libraries.h"
#include "support/test_ops.h"

namespace opscope::testing {
namespace {

SimulatedGpu* newest = nullptr;

/// The device's pages by their first address, with their lengths. All simulated GPUs are one card.
std::map<std::byte*, std::size_t>& pages() {
  static std::map<std::byte*, std::size_t> all;
  return all;
}

bool is_device_memory(const void* data) {
  auto* address = static_cast<std::byte*>(const_cast<void*>(data));
  const auto next = pages().upper_bound(address);
  return next != pages().begin() && address < std::prev(next)->first + std::prev(next)->second;
}

void protect(int access) {
  for (const auto& [start, bytes] : pages()) mprotect(start, bytes, access);
}

Error device_error(const std::string& message) { return {ErrorCode::kDevice, message}; }

SimulatedTime* simulated_time() { return dynamic_cast<SimulatedTime*>(&Clock::current()); }

/// The launcher for block bodies: each phase's threads one after another.
struct HostBlock {
  std::vector<float> memory;
  bool backwards = false;

  float* shared() { return memory.data(); }

  template <class Index, class Work>
  void each(Index count, const Work& work) const {
    for (Index i = 0; i < count; ++i) work(backwards ? count - 1 - i : i);
  }
  template <class Index, class Term>
  float sum(Index count, const Term& term) const {
    double total = 0;
    each(count, [&](Index i) { total += term(i); });
    return static_cast<float>(total);
  }
  template <class Index, class Term>
  float max(Index count, const Term& term) const {
    float top = -INFINITY;
    each(count, [&](Index i) { top = std::fmax(top, term(i)); });
    return top;
  }
};

template <class T>
void run_body(const T& body, bool backwards) {
  HostBlock block{{}, backwards};
  if constexpr (cuda::BlockBody<T>) {
    if (body.blocks == 0 || body.shared_floats() > 47 * 1024 / 4)
      throw device_error("an invalid launch");
    block.each(body.blocks, [&](int64_t i) {
      block.memory.assign(body.shared_floats(), NAN);
      body(block, i);
    });
  } else {
    if (body.count == 0) throw device_error("an invalid launch");
    block.each(body.count, body);
  }
}

}  // namespace

void SimulatedGpu::install() {
  register_backend("sim", [](int, const ExecutorOptions& options) {
    const auto gpu = std::make_shared<SimulatedGpu>(options.precision);
    newest = gpu.get();
    Backend backend = cuda::make_backend(gpu);
    backend.kernels.add("Spend", "sim.spend", [self = gpu.get()](const KernelRequest& request) {
      Kernel kernel;
      kernel.run = [self, ns = request.attrs().integer_or("ns", 0),
                    bytes = byte_count(request.outputs[0])](const KernelArgs& args) {
        self->submit({"spend", ns, [from = args.inputs[0], to = args.outputs[0], bytes] {
                        std::memcpy(to, from, bytes);
                      }});
      };
      return kernel;
    });
    return backend;
  });
}

SimulatedGpu& SimulatedGpu::latest() { return *newest; }

void SimulatedGpu::outside_recording(const char* call) {
  ++counts[call];
  if (recording_) throw internal_error("{} during a recording", std::string(call));
}

// It starts as NaN, and ends as near as its alignment allows to a page that is never accessible.
Memory SimulatedGpu::allocate(std::size_t bytes) {
  outside_recording("allocations");
  if (bytes > largest_allocation) throw device_error("out of device memory");
  const int64_t padded =
      round_up(std::max<int64_t>(static_cast<int64_t>(bytes), 1), kDeviceAlignment);
  const int64_t length = round_up(padded, getpagesize());
  auto* start = static_cast<std::byte*>(mmap(
      nullptr, length + getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memset(start, 0xFF, length);
  mprotect(start, length + getpagesize(), PROT_NONE);
  pages()[start] = length;
  return {start + length - padded, [start, length](std::byte*) {
            pages().erase(start);
            munmap(start, length + getpagesize());
          }};
}

Memory SimulatedGpu::allocate_pinned(std::size_t bytes) {
  outside_recording("allocations");
  return opscope::allocate(bytes);
}

void SimulatedGpu::upload(void* device, const void* host, std::size_t bytes) {
  outside_recording("uploads");
  if (!is_device_memory(device) || is_device_memory(host))
    throw internal_error("a misdirected upload");
  submit({"", kTransferNs, [=] { std::memcpy(device, host, bytes); }});
}

void SimulatedGpu::download(void* host, const void* device, std::size_t bytes) {
  outside_recording("downloads");
  if (!is_device_memory(device) || is_device_memory(host))
    throw internal_error("a misdirected download");
  submit({"", kTransferNs, [=] { std::memcpy(host, device, bytes); }});
}

void SimulatedGpu::copy(void* to, const void* from, std::size_t bytes) {
  outside_recording("copies");
  if (!is_device_memory(to) || !is_device_memory(from)) throw internal_error("a misdirected copy");
  submit({"", kTransferNs, [=] { std::memcpy(to, from, bytes); }});
}

void SimulatedGpu::submit(Work work) {
  work.step = step_;
  if (recording_) return recording_->push_back(std::move(work));
  if (!work.kernel.empty()) ++counts["launches"];
  queue_now({std::move(work)});
}

void SimulatedGpu::queue_now(std::vector<Work> batch) {
  SimulatedTime* time = simulated_time();
  if (time) time->ns += kLaunchNs;
  for (Work& work : batch) {
    work.queued_ns = time ? time->ns : 0;
    queue_.push_back(std::move(work));
  }
}

void SimulatedGpu::wait() {
  outside_recording("waits");
  protect(PROT_READ | PROT_WRITE);
  try {
    for (const Work& work : std::exchange(queue_, {})) {
      device_ns_ = std::max(device_ns_, work.queued_ns) + work.ns;
      if (!work.kernel.empty() && !failing_step.empty() && work.step == failing_step)
        throw device_error("an illegal address");
      work.run();
    }
  } catch (...) {
    protect(PROT_NONE);
    throw;
  }
  protect(PROT_NONE);
  if (SimulatedTime* time = simulated_time()) time->ns = std::max(time->ns, device_ns_);
}

Recording SimulatedGpu::record(const std::function<void()>& queue) {
  outside_recording("recordings");
  std::vector<Work> recorded;
  recording_ = &recorded;
  queue();
  recording_ = nullptr;
  return [this, recorded] {
    ++counts["replays"];
    queue_now(recorded);
  };
}

void SimulatedGpu::reserve_events(int count) {
  if (count <= std::ssize(events_)) return;
  outside_recording("allocations");
  if (count > kMostEvents) throw device_error("too many live events");
  events_.resize(count);
}

void SimulatedGpu::mark(int event) {
  submit({"", mark_ns, [this, event] { events_.at(event) = device_ns_; }});
}

double SimulatedGpu::elapsed_us(int from, int to) {
  if (!queue_.empty()) throw internal_error("an event was read before the queue had passed it");
  return static_cast<double>(events_.at(to) - events_.at(from)) / 1000;
}

std::vector<DeviceKernel> SimulatedGpu::trace(const std::function<void()>& queue) {
  queue();
  std::vector<DeviceKernel> kernels;
  for (const Work& work : queue_) {
    if (!work.kernel.empty()) kernels.push_back({work.kernel, static_cast<double>(work.ns) / 1000});
  }
  wait();
  return kernels;
}

void SimulatedGpu::launch(const cuda::Body& body) {
  std::visit(
      [this](const auto& held) {
        submit({held.kName, kKernelNs, [this, held] { run_body(held, threads_backwards); }});
      },
      body);
}

std::optional<cuda::LibraryCall> SimulatedGpu::library(
    const char* kernel, const cuda::Extras& extras,
    const std::function<void(const cuda::Operands&)>& compute) {
  constexpr std::size_t kWorkspace = 1000;
  if (!libraries_fuse &&
      (extras.bias || extras.residual || extras.activation != cuda::Extras::kNone))
    return std::nullopt;
  const auto run = [=, this](const cuda::Operands& o) {
    for (const void* pointer :
         std::initializer_list<const void*>{o.x, o.w, o.bias, o.residual, o.y, o.workspace,
                                            o.values, o.query_counts, o.key_counts}) {
      if (!pointer || (is_device_memory(pointer) &&
                       reinterpret_cast<std::uintptr_t>(pointer) % kLibraryAlignment == 0))
        continue;
      throw internal_error("a library was given memory that is the host's, or misaligned");
    }
    submit({kernel, kKernelNs, [=] {
              if (o.workspace) std::memset(o.workspace, 0xFF, kWorkspace);
              compute(o);
            }});
  };
  return cuda::LibraryCall{run, kWorkspace};
}

std::optional<cuda::LibraryCall> SimulatedGpu::prepare(const cuda::BlasProblem& problem) {
  if (problem.batch > 65535) throw device_error("too many matrices");
  return library("blas", problem.extras, [=](const cuda::Operands& o) { run_blas(problem, o); });
}

std::optional<cuda::LibraryCall> SimulatedGpu::prepare(const cuda::ConvProblem& problem) {
  return library("conv", problem.extras, [=](const cuda::Operands& o) { run_conv(problem, o); });
}

std::optional<cuda::LibraryCall> SimulatedGpu::prepare(const cuda::AttentionProblem& problem) {
  std::optional<cuda::LibraryCall> call = library(
      "sdpa", {},
      [=, closed = closed_rows](const cuda::Operands& o) { run_attention(problem, o, closed); });
  return call && survives_closed_masks(*this, problem, *call) ? call : std::nullopt;
}

}  // namespace opscope::testing
