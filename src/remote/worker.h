// The process in which a server runs one job.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace opscope::remote {

/// The command's first argument that makes it a worker. The next is "native" or "plain", and the
/// last its memory limit in bytes.
inline constexpr const char* kWorkerFlag = "--worker";
inline constexpr int kStatusDescriptor = 3;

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

/// Runs the job in the working directory, and writes its results there.
void work(bool allow_native, std::int64_t memory_limit);

}  // namespace opscope::remote
