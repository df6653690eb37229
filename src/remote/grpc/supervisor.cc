#include "remote/grpc/supervisor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <thread>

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

void supervise(const ServerOptions& options, const fs::path& folder, double deadline_s,
               const Progress& beat) {
  const bool is_clients = deadline_s > 0 && deadline_s <= options.deadline_s;
  const std::chrono::duration<double> deadline(is_clients ? deadline_s : options.deadline_s);
  fs::create_directory(folder / kResults);
  const fs::path log_path = folder / kResults / kLogFile;
  const Descriptor log(open(log_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "open a log");
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  const Descriptor shared(memfd_create("status", MFD_CLOEXEC), "share memory");
  if (ftruncate(shared.number(), sizeof(WorkerStatus)) != 0)
    throw file_error("share memory", "status", errno);
  const Bytes page = map_descriptor(shared.number(), "status");
  const auto& status = *reinterpret_cast<const WorkerStatus*>(page.view.data());

  Process worker({"/proc/self/exe", kWorkerFlag, options.allow_native ? "native" : "plain",
                  std::to_string(options.memory_bytes)},
                 {{0, nothing.number()},
                  {1, log.number()},
                  {2, log.number()},
                  {kStatusDescriptor, shared.number()}},
                 folder);
  const auto failure = [&](const std::string& what, const std::string& more) {
    worker.kill();
    return Error(ErrorCode::kSystem, strf("the job {} {}{}", what, status.describe_place(), more));
  };
  const auto start = steady_clock::now();
  for (auto next_beat = start + kHeartbeat; !worker.status();) {
    const auto now = steady_clock::now();
    if (now - start > deadline) {
      throw failure(strf("timed out after {} s", deadline.count()),
                    is_clients ? "" : "; the server's --job-deadline sets that");
    }
    if (own_memory(worker.id()) > options.memory_bytes) {
      throw failure("ran out of memory",
                    strf("; the server's --job-memory is {} bytes", options.memory_bytes));
    }
    if (now >= next_beat) {
      beat(status.done, status.total);
      next_beat = now + kHeartbeat;
    }
    // Seldom once the job has gone on, so as to leave the machine to it.
    std::this_thread::sleep_for(
        std::clamp<steady_clock::duration>((now - start) / 8, kHeartbeat / 100, kHeartbeat / 4));
  }
  const int ending = worker.status().value_or(0);
  if (ending == 0 && fs::exists(folder / kResults / kResultFile)) return;
  throw failure(WIFSIGNALED(ending) ? strf("crashed ({})", std::string(strsignal(WTERMSIG(ending))))
                                    : strf("crashed (exit code {})", WEXITSTATUS(ending)),
                last_words(map_file(log_path).view));
}

}  // namespace opscope::remote
