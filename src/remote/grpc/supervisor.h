#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "remote/transport.h"

namespace opscope::remote {

/// Runs jobs in worker processes, one at a time. A worker serves one client, and stays until
/// another comes or it has waited too long.
class Supervisor {
 public:
  explicit Supervisor(const ServerOptions& options);
  ~Supervisor();

  /// Runs the job in `folder`, and calls `beat` with its progress at every heartbeat. Throws,
  /// naming the step, if it crashes or passes a limit. `deadline_s` is the client's, or 0.
  void run(const std::filesystem::path& folder, const std::string& client, double deadline_s,
           const Progress& beat);

 private:
  class Child;

  const ServerOptions& options_;
  std::mutex mutex_;
  std::unique_ptr<Child> idle_;
  std::string client_;
  std::chrono::steady_clock::time_point idle_since_;
  std::jthread reaper_;
};

}  // namespace opscope::remote
