// Which of the CPU's instruction sets the kernels may use.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opscope {

using IsaSet = std::uint32_t;

namespace isa {
inline constexpr IsaSet kSse4 = 1 << 0;
inline constexpr IsaSet kAvx2 = 1 << 1;
inline constexpr IsaSet kAvxVnni = 1 << 2;
inline constexpr IsaSet kAvx512 = 1 << 3;
inline constexpr IsaSet kAvx512Vnni = 1 << 4;
inline constexpr IsaSet kAvx512Bf16 = 1 << 5;
inline constexpr IsaSet kNeon = 1 << 6;
inline constexpr IsaSet kNeonDot = 1 << 7;
inline constexpr IsaSet kAll = 0xFF;
inline constexpr IsaSet kSimulatedDots = 1 << 8;
}  // namespace isa

/// What `max_isa` takes, but for the names of sets that this machine lacks.
std::vector<std::string> machine_isa_names();

/// The sets that a `max_isa` allows; all of them for "".
IsaSet isa_up_to(std::string_view name);

/// The calling thread's cap. A ThreadScope sets it, and the pool's threads take on their caller's.
IsaSet& isa_cap();

/// What the machine has within that cap.
IsaSet usable_isa();

/// For tests: lets any CPU run the kernels that are built around dot products of bytes and of
/// bfloat16, with each such instruction played by several others.
void simulate_dot_products(bool on);

}  // namespace opscope
