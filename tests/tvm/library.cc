// A library written by hand to the interface of TVM's generated code. It shares no header with
// opscope. With PLAIN_NAMES it imports its services as the c target does, and with SYSTEM_LIB it
// also hides its functions and registers them; otherwise it has the llvm target's variables.
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <initializer_list>

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): the names are TVM's.
union Slot {
  std::int64_t integer;
  double real;
  const void* pointer;
};

struct Array {
  float* data;
  std::int32_t device_type, device_id, rank;
  std::uint8_t code, bits;
  std::uint16_t lanes;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

struct Group {
  void* host;
  std::int32_t tasks;
};
using Task = int (*)(int, Group*, void*);

#ifdef PLAIN_NAMES
#define SERVICE(result, name, ...) result name(__VA_ARGS__)
#define HOST(name) name
#else
#define SERVICE(result, name, ...) __attribute__((weak)) result (*__##name)(__VA_ARGS__) = nullptr
#define HOST(name) __##name
#endif

#ifdef SYSTEM_LIB
#define EXPORTED __attribute__((visibility("hidden")))
#else
#define EXPORTED
#endif
#define OPERATOR(name) \
  EXPORTED int name(Slot* slots, int* /*codes*/, int /*count*/, Slot* /*result*/, int* /*code*/)

extern "C" {
SERVICE(void, TVMAPISetLastError, const char*);
SERVICE(void*, TVMBackendAllocWorkspace, int, int, std::uint64_t, int, int);
SERVICE(int, TVMBackendFreeWorkspace, int, int, void*);
SERVICE(int, TVMBackendParallelLaunch, Task, void*, int);
SERVICE(int, TVMBackendParallelBarrier, int, Group*);
SERVICE(int, TVMBackendGetFuncFromEnv, void*, const char*, void**);
SERVICE(int, TVMFuncCall, void*, Slot*, int*, int, Slot*, int*);
int TVMBackendRegisterSystemLibSymbol(const char*, void*);
}

namespace {

const Array& array(const Slot* slots, int index) {
  return *static_cast<const Array*>(slots[index].pointer);
}

std::int64_t size(const Array& tensor) {
  std::int64_t count = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) count *= tensor.shape[axis];
  return count;
}

int fail(const char* message) {
  HOST(TVMAPISetLastError)(message);
  return -1;
}

struct Argument {
  int code;
  Slot slot;
};

Argument integer(std::int64_t value) { return {0, {.integer = value}}; }
Argument address(int code, const void* pointer) { return {code, {.pointer = pointer}}; }

int call(const char* name, std::initializer_list<Argument> arguments) {
  Slot slots[16];
  int codes[16];
  int count = 0;
  for (const Argument& argument : arguments) {
    slots[count] = argument.slot;
    codes[count++] = argument.code;
  }
  void* handle = nullptr;
  if (const int status = HOST(TVMBackendGetFuncFromEnv)(nullptr, name, &handle)) return status;
  return HOST(TVMFuncCall)(handle, slots, codes, count, &slots[15], &codes[15]);
}

struct Reversal {
  const Array &x, &y;
  float* copy;
};

// Each task reads what the others have written, so it needs the barrier. A negative element fails.
int reverse_part(int task, Group* group, void* closure) {
  const auto& [x, y, copy] = *static_cast<Reversal*>(closure);
  for (std::int64_t i = task; i < size(x); i += group->tasks) {
    if (x.data[i] < 0) return fail("Assert fail: x[i] >= 0");
    copy[i] = x.data[i];
  }
  if (HOST(TVMBackendParallelBarrier)(task, group) != 0) return -1;
  for (std::int64_t i = task; i < size(x); i += group->tasks) y.data[i] = copy[size(x) - 1 - i];
  return 0;
}

}  // namespace

