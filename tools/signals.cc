#include "signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "opscope/error.h"
#include "runtime/watch.h"

namespace opscope::command {
namespace {

std::atomic<int> received = 0;

void note(int signal) {
  if (received.exchange(signal) != 0) exit_if_stopped();
  std::signal(SIGALRM, [](int) { exit_if_stopped(); });
  alarm(1);
}

class Stopper final : public Watcher {
  void poll() override {
    if (received.load(std::memory_order_relaxed) != 0)
      throw Error(ErrorCode::kSystem, "interrupted");
  }
};

}  // namespace

void stop_on_signals() {
  static Stopper stopper;
  current_watcher = &stopper;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // As under nohup.
    action = {};
    action.sa_handler = note;
    action.sa_flags = SA_NODEFER;
    sigaction(signal, &action, nullptr);
  }
}

void exit_if_stopped() {
  if (received == 0) return;
  std::signal(received, SIG_DFL);
  std::raise(received);
}

}  // namespace opscope::command
