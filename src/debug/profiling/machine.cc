#include "debug/profiling/machine.h"

#include <sys/utsname.h>

#include <cfloat>
#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>
#include <mutex>

#include "kernels/cpu/simd/bytes.h"
#include "kernels/cpu/simd/simd.h"
#include "opscope/library.h"
#include "runtime/layout.h"
#include "runtime/text.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

constexpr int64_t kSmallestSet = 16 << 10;
constexpr int64_t kLargestSet = 256 << 20;

std::string cpu_model(const std::string& fallback) {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name"))
      return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return fallback;
}

/// By trying it, which covers every CPU's flags for results and for operands.
bool flushes_to_zero() {
  volatile float tiny = FLT_MIN;
  tiny = tiny / 2;
  return tiny == 0;
}

/// The shortest of a few tries, in seconds, of every thread doing `work(thread)` at once.
template <class Work>
double fastest_s(int tries, const Work& work) {
  double best = INFINITY;
  for (int i = 0; i < tries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    parallel_parts(thread_count(), work);
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

double measure_arithmetic() {
  constexpr int64_t kTurns = 100'000;
  const PeakKernels& kernels = peak_kernels();
  return static_cast<double>(thread_count() * kTurns * kernels.flops_per_turn) /
         fastest_s(30, [&](int) { kernels.multiply_add(kTurns); });
}

double measure_bandwidth(int64_t bytes) {
  constexpr int64_t kLeastRead = 32 << 20;
  const int64_t share = round_up(ceil_div(bytes, thread_count()), 512);
  const int64_t passes = ceil_div(kLeastRead, bytes);
  const Memory memory = allocate(share * thread_count());
  parallel_parts(thread_count(),
                 [&](int part) { std::memset(memory.get() + part * share, 1, share); });
  const PeakKernels& kernels = peak_kernels();
  const double seconds = fastest_s(passes > 1 ? 20 : 5, [&](int part) {
    const auto* floats = reinterpret_cast<const float*>(memory.get() + part * share);
    for (int64_t i = 0; i < passes; ++i) kernels.read(floats, share / 4);
  });
  return static_cast<double>(share * thread_count() * passes) / seconds;
}

}  // namespace

Machine describe_machine(const Device* device) {
  utsname system{};
  uname(&system);
#ifdef __clang__
  const char* compiler = __VERSION__;
#else
  const char* compiler = "GCC " __VERSION__;
#endif
  return {cpu_model(system.machine),
          simd_target(),
          default_thread_count(),
          device ? device->description() : "",
          join({system.sysname, system.release, system.machine}, " "),
          compiler,
          std::string(version()),
          flushes_to_zero()};
}

RunOptions describe_options(const ExecutorOptions& options) {
  const auto name = [](Precision precision) {
    return std::array{"fp32", "tf32", "fp16", "bf16"}.at(static_cast<int>(precision));
  };
  const bool fast = options.kernels == Kernels::kFast;
  return {fast ? "fast" : "reference",
          options.fuse && fast,
          options.disabled_fusions,
          name(options.precision),
          options.emulate == Precision::kFp32 ? "" : name(options.emulate),
          options.tuning.string(),
          options.max_isa};
}

bool is_debug_build() {
#if !defined(__OPTIMIZE__) || defined(__SANITIZE_ADDRESS__)
  return true;
#else
  return false;
#endif
}

double cpu_peak_in(const std::string& precision) {
  constexpr int64_t kRows = 12;
  constexpr int64_t kWords = 64;  // In depth, each of two or four factors.
  constexpr int kTurns = 500;
  const int64_t width = gemm_kernels().panel_width;
  const int64_t own_words = (kRows + kWords + 1) * kWords;
  const Memory memory = allocate(4 * own_words * (thread_count() + 1));
  std::memset(memory.get(), 0, 4 * own_words * (thread_count() + 1));
  const ByteKernels& bytes = byte_kernels();
  const bool quads = precision == "int8" && bytes.multiply;
  const double seconds = fastest_s(30, [&](int part) {
    const std::byte* zeros = memory.get();
    std::byte* sums = memory.get() + 4 * own_words * (part + 1);
    const auto* floats = reinterpret_cast<const float*>(zeros);
    const BytePanel panel{reinterpret_cast<const std::int8_t*>(zeros),
                          reinterpret_cast<const std::int32_t*>(zeros)};
    for (int turn = 0; turn < kTurns; ++turn) {
      if (precision == "int8") {
        (quads ? bytes.multiply
               : bytes.multiply_pairs)({.rows = kRows,
                                        .columns = width,
                                        .depth = 4 * kWords,
                                        .a = reinterpret_cast<const std::uint8_t*>(zeros),
                                        .b = panel,
                                        .b_next = panel.quads,
                                        .sums = reinterpret_cast<std::int32_t*>(sums),
                                        .sums_stride = width});
      } else {
        gemm_kernels().multiply_pairs({.m = kRows,
                                       .n = width,
                                       .k = kWords,
                                       .a = floats,
                                       .b = floats,
                                       .c = reinterpret_cast<float*>(sums),
                                       .c_stride = width});
      }
    }
  });
  return static_cast<double>(2 * thread_count() * kTurns * kRows * width * kWords *
                             (quads ? 4 : 2)) /
         seconds;
}

Ceiling cpu_ceiling(int64_t bytes) {
  static std::mutex mutex;
  static std::map<std::pair<int, IsaSet>, Ceiling> by_threads;
  const std::lock_guard lock(mutex);
  Ceiling& known = by_threads[{thread_count(), usable_isa()}];
  if (known.device.empty()) known = {"cpu", measure_arithmetic()};
  Ceiling result{known.device, known.flops_per_s};
  for (int64_t size = kSmallestSet; size <= kLargestSet; size *= 4) {
    const std::size_t index = result.bandwidths.size();
    if (index == known.bandwidths.size())
      known.bandwidths.push_back({size, measure_bandwidth(size)});
    result.bandwidths.push_back(known.bandwidths[index]);
    if (size >= bytes) break;
  }
  return result;
}

}  // namespace opscope
