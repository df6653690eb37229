// The C interface between TVM's generated code and its host.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>

namespace opscope::tvm_abi {

union Slot {
  std::int64_t integer;
  double real;
  void* pointer;
  const char* text;
};

enum Code : std::int32_t {
  kInt = 0,
  kReal = 2,
  kPointer = 3,
  kNull = 4,
  kTensor = 7,
  kText = 11,
  kArray = 13,
  kBool = 15
};

using Function = std::int32_t (*)(Slot* arguments, std::int32_t* codes, std::int32_t count,
                                  Slot* result, std::int32_t* result_code, void* resource);

struct Group {
  void* host;
  std::int32_t tasks;
};
using Task = std::int32_t (*)(std::int32_t task, Group* group, void* closure);

struct Services {
  void (*set_last_error)(const char* message);
  void* (*alloc_workspace)(int device_type, int device_id, std::uint64_t bytes, int code, int bits);
  int (*free_workspace)(int device_type, int device_id, void* pointer);
  int (*parallel_launch)(Task task, void* closure, int tasks);
  int (*parallel_barrier)(int task, Group* group);
  int (*get_func_from_env)(void* context, const char* name, void** handle);
  int (*func_call)(void* handle, Slot* arguments, int* codes, int count, Slot* result,
                   int* result_code);
  std::uint16_t (*to_float16)(double value);
  float (*from_float16)(std::uint16_t bits);
  int (*register_symbol)(const char* name, void* address);
};

/// Told of each file in an archive; returns where its bytes go, or null to pass over it.
using Member = void* (*)(void* context, const char* name, std::size_t bytes);

/// What libopscope_tvm.so offers, as its symbol opscope_tvm_module.
struct Module {
  Services services;  ///< Set by the host. The module exports them under TVM's names.

  /// Returns false, and writes a message, if the archive is damaged.
  bool (*unpack)(const void* archive, std::size_t bytes, Member member, void* context,
                 char (&message)[256]);
};

}  // namespace opscope::tvm_abi
