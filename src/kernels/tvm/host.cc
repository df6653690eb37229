#include "kernels/tvm/host.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "formats/tvm/graph.h"
#include "runtime/elements.h"

namespace opscope {
namespace {

/// That of the compiled function that the thread is in.
struct Caller {
  const TvmBlob* blob = nullptr;
  DeviceContext device{};
};

thread_local Caller caller;
thread_local std::optional<Error> last_error;
thread_local WorkspacePool host_pool;

/// No exception may pass through generated code, so it becomes a status and the last error.
template <class Work>
int status_of(const Work& work) noexcept {
  try {
    work();
    return 0;
  } catch (...) {
    last_error = current_error();
    return -1;
  }
}

Error take_error(int status) {
  return std::exchange(last_error, std::nullopt)
      .value_or(invalid("it returned {} and gave no reason", status));
}

Device& current_device() {
  if (caller.device.device) return *caller.device.device;
  throw invalid("it was compiled for CUDA, but its graph places it on the CPU");
}

WorkspacePool& pool_for(int device_type) {
  if (device_type == CompiledFunction::kCpu) return host_pool;
  if (device_type != CompiledFunction::kCuda)
    throw unsupported("expected workspace on the CPU or CUDA, found device type {}", device_type);
  current_device();
  return *caller.device.pool;
}

void set_last_error(const char* message) {
  status_of([&] { last_error = Error(ErrorCode::kInvalidInput, message ? message : ""); });
}

void* alloc_workspace(int device_type, int /*id*/, std::uint64_t bytes, int /*code*/,
                      int /*bits*/) {
  void* memory = nullptr;
  status_of([&] {
    memory = pool_for(device_type)
                 .take(bytes, device_type == CompiledFunction::kCpu ? nullptr : &current_device());
  });
  return memory;
}

int free_workspace(int device_type, int /*id*/, void* pointer) {
  return status_of([&] {
    if (!pool_for(device_type).give_back(pointer))
      throw invalid("it freed workspace that it did not have");
  });
}

/// The tasks of one launch. A task that ends no longer counts, so a failure cannot hang a barrier.
struct Team {
  std::atomic<int> arrivals = 0;
  std::atomic<bool> broken = false;
  std::mutex mutex;
  std::optional<Error> failure;
};

int parallel_barrier(int /*task*/, tvm_abi::Group* group) {
  Team& team = *static_cast<Team*>(group->host);
  const int enough = (team.arrivals++ / group->tasks + 1) * group->tasks;
  while (team.arrivals < enough && !team.broken) std::this_thread::yield();
  return team.arrivals < enough ? -1 : 0;
}

int parallel_launch(tvm_abi::Task task, void* closure, int tasks) {
  Team team;
  const Caller outer = caller;
#pragma omp parallel num_threads(tasks > 0 ? tasks : omp_get_max_threads())
  {
    tvm_abi::Group group{&team, omp_get_num_threads()};
    caller = outer;
    const std::size_t mark = host_pool.mark();
    const bool enough = tasks <= 0 || tasks == group.tasks;
    if (!enough)
      last_error =
          unsupported("it needs {} threads at once, and OpenMP gives {}", tasks, group.tasks);
    if (const int status = enough ? task(omp_get_thread_num(), &group, closure) : -1; status != 0) {
      host_pool.release_to(mark);
      const std::lock_guard lock(team.mutex);
      const Error error = take_error(status);
      if (!team.broken.exchange(true)) team.failure = error;
    }
  }
  if (!team.failure) return 0;
  last_error = team.failure;
  return -1;
}

NamedFunction find_named(const std::string& name) {
  if (name == "__tvm_set_device") {
    return [](const NamedCall& call) {
      if (call.integer(0) != CompiledFunction::kCuda)
        throw unsupported("expected CUDA, found device type {}", call.integer(0));
      current_device();
    };
  }
  if (const auto kernel = caller.blob->kernels.find(name); kernel != caller.blob->kernels.end()) {
    return [&found = kernel->second](const NamedCall& call) {
      launch_tvm_kernel(found, call, current_device());
    };
  }
  if (NamedFunction sort = find_sort_function(name)) return sort;
  throw unsupported(
      "it calls '{}', which only TVM's own runtime has; expected a CUDA kernel or tvm.contrib.sort",
      name);
}

// A library keeps its handles for good, and is never unloaded, so they live as long as the process.
int get_func_from_env(void* /*context*/, const char* name, void** handle) {
  static std::mutex mutex;
  static auto& handles = *new std::map<std::pair<const TvmBlob*, std::string>, NamedFunction>();
  return status_of([&] {
    if (!caller.blob) throw internal_error("'{}' was looked up outside a call", name);
    const std::lock_guard lock(mutex);
    *handle = &handles.emplace(std::pair(caller.blob, name), find_named(name)).first->second;
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is TVM's.
int func_call(void* handle, tvm_abi::Slot* arguments, int* codes, int count,
              tvm_abi::Slot* /*result*/, int* result_code) {
  *result_code = tvm_abi::kNull;
  const auto size = static_cast<std::size_t>(count);
  return status_of(
      [&] { (*static_cast<NamedFunction*>(handle))({{arguments, size}, {codes, size}}); });
}

const tvm_abi::Slot& slot_of(const NamedCall& call, std::size_t index,
                             std::initializer_list<int> codes, std::string_view kind) {
  if (index < call.slots.size() && std::count(codes.begin(), codes.end(), call.codes[index]) > 0)
    return call.slots[index];
  throw invalid("expected {} as argument {} of a call by name", kind, index);
}

}  // namespace

void* WorkspacePool::take(std::size_t bytes, Device* device) {
  const auto fits = std::find_if(free_.begin(), free_.end(),
                                 [&](const Block& block) { return block.bytes >= bytes; });
  if (fits != free_.end()) {
    taken_.push_back(std::move(*fits));
    free_.erase(fits);
  } else {
    // A device's queue may still be using its blocks, and its recordings will again.
    if (!device && !free_.empty()) free_.pop_back();
    taken_.push_back({device ? device->allocate(bytes) : allocate(bytes), bytes});
  }
  return taken_.back().memory.get();
}

bool WorkspacePool::give_back(const void* pointer) {
  const auto found = std::find_if(taken_.begin(), taken_.end(), [&](const Block& block) {
    return block.memory.get() == pointer;
  });
  if (found == taken_.end()) return false;
  const auto place = std::find_if(free_.begin(), free_.end(),
                                  [&](const Block& block) { return block.bytes >= found->bytes; });
  free_.insert(place, std::move(*found));
  taken_.erase(found);
  return true;
}

void WorkspacePool::release_to(std::size_t mark) {
  while (taken_.size() > mark) give_back(taken_.back().memory.get());
}

std::int64_t NamedCall::integer(std::size_t index) const {
  return slot_of(*this, index, {tvm_abi::kInt, tvm_abi::kBool}, "an integer").integer;
}
double NamedCall::real(std::size_t index) const {
  return slot_of(*this, index, {tvm_abi::kReal}, "a float").real;
}
void* NamedCall::pointer(std::size_t index) const {
  return slot_of(*this, index, {tvm_abi::kPointer, tvm_abi::kNull}, "a pointer").pointer;
}
std::string_view NamedCall::text(std::size_t index) const {
  return slot_of(*this, index, {tvm_abi::kText}, "a string").text;
}

Tensor NamedCall::tensor(std::size_t index) const {
  const auto& given = *static_cast<const DLTensor*>(
      slot_of(*this, index, {tvm_abi::kTensor, tvm_abi::kArray}, "a tensor").pointer);
  if (given.device.device_type != kDLCPU)
    throw unsupported("expected a tensor on the CPU as argument {} of a call by name", index);
  return Tensor::borrow(TvmType{given.dtype.code, given.dtype.bits, given.dtype.lanes}.dtype(),
                        Shape(given.shape, given.shape + given.ndim),
                        static_cast<const char*>(given.data) + given.byte_offset);
}

const tvm_abi::Services& host_services() {
  static const tvm_abi::Services services{
      set_last_error,    alloc_workspace, free_workspace, parallel_launch,  parallel_barrier,
      get_func_from_env, func_call,       to_float16,     float16_to_float, nullptr};
  return services;
}

void call_compiled(tvm_abi::Function function, std::span<tvm_abi::Slot> slots,
                   std::span<std::int32_t> codes, const TvmBlob& blob, const DeviceContext& context,
                   tvm_abi::Slot* result) {
  caller = {&blob, context};
  last_error.reset();
  const std::size_t mark = host_pool.mark();
  tvm_abi::Slot returned{};
  std::int32_t code = tvm_abi::kNull;
  const int status = function(slots.data(), codes.data(), static_cast<std::int32_t>(slots.size()),
                              &returned, &code, nullptr);
  caller = {};
  if (result) *result = code == tvm_abi::kNull ? tvm_abi::Slot{} : returned;
  if (status == 0) return;
  host_pool.release_to(mark);
  if (context.pool) context.pool->release_to(0);
  throw take_error(status);
}

}  // namespace opscope
