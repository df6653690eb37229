#include "runtime/isa.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "runtime/errors.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace opscope {
namespace {

constexpr IsaSet kUpToAvx2 = isa::kSse4 | isa::kAvx2;
constexpr IsaSet kUpToAvx512Vnni = kUpToAvx2 | isa::kAvx512 | isa::kAvx512Vnni;

constexpr std::array<std::pair<std::string_view, IsaSet>, 9> kIsaNames{{
    {"scalar", 0},
    {"sse4", isa::kSse4},
    {"avx2", kUpToAvx2},
    {"avx_vnni", kUpToAvx2 | isa::kAvxVnni},
    {"avx512", kUpToAvx2 | isa::kAvx512},
    {"avx512_vnni", kUpToAvx512Vnni},
    {"avx512_bf16", kUpToAvx512Vnni | isa::kAvx512Bf16},
    {"neon", isa::kNeon},
    {"neon_dot", isa::kNeon | isa::kNeonDot},
}};

IsaSet detect_isa() {
  IsaSet found = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) found |= isa::kSse4;
  if (__builtin_cpu_supports("avx2")) found |= isa::kAvx2;
  if (__builtin_cpu_supports("avx512vl")) found |= isa::kAvx512;
  if (__builtin_cpu_supports("avx512vnni")) found |= isa::kAvx512Vnni;
  if (__builtin_cpu_supports("avx512bf16")) found |= isa::kAvx512Bf16;
  // Not every compiler has a name for this one.
  unsigned eax = 0;
  unsigned other = 0;
  if ((found & isa::kAvx2) && __get_cpuid_count(7, 1, &eax, &other, &other, &other) && (eax & 16))
    found |= isa::kAvxVnni;
#elif defined(__aarch64__)
  found = isa::kNeon | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? isa::kNeonDot : 0);
#endif
  return found;
}

IsaSet machine_isa() {
  static const IsaSet found = detect_isa();
  return found;
}

std::atomic<IsaSet> simulated_isa = 0;

}  // namespace

std::vector<std::string> machine_isa_names() {
  std::vector<std::string> names;
  for (const auto& [name, sets] : kIsaNames) {
    if ((sets & machine_isa()) == sets) names.emplace_back(name);
  }
  return names;
}

IsaSet isa_up_to(std::string_view name) {
  if (name.empty()) return isa::kAll;
  std::string plain = lower_case(std::string(name));
  std::erase_if(plain, [](char c) { return c == '-' || c == '_'; });
  for (const auto& [spelling, sets] : kIsaNames) {
    std::string own(spelling);
    std::erase(own, '_');
    if (own != plain) continue;
    if (sets != 0 && (sets & machine_isa()) == 0) break;
    return sets;
  }
  throw invalid("max_isa: expected an instruction set of this kind of CPU, such as {}, found '{}'",
                join(machine_isa_names(), ", "), name);
}

IsaSet& isa_cap() {
  thread_local IsaSet cap = isa::kAll;
  return cap;
}

IsaSet usable_isa() {
  return (machine_isa() & isa_cap()) | simulated_isa.load(std::memory_order_relaxed);
}

void simulate_dot_products(bool on) { simulated_isa = on ? isa::kSimulatedDots : 0; }

}  // namespace opscope