extern "C" {

// No records. The tests find the mark in the file, and write their own blob over it.
EXPORTED char __tvm_dev_mblob[4096] = "\x08\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0the blob's place";

OPERATOR(add) {
  for (int i = 0; i < 3; ++i) {
    const Array& tensor = array(slots, i);
    if (reinterpret_cast<std::uintptr_t>(tensor.data) % 128 != 0 || tensor.strides)
      return fail("misaligned");
    if (size(tensor) != size(array(slots, 2)) || tensor.code != 2)
      return fail("Assert fail: shape[0] == n");
  }
  for (std::int64_t i = 0; i < size(array(slots, 2)); ++i)
    array(slots, 2).data[i] = array(slots, 0).data[i] + array(slots, 1).data[i];
  return 0;
}

OPERATOR(rank_of) {
  for (std::int64_t i = 0; i < size(array(slots, 1)); ++i)
    array(slots, 1).data[i] = static_cast<float>(array(slots, 0).rank);
  return 0;
}

OPERATOR(halves) {
  const std::int64_t half = size(array(slots, 1));
  for (int i = 0; i < 2; ++i)
    std::memcpy(array(slots, 1 + i).data, array(slots, 0).data + i * half, 4 * half);
  return 0;
}

OPERATOR(reverse) {
  void* copy = HOST(TVMBackendAllocWorkspace)(1, 0, 4 * size(array(slots, 0)), 2, 32);
  Reversal closure{array(slots, 0), array(slots, 1), static_cast<float*>(copy)};
  if (const int status = HOST(TVMBackendParallelLaunch)(reverse_part, &closure, 0)) return status;
  return HOST(TVMBackendFreeWorkspace)(1, 0, copy);
}

OPERATOR(top_two) {
  return call("tvm.contrib.sort.topk", {address(7, slots[0].pointer), address(7, slots[1].pointer),
                                        address(7, slots[2].pointer), integer(2), integer(-1),
                                        address(11, "both"), integer(0)});
}

OPERATOR(sort_columns) {
  const Argument x = address(7, slots[0].pointer);
  return call("tvm.contrib.sort.sort", {x, address(7, slots[1].pointer), integer(0), integer(1)}) |
         call("tvm.contrib.sort.argsort",
              {x, address(7, slots[2].pointer), integer(0), integer(1)});
}

OPERATOR(sort_some) {
  return call("tvm.contrib.sort.argsort_nms",
              {address(7, slots[0].pointer), address(7, slots[1].pointer),
               address(7, slots[2].pointer), integer(1), integer(0)});
}

OPERATOR(hang) {
  while (slots) pause();
  return 0;
}

OPERATOR(crash) { return slots ? std::raise(SIGSEGV) : 0; }

OPERATOR(one_millisecond) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  std::memcpy(array(slots, 1).data, array(slots, 0).data, 4 * size(array(slots, 0)));
  while (std::chrono::steady_clock::now() < end) {
  }
  return 0;
}

OPERATOR(vendor) { return call("tvm.contrib.cblas.matmul", {address(7, slots[0].pointer)}); }

// Two kernels, through a workspace. Their tags are blockIdx.x, threadIdx.x twice and shared memory.
OPERATOR(scale_on_cuda) {
  if (const int status =
          call("__tvm_set_device", {integer(array(slots, 0).device_type), integer(0)}))
    return status;
  const std::int64_t count = size(array(slots, 0));
  void* between = HOST(TVMBackendAllocWorkspace)(2, 0, 4 * count, 2, 32);
  const auto scale = [count](const void* from, const void* to) {
    return call("scale_kernel", {address(3, from),
                                 address(3, to),
                                 integer(count),
                                 {2, {.real = 3}},
                                 integer(2),
                                 integer(64),
                                 integer(32),
                                 integer(256)});
  };
  return scale(array(slots, 0).data, between) | scale(between, array(slots, 1).data) |
         HOST(TVMBackendFreeWorkspace)(2, 0, between);
}

// The weight whose storage id is 77.
EXPORTED int _lookup_linked_param(Slot* slots, int* /*codes*/, int /*count*/, Slot* result,
                                  int* code) {
  static const float linked[4] = {10, 20, 30, 40};
  result->pointer = linked;
  *code = slots[0].integer == 77 ? 3 : 4;
  return 0;
}
}

#ifdef SYSTEM_LIB
#define REGISTER(name) TVMBackendRegisterSystemLibSymbol(#name, reinterpret_cast<void*>(&name))
[[gnu::constructor]] static void register_symbols() {
  REGISTER(add);
  REGISTER(halves);
  REGISTER(reverse);
  REGISTER(__tvm_dev_mblob);
}
#endif
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)
