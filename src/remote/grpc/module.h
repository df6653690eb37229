// What the module's client and server share.
#pragma once

#include "remote/transport.h"

namespace opscope::remote {

inline constexpr std::size_t kChunkBytes = std::size_t{1} << 18;
inline constexpr int kLargestMessage = 64 << 20;  ///< A job that lists some 300,000 files.

/// A peer that answers no ping for twice this long counts as gone.
inline constexpr int kPingMs = 15'000;

std::unique_ptr<Connection> open_connection(const Endpoint& endpoint);
void serve(const ServerOptions& options, const std::function<void(const HostPort&)>& ready);

/// Sends gRPC's own messages to our log.
void capture_grpc_log();

}  // namespace opscope::remote
