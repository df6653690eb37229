#pragma once

#include "opscope/remote_executor.h"
#include "remote/transport.h"

namespace opscope::remote {

/// A server that this starts through ssh runs native code if `native` says so.
std::unique_ptr<Connection> connect(const std::string& address, const RemoteOptions& options,
                                    bool native);

}  // namespace opscope::remote
