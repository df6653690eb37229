#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "opscope/limits.h"

namespace opscope {

struct LimitName {
  const char* name;
  std::int64_t Limits::* member;
};

inline constexpr auto kLimitNames = std::to_array<LimitName>({
    {"file_bytes", &Limits::file_bytes},
    {"text_bytes", &Limits::text_bytes},
    {"nodes", &Limits::nodes},
    {"rank", &Limits::rank},
    {"nesting", &Limits::nesting},
    {"tensor_bytes", &Limits::tensor_bytes},
    {"loop_trips", &Limits::loop_trips},
});

/// Those in force, with some changed by name.
Limits with_limits(const std::map<std::string, std::int64_t>& changes);

/// Throws the error for being past a limit, which says how to raise it. `found` is "a file of 9
/// bytes" or the like.
[[noreturn]] void throw_over_limit(std::int64_t Limits::* limit, std::string_view found);

void check_node_count(std::int64_t nodes);
void check_nesting(int depth);

}  // namespace opscope
