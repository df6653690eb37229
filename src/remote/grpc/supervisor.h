#pragma once

#include "remote/transport.h"

namespace opscope::remote {

/// Runs a worker on the job in `folder`, and calls `beat` with its progress at every heartbeat.
/// Throws, naming the step, if it crashes or passes a limit. `deadline_s` is the client's, or 0.
void supervise(const ServerOptions& options, const std::filesystem::path& folder, double deadline_s,
               const Progress& beat);

}  // namespace opscope::remote
