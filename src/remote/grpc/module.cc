#include "remote/grpc/module.h"

#include <grpc/support/log.h>
#include <grpcpp/version_info.h>
#if GRPC_CPP_VERSION_MINOR >= 65
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/internal/globals.h>
#include <absl/log/log_sink_registry.h>
#endif

#include "runtime/log.h"

namespace opscope::remote {

#if GRPC_CPP_VERSION_MINOR >= 65
void capture_grpc_log() {
  struct Sink final : absl::LogSink {
    Sink() {
      if (!absl::log_internal::IsInitialized()) absl::InitializeLog();
      absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
      absl::AddLogSink(this);
    }

    void Send(const absl::LogEntry& entry) override {
      log_at(LogLevel::kInfo, "gRPC: {}", std::string(entry.text_message()));
    }
  };
  [[maybe_unused]] static const Sink* const kSink = new Sink;  // gRPC's threads outlive statics.
}
#else
void capture_grpc_log() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    log_at(LogLevel::kInfo, "gRPC: {}", std::string_view(entry->message));
  });
}
#endif

}  // namespace opscope::remote

extern "C" const opscope::remote::Transport opscope_transport{opscope::remote::open_connection,
                                                              opscope::remote::serve};
