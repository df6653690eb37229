#include "remote/grpc/module.h"

#include <grpc/support/log.h>

#include "runtime/log.h"

namespace opscope::remote {

void capture_grpc_log() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    log_at(LogLevel::kInfo, "gRPC: {}", std::string_view(entry->message));
  });
}

}  // namespace opscope::remote

extern "C" const opscope::remote::Transport opscope_transport{opscope::remote::open_connection,
                                                              opscope::remote::serve};
