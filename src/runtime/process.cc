#include "runtime/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "runtime/errors.h"

namespace opscope {

Descriptor::Descriptor(int number, const char* action) : number_(number) {
  if (number >= 0) return;
  throw Error(ErrorCode::kSystem,
              strf("cannot {}: {}", action, std::generic_category().message(errno)));
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {Descriptor(ends[0], "make a socket"), Descriptor(ends[1], "make a socket")};
}

Process::Process(const std::vector<std::string>& command, const std::map<int, int>& descriptors,
                 bool own_group)
    : has_group_(own_group) {
  const int first_free = descriptors.rbegin()->first + 1;
  std::vector<std::pair<int, Descriptor>> moved;  // Out of the way of one another's places.
  moved.reserve(descriptors.size());
  for (const auto& [theirs, ours] : descriptors)
    moved.emplace_back(theirs, Descriptor(fcntl(ours, F_DUPFD_CLOEXEC, first_free), "open a file"));
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i)
    arguments[i] = const_cast<char*>(command[i].c_str());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [theirs, ours] : moved)
    posix_spawn_file_actions_adddup2(&actions, ours.number(), theirs);
  std::error_code no_proc;  // addclosefrom_np needs glibc 2.34.
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", no_proc)) {
    if (const int open = std::stoi(entry.path().filename()); open >= first_free)
      posix_spawn_file_actions_addclose(&actions, open);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | (own_group ? POSIX_SPAWN_SETPGROUP : 0));
  const int error =
      posix_spawnp(&id_, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw file_error("start", command[0], error);
}

std::optional<int> Process::status() {
  int status = 0;
  if (!status_ && waitpid(id_, &status, WNOHANG) != 0) status_ = status;
  return status_;
}

int Process::wait() {
  int status = status_.value_or(0);
  while (!status_ && waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  status_ = status;
  return status;
}

void Process::kill() {
  if (std::exchange(has_group_, false)) killpg(id_, SIGKILL);
  if (status()) return;
  ::kill(id_, SIGKILL);
  wait();
}

std::string last_words(std::string_view log) {
  constexpr std::size_t kLongest = 500;
  log = log.substr(0, log.find_last_not_of(" \r\n") + 1);
  return log.empty() ? "" : ": " + std::string(log.substr(log.rfind('\n') + 1, kLongest));
}

}  // namespace opscope
