#pragma once

#include <cstdint>

namespace opscope {

/// What is refused as too large, before it costs time or memory.
struct Limits {
  std::int64_t file_bytes = std::int64_t{1} << 40;    ///< Of a file that is mapped.
  std::int64_t text_bytes = std::int64_t{1} << 29;    ///< Of JSON, which is parsed whole.
  std::int64_t nodes = 1'000'000;                     ///< With subgraphs, and functions inlined.
  std::int64_t rank = 64;                             ///< A tensor's axes.
  std::int64_t nesting = 64;                          ///< Of subgraphs, and of function calls.
  std::int64_t tensor_bytes = std::int64_t{1} << 36;  ///< Of one tensor.
  std::int64_t loop_trips = 1'000'000;                ///< Of one Loop or Scan, each time it runs.
};

/// They are the whole process's.
const Limits& limits();

/// Not while another thread is using the library.
void set_limits(const Limits& limits);

}  // namespace opscope
