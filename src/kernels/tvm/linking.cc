#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "kernels/tvm/library.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

/// With its output in `log`.
bool succeeds(std::vector<std::string> words, const fs::path& log) {
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw Error(ErrorCode::kSystem,
                strf("a tar of objects must be linked, and there is no compiler '{}'", words[0]));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace

Bytes link_objects(const std::map<std::string, Bytes>& members) {
  const TemporaryFolder temporary;
  const fs::path& folder = temporary.path();
  std::vector<std::string> words{"c++", "-shared", "-fPIC", "-O2", "-o", folder / "mod.so"};
  const std::size_t options = words.size();
  for (const auto& [name, content] : members) {
    const std::string extension = fs::path(name).extension().string();
    if (extension != ".o" && extension != ".c" && extension != ".cc") continue;
    words.push_back(folder /
                    strf("{}{}", words.size(), extension));  // No name comes from the archive.
    write_file(words.back(), content.view);
  }
  if (words.size() == options)
    throw invalid("expected objects to link in the archive, found {}",
                  quoted_list(keys_of(members)));
  if (!succeeds(words, folder / "log")) {
    throw invalid("its objects could not be linked (C source needs TVM's headers on CPATH): {}",
                  map_file(folder / "log").view.substr(0, 400));
  }
  return map_file(folder / "mod.so");
}

}  // namespace opscope
