// The process in which a server runs a client's jobs.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace opscope::remote {

/// The command's first argument that makes it a worker. The next are "native" or "plain", its
/// memory limit in bytes, and the folder in which each job is laid out.
inline constexpr const char* kWorkerFlag = "--worker";
inline constexpr int kStatusDescriptor = 3;
inline constexpr int kLineDescriptor = 4;  ///< A byte comes for each job, and goes back after it.

/// Memory that a worker shares with its server, so that it outlives a crash.
struct WorkerStatus {
  struct Place {
    std::array<char, 320> name;
    std::array<char, 64> op;
  };

  std::atomic<std::int64_t> done;
  std::atomic<std::int64_t> total;
  std::atomic<std::uint32_t> depth;
  std::array<Place, 8> places;  ///< The steps that are running, outermost first.

  /// "in step 'a' (Relu)", or "outside any step".
  std::string describe_place() const;
};

/// Runs jobs until the server goes.
void work(bool allow_native, std::int64_t memory_limit, const std::string& folder);

}  // namespace opscope::remote
