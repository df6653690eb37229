#include "runtime/file_guard.h"

#include <sys/stat.h>

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/errors.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;
using FileId = std::pair<dev_t, ino_t>;

/// Only a regular file has content to lose.
std::optional<FileId> file_id(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

Error clash(const fs::path& output, const fs::path& input) {
  return invalid("writing '{}' would destroy {}; expected another name for the output", output,
                 output == input ? "a file that this command reads"
                                 : strf("'{}', which this command reads", input));
}

// A removed file's number is soon given to another, so a match counts only if the path still has
// it.
struct FileLedger {
  std::atomic<bool> on = false;
  std::mutex mutex;
  std::map<FileId, fs::path> inputs;
  std::vector<fs::path> claimed;

  std::optional<fs::path> input_at(const fs::path& path) {
    const std::optional<FileId> id = on ? file_id(path) : std::nullopt;
    if (!id) return std::nullopt;
    const std::lock_guard lock(mutex);
    const auto found = inputs.find(*id);
    if (found == inputs.end() || file_id(found->second) != id) return std::nullopt;
    return found->second;
  }
};

FileLedger& ledger() {
  static FileLedger instance;
  return instance;
}

}  // namespace

void guard_files(bool on) { ledger().on = on; }

void note_input(const fs::path& path) {
  const std::optional<FileId> id = ledger().on ? file_id(path) : std::nullopt;
  if (!id) return;
  const std::lock_guard lock(ledger().mutex);
  ledger().inputs[*id] = path;
  for (const fs::path& output : ledger().claimed) {
    if (file_id(output) == id) throw clash(output, path);
  }
}

bool is_input(const fs::path& path) { return ledger().input_at(path).has_value(); }

void expect_not_input(const fs::path& path) {
  if (const std::optional<fs::path> input = ledger().input_at(path)) throw clash(path, *input);
}

void claim_output(const fs::path& path) {
  std::error_code unreachable;  // Writing will say why.
  if (!ledger().on || fs::is_other(path, unreachable)) return;
  expect_not_input(path);
  const auto place = [&](const fs::path& name) {
    return fs::weakly_canonical(fs::absolute(name), unreachable);
  };
  const std::lock_guard lock(ledger().mutex);
  for (const fs::path& other : ledger().claimed) {
    if (place(other) == place(path) && !unreachable)
      throw invalid("'{}' is named for two outputs; expected a file for each", path);
  }
  ledger().claimed.push_back(path);
}

}  // namespace opscope
