#include "remote/grpc/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "remote/grpc/queue.h"
#include "remote/job.h"
#include "remote/worker.h"
#include "runtime/process.h"

namespace opscope::remote {
namespace {

namespace fs = std::filesystem;
using std::chrono::steady_clock;

/// Resident, and not part of a mapped file.
std::int64_t own_memory(pid_t process) {
  std::int64_t size = 0;
  std::int64_t resident = 0;
  std::int64_t shared = 0;
  std::ifstream(strf("/proc/{}/statm", process)) >> size >> resident >> shared;
  return (resident - shared) * getpagesize();
}

}  // namespace

class Supervisor::Child {
 public:
  Child(const ServerOptions& options, const fs::path& folder) : options_(options) {
    fcntl(log_.number(), F_SETFL, O_APPEND);
    const Descriptor shared(memfd_create("status", MFD_CLOEXEC), "share memory");
    if (ftruncate(shared.number(), sizeof(WorkerStatus)) != 0)
      throw file_error("share memory", "status", errno);
    page_ = map_descriptor(shared.number(), "status");
    auto [near, far] = socket_pair();
    line_ = std::make_unique<Descriptor>(std::move(near));
    const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
    process_ = std::make_unique<Process>(
        std::vector<std::string>{"/proc/self/exe", kWorkerFlag,
                                 options.allow_native ? "native" : "plain",
                                 std::to_string(options.memory_bytes), fs::absolute(folder)},
        std::map<int, int>{{0, nothing.number()},
                           {1, log_.number()},
                           {2, log_.number()},
                           {kStatusDescriptor, shared.number()},
                           {kLineDescriptor, far.number()}});
  }

  bool is_alive() { return !process_->status(); }

  void run(const fs::path& folder, double deadline_s, const Progress& beat) {
    const bool is_clients = deadline_s > 0 && deadline_s <= options_.deadline_s;
    const std::chrono::duration<double> deadline(is_clients ? deadline_s : options_.deadline_s);
    fs::create_directory(folder / kResults);
    write_all(line_->number(), "!", "the worker");
    const auto start = steady_clock::now();
    for (auto next_beat = start + kHeartbeat; !has_answered();) {
      const auto now = steady_clock::now();
      if (now - start > deadline) {
        throw failure(strf("timed out after {} s", deadline.count()),
                      is_clients ? "" : "; the server's --job-deadline sets that");
      }
      if (own_memory(process_->id()) > options_.memory_bytes) {
        throw failure("ran out of memory",
                      strf("; the server's --job-memory is {} bytes", options_.memory_bytes));
      }
      if (now >= next_beat) {
        beat(status().done, status().total);
        next_beat = now + kHeartbeat;
      }
    }
    write_file(folder / kResults / kLogFile, map_descriptor(log_.number(), "log").view);
    if (ftruncate(log_.number(), 0) != 0) throw file_error("empty", "log", errno);
  }

 private:
  const WorkerStatus& status() const {
    return *reinterpret_cast<const WorkerStatus*>(page_.view.data());
  }

  Error failure(const std::string& what, const std::string& more) {
    process_->kill();
    return {ErrorCode::kSystem, strf("the job {} {}{}", what, status().describe_place(), more)};
  }

  /// Waits a part of a heartbeat at most. Throws if the worker has died.
  bool has_answered() {
    pollfd waiting{line_->number(), POLLIN, 0};
    const bool is_ready = poll(&waiting, 1, kHeartbeat.count() / 4) > 0;
    if (char done = 0; is_ready && read(line_->number(), &done, 1) == 1) return true;
    const std::optional<int> ending = process_->status();
    if (!ending) return false;
    throw failure(WIFSIGNALED(*ending)
                      ? strf("crashed ({})", std::string(strsignal(WTERMSIG(*ending))))
                      : strf("crashed (exit code {})", WEXITSTATUS(*ending)),
                  last_words(map_descriptor(log_.number(), "log").view));
  }

  const ServerOptions& options_;
  Descriptor log_{memfd_create("log", MFD_CLOEXEC), "open a log"};
  Bytes page_;
  std::unique_ptr<Descriptor> line_;
  std::unique_ptr<Process> process_;
};

Supervisor::Supervisor(const ServerOptions& options)
    : options_(options), reaper_([this](const std::stop_token& stop) {
        std::condition_variable_any never;
        for (std::unique_lock lock(mutex_); !stop.stop_requested();) {
          never.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
          if (steady_clock::now() - idle_since_ > std::chrono::duration<double>(options_.keep_s))
            idle_.reset();
        }
      }) {}

Supervisor::~Supervisor() = default;

void Supervisor::run(const fs::path& folder, const std::string& client, double deadline_s,
                     const Progress& beat) {
  std::unique_lock lock(mutex_);
  std::unique_ptr<Child> child = std::move(idle_);
  if (child && (client != client_ || !child->is_alive())) child.reset();
  lock.unlock();
  if (!child) child = std::make_unique<Child>(options_, folder);
  child->run(folder, deadline_s, beat);
  if (client.empty() || options_.keep_s == 0) return;
  lock.lock();
  idle_ = std::move(child);
  client_ = client;
  idle_since_ = steady_clock::now();
}

}  // namespace opscope::remote
